"""Depthwise layers as chains."""

import pytest
from support.layers import checked, cost, depthwise, instructions

from gridbeat.chip import load_chip
from gridbeat.errors import InputError
from gridbeat.npu import machine
from gridbeat.npu.compiler import Options, compile_segment

EDGE, TINY = load_chip("edge"), load_chip("tiny")


def on_chip(report):
    return report.cycles - report.lost_cycles["dram"]


def test_a_second_stream_nearly_halves_the_time_and_dense_is_slowest():
    layer = depthwise((56, 56), 64)
    interleaved, spaced, dense = (cost(layer, EDGE, depthwise=mode) for mode in ("interleaved", "spaced", "dense"))
    assert 1.6 * on_chip(interleaved) < on_chip(spaced) < on_chip(dense) / 2


@pytest.mark.parametrize(("rows", "width", "length"), [(16, 6, 15), (32, 14, 31)])
def test_the_strip_is_as_wide_as_the_column_allows(rows, width, length):
    chip = load_chip("edge", {"npu.rows": rows})
    (chain,) = instructions(
        checked(depthwise((24, 24), 64), chip, Options(depthwise="interleaved", fusion="off")), machine.Chain
    )
    assert (chain.strip_width, chain.length) == (width, length)


def test_a_single_column_of_pixels_interleaves_two_bands():
    compiled = checked(depthwise((200, 1), 16, kernel=1), EDGE, Options(depthwise="interleaved"))
    assert all(chain.interleaved and chain.twin_rows for chain in instructions(compiled, machine.Chain))


@pytest.mark.parametrize("mode", ["interleaved", "spaced"])
@pytest.mark.parametrize(
    "shape",
    [{"kernel": 7}, {"kernel": 5, "stride": 2}, {"dilation": 3}, {"kernel": 13}, {"multiplier": 8, "kernel": 5}],
)
def test_a_chain_longer_than_the_column_is_cut_into_passes(shape, mode):
    report = cost(depthwise((15, 14), 6, **shape), TINY, depthwise=mode)
    assert mode in report.mapping
    assert "passes" in report.mapping
    assert report.rows_used <= TINY.npu.rows


def test_the_compiler_takes_the_dense_mapping_where_that_is_faster():
    narrow = load_chip("edge", {"npu.cols": 2, "memory.port_bytes": 2, "npu.rows": 8})
    for chip, layer, chained in [
        (EDGE, depthwise((28, 28), 32), True),
        (narrow, depthwise((28, 28), 8, stride=4), False),
    ]:
        chosen = cost(layer, chip)
        assert ("chains" in chosen.mapping) == chained
        assert chosen.cycles == min(cost(layer, chip, depthwise=mode).cycles for mode in ("interleaved", "dense"))


def test_a_chip_without_chains_uses_the_dense_mapping_and_refuses_a_forced_chain():
    chip, layer = load_chip("tiny", {"npu.chains": False}), depthwise((6, 6), 8)
    assert not instructions(checked(layer, chip), machine.Chain)
    with pytest.raises(InputError, match=r"npu\.chains"):
        compile_segment(layer[0], chip, Options(depthwise="spaced"))


def test_options_for_one_layer_win_over_the_general_ones():
    options = Options(depthwise="dense", layers={"depth*": {"depthwise": "spaced"}, "other": {"allocation": "even"}})
    (chain,) = instructions(checked(depthwise((6, 6), 8), EDGE, options), machine.Chain)
    assert not chain.interleaved


@pytest.mark.parametrize(
    "options", [{"allocation": "odd"}, {"depthwise": "x"}, {"layers": {"a": {"rows": "3"}}}, {"layers": {"a": "dense"}}]
)
def test_an_unknown_option_is_refused(options):
    with pytest.raises(InputError):
        Options(**options)
