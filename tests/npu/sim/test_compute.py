"""The array's dense mode and the vector unit, against their definitions written out in NumPy."""

import itertools

import numpy as np
import pytest
from support.assembly import GEOMETRIES, Bench, geometry, second_member, share

from gridbeat.activation import ActivationUnit, Mode
from gridbeat.fixedpoint import Rounding, rescale
from gridbeat.npu import machine
from gridbeat.npu.graph import Merge
from gridbeat.npu.machine import Operand

on_each_geometry = pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)


@on_each_geometry
@pytest.mark.parametrize(
    ("planes", "taps", "last", "step", "keep"), [(1, 1, 1, 1, 0), (2, 3, 5, 2, 1), (3, 1, 0, 1, -1)]
)
def test_multiply_sums_products_less_their_zero_points(g, planes, taps, last, step, keep):
    last, rows = last or g.slot_channels, g.rows - 1
    shape = {"planes": planes, "taps": taps, "last_channels": last, "tiles": 3, "tile_stride": 50, "rows": rows}
    places = {"row": Operand(2), "column": Operand(5), "column_step": step, "accumulator": Operand(7)}
    bench = Bench(g, *share(), machine.Multiply(**shape, **places, keep=Operand(keep), row_zero=127, column_zero=-128))
    entries = bench.rows[0, :rows, 2 : 2 + planes * taps].astype(int)
    left = np.hstack([entries[:, :-taps].reshape(rows, -1), entries[:, -taps:, :last].reshape(rows, -1)]) - 127
    expected = bench.sums[0].copy()
    for tile in range(3):
        right = bench.columns[0, 5 + 50 * tile :: step][: left.shape[1]].astype(int) + 128
        sums = expected[7 + tile * rows :][:rows]
        sums[:] = left @ right + (keep > 0) * sums
    np.testing.assert_array_equal(bench.run().sums[0], expected)


@on_each_geometry
@pytest.mark.parametrize(("planes", "first_byte", "entry_bytes", "last"), [(1, 3, 12, 40), (2, 5, 0, 60), (2, 0, 1, 3)])
def test_multiply_takes_a_window_from_inside_a_row_and_spaces_its_sums(g, planes, first_byte, entry_bytes, last):
    window = {"first_byte": first_byte, "entry_bytes": entry_bytes, "last_channels": last, "tap_entries": 5}
    places = {"row": Operand(2), "accumulator": Operand(7), "spacing": 3, "tile_stride": 50}
    bench = Bench(g, *share(), machine.Multiply(planes=planes, taps=2, tiles=2, rows=g.rows, **window, **places))
    whole, rest = np.split(bench.rows[0, :, 2:].astype(int), [2 * (planes - 1)], axis=1)
    taps = [rest[:, 5 * tap :, : entry_bytes or None].reshape(g.rows, -1)[:, first_byte:][:, :last] for tap in (0, 1)]
    left, expected = np.hstack([whole.reshape(g.rows, -1), *taps]), bench.sums[0].copy()
    for tile in range(2):
        expected[7::3][tile * g.rows :][: g.rows] = left @ bench.columns[0, 50 * tile :][: left.shape[1]]
    np.testing.assert_array_equal(bench.run().sums[0], expected)


def test_a_processor_with_no_rows_or_no_tiles_left_is_gated():
    done = machine.Step(updates=(machine.Update(machine.ROWS_DONE, 0, 4), machine.Update(machine.TILES_DONE, 0, 2)))
    shares = (
        machine.Begin(groups=2, every=2, tiles=2, tile_step=-1),
        machine.Share(count=Operand(5), processors=2, size=1),
    )
    bench = Bench(geometry(processors=4), *shares, done, machine.Multiply())
    before = bench.sums.copy()
    assert (bench.run().sums != before).any(axis=(1, 2)).tolist() == [False, False, True, False]


@on_each_geometry
@pytest.mark.parametrize("maximum", [False, True])
@pytest.mark.parametrize("keep", [0, 1])
def test_pool_leaves_out_the_taps_outside_the_image(g, maximum, keep):
    pitch, groups = 6 * g.tiles_per_slot, min(g.tiles_per_slot, 3)
    window = {"kernel_rows": 2, "kernel_columns": 3, "stride_x": 3, "stride_y": 2, "dilation_x": 2, "dilation_y": 3}
    image = {"x": Operand(-1), "y": Operand(-4), "width": 6, "height": 5, "zero_point": 17}
    strides = {
        "source": Operand(-2 * pitch - g.tiles_per_slot),
        "row_stride": 2 * pitch,
        "kernel_row_stride": 3 * pitch,
    }
    pool = machine.Pool(
        groups=groups, rows=3, columns=4, maximum=maximum, keep=Operand(keep), **window, **image, **strides
    )
    bench = Bench(g, *second_member(y=2), pool)
    pixels = bench.columns[1, : 5 * pitch].reshape(5, 6, -1, g.cols).astype(int) - 17
    expected = bench.sums[1].copy()
    for entry, (group, r, c) in enumerate(itertools.product(range(groups), range(3), range(4))):
        places = itertools.product((2 * r - 2, 2 * r + 1), (3 * c - 1, 3 * c + 1, 3 * c + 3))
        taps = [pixels[y, x, group] for y, x in places if 0 <= y < 5 and 0 <= x < 6] + keep * [expected[entry]]
        expected[entry] = np.max([np.full(g.cols, -256), *taps], axis=0) if maximum else sum(taps)
    np.testing.assert_array_equal(bench.run().sums[1], expected)


