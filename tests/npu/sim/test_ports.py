"""Fills, gathers and stores, against their definitions written out byte by byte."""

import itertools

import numpy as np
import pytest
from support.assembly import DATA_BYTE, GEOMETRIES, Bench, geometry, second_group, second_member, share
from support.transfers import whole_words

from gridbeat.fixedpoint import Rounding, rescale
from gridbeat.npu import machine
from gridbeat.npu.graph.arithmetic import ELEMENT, scale_operands
from gridbeat.npu.machine import Memory, Operand, PerChannel

on_each_geometry = pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)


@on_each_geometry
@pytest.mark.parametrize("slots_apart", [1, 0, -3])
def test_fill_gives_each_column_its_byte_of_each_tile(g, slots_apart):
    step = slots_apart * g.slot_words
    fill = machine.Fill(source=Operand(100), share=2, runs=2, run_stride=-7, length=5, step=step, target=Operand(3))
    bench = Bench(g, *second_member(source_1=999, source_2=11), fill)
    expected = bench.columns[1].reshape(g.column_entries, -1).copy()
    expected[3:13] = [bench.slot(111 - 7 * run + slot * step) for run in range(2) for slot in range(5)]
    np.testing.assert_array_equal(bench.run().columns[1].ravel(), expected.ravel())


def scattered(g, **fields):
    """A fill of two runs of three slots, and their addresses."""
    fill = machine.Fill(source=Operand(100), runs=2, run_stride=-30, length=3, step=2 * g.slot_words, **fields)
    return fill, [100 - 30 * run + 2 * slot * g.slot_words for run in range(2) for slot in range(3)]


@on_each_geometry
def test_a_transposing_fill_gives_each_column_a_whole_slot(g):
    fill, slots = scattered(g, transpose=True, target=Operand(3))
    bench = Bench(g, *share(), fill)
    expected = bench.columns[0].copy()
    expected[3 * g.tiles_per_slot :][: g.slot_channels, :6] = np.transpose([bench.slot(slot) for slot in slots])
    np.testing.assert_array_equal(bench.run().columns[0], expected)


@on_each_geometry
def test_a_fill_of_its_own_tile_puts_the_shares_channel_first(g):
    channel = g.slot_channels - g.cols
    fill, slots = scattered(g, own_tile=True, target=Operand(3))
    bench = Bench(g, *second_group(rows=1, tiles=1, channel_step=channel), fill)
    expected = bench.columns[1].reshape(g.column_entries, -1).copy()
    expected[3:9] = [np.roll(bench.slot(slot), -channel) for slot in slots]
    np.testing.assert_array_equal(bench.run().columns[1].ravel(), expected.ravel())


@on_each_geometry
def test_a_fill_of_biases_leaves_the_rest_of_each_setting(g):
    slots, size = 3 * g.bias_slots, g.bias_slots * g.tiles_per_slot
    bench = Bench(g, *share(), machine.Fill(into=Memory.BIASES, length=slots, step=g.slot_words, target=Operand(5)))
    expected = bench.settings[0].copy()
    expected[5:8, :size] = np.reshape([bench.slot(slot * g.slot_words) for slot in range(slots)], (3, size, g.cols))
    np.testing.assert_array_equal(bench.run().settings[0], expected)


@on_each_geometry
def test_fills_reach_the_tables_and_the_addends(g):
    table, slots = scattered(g, into=Memory.TABLES, target=Operand(1))
    bench = Bench(g, *share(), table, scattered(g, into=Memory.ADDENDS, target=Operand(250))[0])
    tables, addends, filled = bench.tables[0].copy(), bench.addends[0].copy(), np.array([*map(bench.slot, slots)])
    tables[1, : 6 * g.table_step] = filled[:, : g.table_step].ravel()
    addends[250:] = filled.reshape(6, -1, g.cols)
    np.testing.assert_equal((bench.run().tables[0], bench.addends[0]), (tables, addends))


