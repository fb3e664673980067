"""A processor's requantisers and write port: store and add."""

from gridbeat.fixedpoint import Rounding
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.arithmetic import ELEMENT, FINE_BITS, SHIFT_BITS, TERM_SHIFT
from gridbeat.npu.machine import Pairing, PerChannel
from gridbeat.npu.machine.geometry import ADDEND_ENTRIES, BIAS_BYTES, SETTING_BYTES, SETTING_ENTRIES, TABLE_ENTRIES
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.journal import note
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel, wrapped
from gridbeat.npu.sim.lanes import (
    LANES,
    Values,
    as8,
    as32,
    as64,
    as_bytes,
    lane_numbers,
    load,
    look_up,
    maximum,
    minimum,
    store,
    where,
)
from gridbeat.npu.sim.pairs import check_pairs
from gridbeat.npu.sim.rescaling import TWICE, Factor, factor_of, rescale, rescale_long
from gridbeat.npu.sim.state import Share, Sizes

LOWEST_ELEMENT, SHIFT_MASK = ELEMENT.lowest, (1 << SHIFT_BITS) - 1


@inlined
def _int32_at(settings: Array, at: int, cols: int) -> Values:
    value = as32(0)
    for byte in range(4):
        value = value | (as32(load(settings, at + byte * cols)) & 255) << 8 * byte
    return value


@inlined
def _setting(i: Fields, g: Sizes, settings: Array, tile: int, column: int) -> tuple[Values, Factor]:
    bias, multiplier, shift = as32(i.bias), as32(i.multiplier), as64(i.shift)
    at = (i.setting + tile) * g.setting_slots * g.slot_channels + column
    if i.per_channel:
        bias = _int32_at(settings, at, g.cols)
    if i.per_channel == PerChannel.ALL:
        multiplier = _int32_at(settings, at + BIAS_BYTES * g.cols, g.cols)
        shift = as64(load(settings, at + (SETTING_BYTES - 1) * g.cols)) & SHIFT_MASK
    return bias, factor_of(multiplier, shift, i.rounding)


@inlined
def _check_requantising(i: Fields, g: Sizes, tiles: int, entries: int) -> None:
    if not fits(i.accumulator, entries, g.accumulator_entries):
        raise Fault("reads outside the accumulators")
    if (i.per_channel != 0) & (not fits(i.setting, tiles, SETTING_ENTRIES)):
        raise Fault("reads outside the settings")
    if (i.rounding > Rounding.AWAY) | (i.per_channel > PerChannel.ALL):
        raise Fault("has no such rounding, or no such choice of settings")


@inlined
def _check_range(i: Fields) -> None:
    if (min(i.zero_point, i.low, i.high) < LOWEST_ELEMENT) | (max(i.zero_point, i.low, i.high) >= -LOWEST_ELEMENT):
        raise Fault("has a zero point or a bound that is no element")


