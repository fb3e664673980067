"""Sharing a layer between several systolic processors."""

from dataclasses import replace

import numpy as np
import pytest
from support.layers import checked, convolution, cost, instructions

from gridbeat.chip import load_chip
from gridbeat.npu import machine, timing
from gridbeat.npu.compiler import Options
from gridbeat.npu.graph import reference
from gridbeat.npu.sim import Simulator

FOUR_BY_32 = load_chip("edge", {"npu.rows": 32, "npu.cols": 32, "memory.port_bytes": 64})
EDGE = load_chip("edge")


def test_column_j_holds_filters_j_and_every_cols_th_after():
    chip = load_chip("edge", {"npu.processors": 1, "npu.cols": 4, "memory.port_bytes": 4})
    segment, inputs = convolution((4, 4), 4, 12)
    segment.layers[0].operations[0].weights[:] = np.arange(12).reshape(12, 1, 1, 1)
    binary = checked((segment, inputs), chip).binary
    (region,) = (region for region in binary.ranges if region.name.startswith("weights"))
    slots = region.content().reshape(-1, 4)[-12:]
    assert [sorted(set(slots[:, column])) for column in range(4)] == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]


def test_packing_fills_whole_processors_and_gives_the_remainder_to_one():
    layer = convolution((7, 10), 64, 32, kernel=3)
    assert cost(layer, FOUR_BY_32).rows == [32, 32, 6, 0]
    assert cost(layer, FOUR_BY_32, allocation="even").rows == [18, 18, 17, 17]


@pytest.mark.parametrize("count", [1, 31, 32, 33, 70, 128, 129, 200])
def test_one_program_serves_any_count_of_pixels(count):
    """Only the register's first value changes, and the control processor deals out that many."""
    segment, inputs = convolution((10, 20), 40, 32, kernel=3)
    binary = checked((segment, inputs), FOUR_BY_32, Options(fusion="off")).binary
    (share,) = (each for each in binary.instructions if isinstance(each, machine.Share))
    (begin,) = (each for each in binary.instructions if isinstance(each, machine.Begin))
    (setting_count,) = (preset for preset in begin.presets if preset.target == share.count.register)
    assert setting_count.amount == 200
    setting_count.amount = count
    (outputs,) = Simulator(replace(binary)).run(inputs).values()
    (expected,) = reference.run_segment(segment, inputs).values()
    np.testing.assert_array_equal(outputs.reshape(200, -1)[:count], expected.reshape(200, -1)[:count])
    assert not outputs.reshape(200, -1)[count:].any()


def test_a_job_spends_no_step_on_its_first_values_and_one_on_each_round():
    compiled = checked(convolution((10, 20), 8, 16), EDGE, Options(fusion="off"))
    assert [step.closes for step in instructions(compiled, machine.Step)] == [True]


def test_a_balanced_split_is_even_and_shares_out_filters_too():
    few_pixels, many = convolution((4, 4), 128, 128, kernel=3), convolution((7, 10), 64, 32, kernel=3)
    balanced, even = (cost(few_pixels, EDGE, allocation=each) for each in ("balanced", "even"))
    assert (balanced.rows_used, even.rows_used) == (16, 4)
    assert cost(many, FOUR_BY_32, allocation="balanced").rows == [18, 18, 17, 17]


def test_a_freed_processor_is_gated_and_saves_energy_at_the_same_array_time():
    layer = convolution((7, 10), 64, 32, kernel=3)
    packed, even = cost(layer, FOUR_BY_32), cost(layer, FOUR_BY_32, allocation="even")
    assert (packed.processors_used, even.processors_used) == (3, 4)
    assert packed.events["column_read_bytes"] * 4 == even.events["column_read_bytes"] * 3
    assert packed.events["processor_cycles"] == 3 * packed.cycles
    assert packed.events["macs"] == even.events["macs"] == packed.macs


def test_freed_processors_take_other_filters_when_that_is_sooner():
    layer = convolution((4, 4), 128, 128, kernel=3)
    packed, even = cost(layer, EDGE), cost(layer, EDGE, allocation="even")
    assert packed.rows == [32, 32, 32, 32]
    assert (packed.cycles - packed.lost_cycles["dram"]) * 2.5 < even.cycles - even.lost_cycles["dram"]


@pytest.mark.parametrize("channels", [1, 3, 4, 8, 16, 32, 64])
def test_spare_columns_compute_neighbouring_pixels(channels):
    layer = convolution((32, 32), channels, 8, kernel=3)
    packed, even = cost(layer, FOUR_BY_32), cost(layer, FOUR_BY_32, allocation="even")
    assert packed.columns_used >= 2 * even.columns_used == 16
    assert packed.cycles < even.cycles


@pytest.mark.parametrize("channels", [32, 16, 4])
def test_tiles_follow_each_other_without_a_gap(channels):
    """A tile takes max(K, rows) cycles, across instructions too."""
    chip = load_chip("edge", {"npu.processors": 1, "npu.cols": 8})
    compiled = checked(convolution((8, 16), channels, 64), chip, Options("even", fusion="off"))
    program = compiled.binary.instructions
    runs = [
        moment for moment in timing.trace(compiled.binary) if isinstance(program[moment.position], machine.Multiply)
    ]
    (multiply,) = instructions(compiled, machine.Multiply)
    assert min(np.diff([moment.start for moment in runs])) == multiply.tiles * max(multiply.products(16), 16)


def test_fill_and_drain_are_paid_once_for_a_layer():
    small, large = (cost(convolution((16, side), 64, 64), EDGE).lost_cycles["fill_drain"] for side in (16, 64))
    assert 0 < small == large < 100
