"""A processor's read port: fill and gather. A slot from outside the buffer comes from its end instead."""

from gridbeat.npu.graph import Array
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel
from gridbeat.npu.sim.lanes import LANES, Values, copy_bytes, lane_numbers, load, store, where
from gridbeat.npu.sim.state import Share, Sizes


@inlined
def _put(memory: Array, at: int, values: Values, count: int) -> None:
    if count >= LANES:
        store(memory, at, values)
    else:
        store(memory, at, where(lane_numbers() < count, values, load(memory, at)))


@inlined
def _copy_slot(memory: Array, to: int, buffer: Array, address: int, g: Sizes) -> None:
    at = min(address & 0xFFFFFFFF, g.buffer_words - g.slot_words) * g.word_bytes
    if g.slot_channels == LANES:
        store(memory, to, load(buffer, at))
    else:
        for byte in range(0, g.slot_channels, LANES):
            _put(memory, to + byte, load(buffer, at + byte), g.slot_channels - byte)


@kernel
def fill(i: Fields, g: Sizes, share: Share, buffer: Array, memory: Array) -> None:
    """`memory` is the column memories, or the settings."""
    if i.share > 2:
        raise Fault("names a source that shares do not have")
    source = i.source + (share.source_0 if i.share == 0 else share.source_1 if i.share == 1 else share.source_2)
    to = i.target * (g.parameter_slots if i.parameters else 1) * g.slot_channels
    run_bytes = i.length * g.slot_channels
    if not fits(to, i.runs * run_bytes, len(memory)):
        raise Fault("writes outside the column memories or settings")
    adjacent = i.step * g.word_bytes == g.slot_channels
    for run in range(i.runs):
        address = source + run * i.run_stride
        if adjacent & fits(address * g.word_bytes, run_bytes, len(buffer)):
            copy_bytes(memory, to, buffer, address * g.word_bytes, run_bytes)
        else:
            for slot in range(i.length):
                _copy_slot(memory, to + slot * g.slot_channels, buffer, address + slot * i.step, g)
        to += run_bytes


@inlined
def _check_wrap(i: Fields, g: Sizes) -> None:
    if i.wrap_gap * g.slot_words + i.skip != i.stride_x * g.slot_words + i.wrap_words:
        raise Fault("has a gap and a skip that miss the row after a wrap")
    if i.skip & g.banks - 1:
        raise Fault("skips part of a rotation")
    if (i.skip != 0) & ((i.taps - 1) * i.dilation_x >= i.wrap_gap):
        raise Fault("skips before a row has all its taps")


@kernel
def gather(i: Fields, g: Sizes, share: Share, rows_left: int, buffer: Array, rows: Array) -> None:
    if i.rows > g.rows:
        raise Fault("has more rows than the array")
    if not fits(i.target, i.planes * i.kernel_rows * i.taps, g.row_entries):
        raise Fault("writes outside the row memories")
    address, x, y = i.source + share.source_0, i.x + share.x, i.y + share.y
    plane_bytes = i.kernel_rows * i.taps * g.slot_channels
    passed = 0
    for row in range(min(i.rows, rows_left)):
        if x >= i.x_limit:
            x, y, address = x - i.x_limit, y + i.stride_y, address + i.wrap_words
            if row:
                _check_wrap(i, g)
                passed += i.wrap_gap - i.stride_x
        if passed + (i.taps - 1) * i.dilation_x >= i.span:
            raise Fault("has a span that ends before a row has all its taps")
        to = row * g.row_stride + i.target * g.slot_channels
        for kernel_row in range(i.kernel_rows):
            row_inside = fits(y + kernel_row * i.dilation_y, 1, i.height)
            for tap in range(i.taps):
                if row_inside & fits(x + i.left + tap * i.dilation_x, 1, i.width):
                    first = address + kernel_row * i.kernel_row_stride + tap * i.dilation_x * g.slot_words
                    for plane in range(i.planes):
                        _copy_slot(rows, to + plane * plane_bytes, buffer, first + plane * i.plane_stride, g)
                else:
                    for plane in range(i.planes):
                        for byte in range(0, g.slot_channels, LANES):
                            _put(rows, to + plane * plane_bytes + byte, i.zero_point, g.slot_channels - byte)
                to += g.slot_channels
        x, address, passed = x + i.stride_x, address + i.stride_x * g.slot_words, passed + i.stride_x
