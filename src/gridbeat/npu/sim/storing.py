"""A processor's requantisers and write port."""

from gridbeat.npu.graph import Array
from gridbeat.npu.machine.geometry import SETTING_ENTRIES
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.journal import note
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel, wrapped
from gridbeat.npu.sim.lanes import LANES, Values, as8, as32, as64, lane_numbers, load, maximum, minimum, store, where
from gridbeat.npu.sim.rescaling import Factor, factor_of, rescale
from gridbeat.npu.sim.state import Share, Sizes


@inlined
def _int32_at(settings: Array, at: int, cols: int) -> Values:
    value = as32(0)
    for byte in range(4):
        value = value | (as32(load(settings, at + byte * cols)) & 255) << 8 * byte
    return value


@inlined
def _setting(i: Fields, g: Sizes, settings: Array, tile: int, column: int) -> tuple[Values, Factor]:
    bias, multiplier, shift = as32(i.bias), as32(i.multiplier), as64(i.shift)
    if i.per_channel:
        at = (i.setting + tile) * g.setting_slots * g.slot_channels + column
        bias, multiplier = _int32_at(settings, at, g.cols), _int32_at(settings, at + 4 * g.cols, g.cols)
        shift = as64(load(settings, at + 8 * g.cols)) & 63
    return bias, factor_of(multiplier, shift, i.rounding)


@kernel
def store_sums(
    i: Fields,
    g: Sizes,
    share: Share,
    rows_left: int,
    tiles_left: int,
    sums: Array,
    settings: Array,
    buffer: Array,
    journal: Array,
) -> None:
    tiles, rows = min(i.planes * i.groups, tiles_left), min(i.rows, rows_left)
    row_entries = 1 if i.spread else i.inner
    if not fits(i.accumulator, ((tiles - 1) * i.rows + rows) * row_entries, g.accumulator_entries):
        raise Fault("reads outside the accumulators")
    if (i.per_channel != 0) & (not fits(i.setting, tiles, SETTING_ENTRIES)):
        raise Fault("reads outside the settings")
    if i.rounding > 2:
        raise Fault("has no such rounding")
    lowest, highest = as64(i.low - i.zero_point), as64(i.high - i.zero_point)
    row_bytes = i.row_stride * g.word_bytes + i.transpose
    journalled = len(journal) > 1
    for tile in range(tiles):
        plane, group = tile // i.groups, tile % i.groups
        for column in range(0, g.cols, LANES):
            bias, factor = _setting(i, g, settings, tile, column)
            # Rows are innermost because the lanes that are written do not depend on them.
            for index in range(i.inner):
                channel = column + group * g.cols + share.channel + i.channel_shift - i.spread * index * i.channel_high
                first, last = max(i.channel_low - channel, 0), min(i.channel_high - channel, g.cols - column, LANES)
                if first >= last:
                    continue
                if channel + last + i.transpose * (rows - 1) > g.slot_words * g.word_bytes:
                    raise Fault("writes outside a slot")
                slot = wrapped(i.target + share.target + plane * i.plane_stride + index * i.inner_stride)
                to = slot * g.word_bytes + channel
                reach = (rows - 1) * row_bytes
                if not fits(to + first + min(reach, 0), last - first + abs(reach), len(buffer)):
                    raise Fault("writes outside the buffer")
                entry = i.accumulator + tile * i.rows * row_entries + (0 if i.spread else index)
                at = entry * g.padded_cols + column
                written = (lane_numbers() >= first) & (lane_numbers() < last)
                for row in range(rows):
                    scaled = rescale(load(sums, at + row * row_entries * g.padded_cols) + bias, factor)
                    values = as8(minimum(maximum(scaled, lowest), highest)) + i.zero_point
                    if last - first < LANES:
                        values = where(written, values, load(buffer, to + row * row_bytes))
                    store(buffer, to + row * row_bytes, values)
                if journalled:
                    for row in range(rows):
                        note(journal, to + row * row_bytes + first, to + row * row_bytes + last)