@on_each_geometry
@pytest.mark.parametrize(
    ("merge", "mode", "alpha"),
    [(None, None, 0), *((merge, None, 0) for merge in Merge), (Merge.MULTIPLY, Mode.TANH, 0), (None, Mode.ELU, -9000)],
)
def test_a_term_is_rescaled_clamped_activated_and_merged(g, merge, mode, alpha):
    groups = min(g.tiles_per_slot, 2)
    shape = {"source": Operand(3), "groups": groups, "rows": 3, "columns": 5, "row_stride": 40, "column_stride": 4}
    term = {"zero_point": -9, "multiplier": -1234567890, "shift": 44, "offset": 77, "low": -7000, "high": 6000}
    function = {"activate": mode is not None, "mode": mode or 0, "alpha": alpha}
    bench = Bench(
        g, *share(), machine.Vector(**shape, **term, **function, keep=Operand(merge is not None), merge=merge or 0)
    )
    places = [3 + group + 40 * r + 4 * c for group in range(groups) for r in range(3) for c in range(5)]
    x = bench.columns[0, places].astype(int)
    terms = np.clip(rescale(x + 9 << 20, -1234567890, 44, Rounding.TWICE) + 77, -7000, 6000)
    terms = terms if mode is None else ActivationUnit().apply(mode, terms, alpha)
    old = bench.sums[0, : len(places)].copy()
    merged = [old + terms, old - terms, np.maximum(old, terms), (old << 14 >> 14) * terms]
    expected = terms if merge is None else merged[merge].astype(np.int32)
    np.testing.assert_array_equal(bench.run().sums[0, : len(places)], expected)


@on_each_geometry
def test_an_activating_term_leaves_the_columns_past_its_channels(g):
    term = {"multiplier": 1 << 30, "shift": 50, "low": -999, "high": 999, "activate": True, "mode": Mode.RELU}
    bench = Bench(g, *share(), machine.Vector(**term, channels=g.cols - 2))
    expected = bench.sums[0, 0].copy()
    expected[:-2] = np.maximum(bench.columns[0, 0, :-2], 0)
    np.testing.assert_array_equal(bench.run().sums[0, 0], expected)


def softmax_of(x):
    codes = rescale(x.astype(int) - x.max(axis=-1, keepdims=True) << 20, 1500000000, 43, Rounding.TWICE)
    return ActivationUnit().forward("softmax", np.maximum(codes, -32768))


@on_each_geometry
def test_softmax_is_the_activation_units(g):
    channels, passes = 5 * g.cols - 2, dict.fromkeys(["find_maximum", "exponentiate", "add_up", "divide"], True)
    stride = 3 * g.tiles_per_slot
    softmax = machine.Softmax(plane_stride=stride, rows=3, channels=channels, multiplier=1500000000, shift=43, **passes)
    bench = Bench(g, *share(), softmax).run()
    x = bench.columns[0, : 5 * stride].reshape(5, 3, -1).transpose(1, 0, 2).reshape(3, -1)[:, :channels]
    found = bench.sums[0, :15].reshape(5, 3, -1).transpose(1, 0, 2).reshape(3, -1)[:, :channels]
    np.testing.assert_array_equal(found, softmax_of(x))


def test_softmax_keeps_each_pixels_maximum_and_sum_from_part_to_part():
    def part(number, keep=1, **passes):
        places = {"source": Operand(3 * number), "accumulator": Operand(3 * number), "keep": Operand(keep)}
        return machine.Softmax(rows=3, channels=16, multiplier=1500000000, shift=43, **places, **passes)

    maxima = part(0, keep=0, find_maximum=True), part(1, find_maximum=True)
    sums = (part(number, exponentiate=True, add_up=True) for number in (0, 1))
    quotients = part(0, divide=True), part(1, exponentiate=True, divide=True)
    bench = Bench(geometry(), *share(), *maxima, *sums, *quotients).run()
    x, found = (np.hstack([memory[0, :3], memory[0, 3:6]]) for memory in (bench.columns, bench.sums))
    np.testing.assert_array_equal(found, softmax_of(x))