@kernel
def add(
    i: Fields, g: Sizes, share: Share, rows_left: int, tiles_left: int, sums: Array, settings: Array, addends: Array
) -> None:
    tiles, rows, first_tile = min(i.tiles, tiles_left), min(i.rows, rows_left), share.channel // g.cols
    _check_requantising(i, g, tiles, (tiles - 1) * i.rows + rows)
    _check_range(i)
    if first_tile >= g.tiles_per_slot:
        raise Fault("has a share whose channel is outside a slot")
    if not fits(i.addend, (first_tile + tiles - 1) // g.tiles_per_slot * i.rows + rows, ADDEND_ENTRIES):
        raise Fault("reads outside the addends")
    lowest, highest = as64(i.low - i.zero_point), as64(i.high - i.zero_point)
    own = factor_of(as32(i.own_multiplier), as64(i.own_shift), TWICE)
    other = factor_of(as32(i.other_multiplier), as64(i.other_shift), TWICE)
    for tile in range(tiles):
        plane, byte = divmod(first_tile + tile, g.tiles_per_slot)
        for column in range(0, g.cols, LANES):
            bias, factor = _setting(i, g, settings, tile, column)
            at = (i.accumulator + tile * i.rows) * g.padded_cols + column
            addend = (i.addend + plane * i.rows) * g.slot_channels + byte * g.cols + column
            for _ in range(rows):
                clamped = as32(minimum(maximum(rescale(load(sums, at) + bias, factor), lowest), highest))
                a, b = clamped + (i.zero_point - i.own_zero), as32(load(addends, addend)) - i.other_zero
                store(sums, at, rescale(a << TERM_SHIFT, own) + rescale(b << TERM_SHIFT, other))
                at, addend = at + g.padded_cols, addend + g.slot_channels


@inlined
def _row_entries(i: Fields) -> int:
    return 1 if i.spread else i.inner


@inlined
def _checked_extent(i: Fields, g: Sizes, rows_left: int, tiles_left: int) -> tuple[int, int]:
    """A store's tiles and rows in one processor."""
    tiles, rows = min(i.planes * i.groups, tiles_left), min(i.rows, rows_left)
    _check_requantising(i, g, tiles, ((tiles - 1) * i.rows + rows) * _row_entries(i))
    return tiles, rows


@inlined
def _source(i: Fields, g: Sizes, tile: int, column: int, index: int) -> tuple[int, int]:
    """Where a store's sums from `column` on lie in its first row, and how far apart its rows are."""
    entry = i.accumulator + tile * i.rows * _row_entries(i) + (0 if i.spread else index)
    return entry * g.padded_cols + column, _row_entries(i) * g.padded_cols


@inlined
def _place(
    i: Fields, g: Sizes, share: Share, tile: int, column: int, index: int, rows: int, buffer_bytes: int
) -> tuple[int, int, int]:
    """Where a store's lanes from `column` on go in its first row, and the range of them that it writes."""
    plane, group = tile // i.groups, tile % i.groups
    channel = column + group * g.cols + share.channel + i.channel_shift - i.spread * index * i.channel_high
    first, last = max(i.channel_low - channel, 0), min(i.channel_high - channel, g.cols - column, LANES)
    to = wrapped(i.target + share.target + plane * i.plane_stride + index * i.inner_stride) * g.word_bytes + channel
    reach = (rows - 1) * i.row_stride * g.word_bytes
    if (first < last) & (channel + last > g.slot_words * g.word_bytes):
        raise Fault("writes outside a slot")
    if (first < last) & (not fits(to + first + min(reach, 0), last - first + abs(reach), buffer_bytes)):
        raise Fault("writes outside the buffer")
    return to, first, last


@kernel
def store_sums(
    i: Fields,
    g: Sizes,
    share: Share,
    rows_left: int,
    tiles_left: int,
    sums: Array,
    settings: Array,
    tables: Array,
    buffer: Array,
    journal: Array,
) -> None:
    tiles, rows = _checked_extent(i, g, rows_left, tiles_left)
    _check_range(i)
    lowest, highest = as64(i.low - i.zero_point), as64(i.high - i.zero_point)
    row_bytes = i.row_stride * g.word_bytes
    journalled = len(journal) > 1
    for tile in range(tiles):
        for column in range(0, g.cols, LANES):
            bias, factor = _setting(i, g, settings, tile, column)
            # Rows are innermost because the lanes that are written do not depend on them.
            for index in range(i.inner):
                to, first, last = _place(i, g, share, tile, column, index, rows, len(buffer))
                if first >= last:
                    continue
                source, row_sums = _source(i, g, tile, column, index)
                written = (lane_numbers() >= first) & (lane_numbers() < last)
                for row in range(rows):
                    scaled = rescale(load(sums, source + row * row_sums) + bias, factor)
                    values = as8(minimum(maximum(scaled, lowest), highest)) + i.zero_point
                    if i.looks_up:
                        values = look_up(tables, as32(values) + (i.table * TABLE_ENTRIES - LOWEST_ELEMENT))
                    if last - first < LANES:
                        values = where(written, values, load(buffer, to + row * row_bytes))
                    store(buffer, to + row * row_bytes, values)
                if journalled:
                    for row in range(rows):
                        note(journal, to + row * row_bytes + first, to + row * row_bytes + last)


@kernel
def store_pairs(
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
    """The even lanes work out the values, with their neighbours' sums and settings."""
    tiles, rows = _checked_extent(i, g, rows_left, tiles_left)
    check_pairs(1, 0, g)
    if (i.pairing > Pairing.SPLIT) | i.looks_up:
        raise Fault("has no such pairing, or looks pairs up")
    split = 1 if i.pairing == Pairing.SPLIT else 0
    fine_mask = (1 << FINE_BITS) - 1 if split & (i.per_channel == PerChannel.ALL) else 0
    for tile in range(tiles):
        for column in range(0, g.cols, LANES):
            low_bias, factor = _setting(i, g, settings, tile, column)
            high_bias, high_factor = _setting(i, g, settings, tile, column + 1)
            for index in range(i.inner):
                to, first, last = _place(i, g, share, tile, column, index, rows, len(buffer))
                source, row_sums = _source(i, g, tile, column, index)
                written = (lane_numbers() >= first) & (lane_numbers() < last)
                for row in range(rows if first < last else 0):
                    at, byte = source + row * row_sums, to + row * i.row_stride * g.word_bytes
                    totals = as64(load(sums, at) + low_bias) + as64(load(sums, at + 1) + high_bias) * (256 * split)
                    scaled = rescale_long(totals, factor, high_factor[0] & fine_mask) + i.zero_point
                    values = as_bytes(as32(minimum(maximum(scaled, i.low), i.high)))
                    store(buffer, byte, where(written, values, load(buffer, byte)))
                    if len(journal) > 1:
                        note(journal, byte + first, byte + last)
