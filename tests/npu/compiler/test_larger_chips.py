"""A larger chip is no slower."""

import pytest
from support.layers import convolution
from support.networks import stacked_network

from gridbeat.chip import load_chip
from gridbeat.npu import timing
from gridbeat.npu.compiler import compile_segment

MEMORIES = "row_kib", "column_kib", "accumulator_kib", "buffer_kib", "program_kib"
WIDEST_DRAM = 128


def cycles(segment, preset, changes=None):
    return timing.schedule(compile_segment(segment, load_chip(preset, changes)).binary).cycles


@pytest.mark.parametrize("preset", ["tiny", "edge", "server"])
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))])
def test_doubling_processors_a_memory_or_a_port_costs_at_most_three_percent(seed, preset):
    segment, chip = stacked_network(seed)[0], load_chip(preset)
    doubled = {f"memory.{key}": 2 * getattr(chip.memory, key) for key in MEMORIES}
    doubled |= {
        "npu.processors": 2 * chip.npu.processors,
        "memory.port_bytes": 2 * chip.memory.port_bytes,
        "memory.dram_bytes": min(2 * chip.memory.dram_bytes, WIDEST_DRAM),
    }
    most = 1.03 * cycles(segment, preset)
    assert [key for key, value in doubled.items() if cycles(segment, preset, {key: value}) > most] == []


def test_processors_that_a_small_layer_cannot_use_do_not_lengthen_its_rotation():
    segment, _ = convolution((4, 4), 64, 32)
    assert cycles(segment, "edge", {"npu.processors": 64}) <= cycles(segment, "edge", {"npu.processors": 8})