@on_each_geometry
def test_gather_puts_a_padded_window_in_each_row_that_is_left(g):
    # A 9 x 7 image with one pixel of padding; 2 x 3 windows, 2 apart, with taps 2 apart; 3 outputs a line.
    words = g.slot_words
    image = {"width": 7, "height": 9, "y": Operand(-1), "left": Operand(-1), "zero_point": -5}
    window = {"kernel_rows": 2, "taps": 3, "stride_x": 2, "stride_y": 2, "dilation_x": 2, "dilation_y": 2}
    walk = {"kernel_row_stride": 14 * words, "x_limit": 6, "wrap_words": 8 * words, "wrap_gap": 10, "span": 80}
    planes = {"source": Operand(50 - 8 * words), "planes": 2, "plane_stride": 400, "target": Operand(1)}
    bench = Bench(
        g,
        *second_member(rows=13, x=6, source_0=6 * words),
        machine.Gather(rows=15, **image, **window, **walk, **planes),
    )
    expected = bench.rows[1].copy()
    for row in range(13):
        for entry, (plane, kernel_row, tap) in enumerate(itertools.product(range(2), range(2), range(3))):
            y, x = 2 * (1 + row // 3 + kernel_row) - 1, 2 * (row % 3 + tap) - 1
            inside = 0 <= y < 9 and 0 <= x < 7
            expected[row, 1 + entry] = bench.slot(50 + 400 * plane + (7 * y + x) * words) if inside else -5
    np.testing.assert_array_equal(bench.run().rows[1], expected)


def requantised(i, bench, tile, entry):
    bias, multiplier, shift = i.bias, i.multiplier, i.shift
    setting = bench.settings[1, i.setting.offset + tile].T
    if i.per_channel:
        bias = setting[:, :4].copy().view("<i4")[:, 0]
    if i.per_channel == PerChannel.ALL:
        multiplier, shift = setting[:, 4:8].copy().view("<i4")[:, 0], setting[:, 8]
    values = rescale(bench.sums[1, entry] + np.int32(bias), multiplier, shift, Rounding(i.rounding))
    return np.clip(values + i.zero_point, i.low, i.high)


def stored(i, g, bench, rows, tiles, target, channel):
    buffer = bench.buffer.ravel().copy()
    for p, group, r, index in itertools.product(range(i.planes), range(i.groups), range(i.rows), range(i.inner)):
        tile = p * i.groups + group
        if tile >= tiles or r >= rows:
            continue
        entry = i.accumulator.offset + (tile * i.rows + r if i.spread else (tile * i.rows + r) * i.inner + index)
        values = requantised(i, bench, tile, entry)
        if i.looks_up:
            values = ELEMENT.look_up(bench.tables[1, i.table], values)
        slot = i.target.offset + target + p * i.plane_stride + r * i.row_stride + index * i.inner_stride
        for j, value in enumerate(values):
            c = j + group * g.cols + channel + i.channel_shift - i.spread * index * i.channel_high
            if i.channel_low <= c < i.channel_high:
                buffer[slot * g.word_bytes + c] = value
    return buffer


@on_each_geometry
@pytest.mark.parametrize("form", ["whole", "shifted", "spread", "looked up"])
@pytest.mark.parametrize("per_channel", PerChannel)
def test_store_writes_only_the_chosen_bytes(g, form, per_channel):
    fields = {"planes": 2, "plane_stride": 300, "rows": 4, "row_stride": -20, "inner": 3, "inner_stride": 6}
    fields |= {"accumulator": Operand(5), "target": Operand(90), "per_channel": per_channel, "setting": Operand(2)}
    fields |= {"bias": -300, "multiplier": 1 << 30, "shift": 54, "zero_point": 9, "low": -100, "high": 110}
    fields |= {
        "whole": {"groups": g.tiles_per_slot, "channel_shift": -1, "channel_high": g.slot_channels},
        "shifted": {"groups": g.tiles_per_slot, "channel_shift": -4, "channel_low": 1, "channel_high": g.cols + 1 >> 1},
        "looked up": {"looks_up": True, "table": 1, "channel_shift": -1, "channel_high": g.cols},
        "spread": {"spread": True, "channel_shift": -1, "channel_high": 2},
    }[form]
    store, left = machine.Store(**fields), {"rows": 3, "tiles": max(g.tiles_per_slot + 1, 2), "target": 7}
    bench = Bench(g, *second_group(**left, channel_step=1), store)
    bench.settings[1, :, 8] = np.random.default_rng(0).integers(52, 58, bench.settings[1, :, 8].shape)
    expected = stored(store, g, bench, **left, channel=1)
    assert (expected != bench.buffer.ravel()).any()
    np.testing.assert_array_equal(bench.run().buffer.ravel(), expected)


@on_each_geometry
@pytest.mark.parametrize("per_channel", PerChannel)
def test_add_replaces_each_sum_that_is_left_with_its_two_terms(g, per_channel):
    fields = {"accumulator": Operand(5), "addend": Operand(9), "per_channel": per_channel, "setting": Operand(2)}
    fields |= {"bias": -300, "multiplier": 1 << 30, "shift": 54, "zero_point": 9, "low": -100, "high": 110}
    own = {"own_zero": -128, "own_multiplier": 1 << 30, "own_shift": 31}
    other = {"other_zero": 77, "other_multiplier": -1234567891, "other_shift": 35}
    add, first_tile = machine.Add(tiles=7, rows=4, **fields, **own, **other), g.tiles_per_slot - 1
    bench = Bench(g, *second_group(rows=3, tiles=6, channel_step=first_tile * g.cols), add)
    bench.settings[1, :, 8] = 55
    expected = bench.sums[1].copy()
    for tile, r in itertools.product(range(6), range(3)):
        plane, byte = divmod(first_tile + tile, g.tiles_per_slot)
        a, b = requantised(add, bench, tile, 5 + 4 * tile + r), bench.addends[1, 9 + 4 * plane + r, byte].astype(int)
        expected[5 + 4 * tile + r] = scale_operands(a + 128, 1 << 30, 31) + scale_operands(b - 77, -1234567891, 35)
    np.testing.assert_array_equal(bench.run().sums[1], expected)


@pytest.mark.parametrize("rounding", Rounding)
def test_requantisers_round_as_the_definition_does_at_every_shift(rounding):
    g, random = geometry(), np.random.default_rng(3)
    settings = machine.Fill(length=64 * g.setting_slots, step=1, into=machine.Memory.SETTINGS)
    shape = {"planes": 63, "plane_stride": 8, "rows": 8, "row_stride": 1, "channel_high": 16}
    store = machine.Store(target=Operand(1000), per_channel=machine.PerChannel.ALL, rounding=rounding, **shape)
    bench = Bench(g, *share(), settings, store)
    # Powers of two give exact halves, and the sums are sized so that most results are inside 8 bits.
    shift = np.arange(63)[:, None] + np.zeros(16, int)
    size = np.clip(shift - random.integers(0, 4, (63, 16)), 0, 30)
    multiplier = random.choice([-1, 1], (63, 16)) * ((1 << size) + (np.arange(16) % 2) * random.integers(0, 1 << size))
    steps = random.integers(-60, 60, (63, 8, 16)) << np.maximum(shift - size - 1, 0)[:, None]
    sums = np.clip(steps + random.integers(-1, 2, steps.shape), -(1 << 31), (1 << 31) - 1)
    words = np.stack([0 * shift, multiplier, shift], axis=-1).astype("<i4")
    bench.buffer[: 63 * 9] = words.view(np.int8)[:, :, :9].transpose(0, 2, 1).reshape(-1, 16)
    bench.sums[0, : 63 * 8] = sums.reshape(-1, 16)
    expected = np.clip(rescale(sums, multiplier[:, None], shift[:, None], rounding), -128, 127)
    np.testing.assert_array_equal(bench.run().buffer[1000 : 1000 + 63 * 8], expected.reshape(-1, 16))


def test_writes_lists_what_each_store_and_save_wrote():
    store = machine.Store(
        target=Operand(3, 3), rows=2, row_stride=2, channel_low=1, channel_high=3, multiplier=1, shift=24
    )
    again = machine.Step(updates=(machine.Update(3, 3, 10),), closes=True)
    save = whole_words(machine.Save, geometry(), DATA_BYTE, 2, buffer=Operand(3), length_left=Operand(1))
    bench = Bench(geometry(), *share(), machine.Repeat(count=2), store, again, save)
    first, second, saved = bench.simulator.writes({})
    assert [written[:3] for written in (first, second, saved)] == [(5, 5, "buffer"), (5, 7, "buffer"), (7, 9, "dram")]
    assert first.addresses.tolist() == [49, 50, 81, 82] == (second.addresses - 160).tolist()
    assert first.values.tolist() == rescale(bench.sums[0, :2, 1:3], 1, 24, Rounding.ONCE).ravel().tolist()
    assert saved.addresses.tolist() == list(range(DATA_BYTE, DATA_BYTE + 16))
    assert saved.values.tolist() == bench.buffer[3].tolist()
