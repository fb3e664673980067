"""The compiler's programs, expanded execution by execution."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.networks import AWKWARD_CHIPS, OPTIONS, Builder, random_chip, random_network

from gridbeat import load_model
from gridbeat.npu import machine
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.compiler.verifier.hazards import find_hazards
from gridbeat.npu.graph import Window
from gridbeat.npu.sim import Simulator


def compiled(seed, size=10):
    chips = [*AWKWARD_CHIPS.values(), *[random_chip(np.random.default_rng(seed))] * 4]
    segment, _ = random_network(seed, size=size)
    return compile_segment(segment, chips[seed % len(chips)], OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize("seed", range(130))
def test_compiled_programs_have_no_hazards(seed):
    assert find_hazards(compiled(seed).binary) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1500))
def test_larger_compiled_programs_have_no_hazards(seed):
    assert find_hazards(compiled(seed, size=24).binary) == []


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        *itertools.product(["kws", "vww", "resnet8", "ad01"], ["tiny", "edge", "server"]),
        ("mobilenet_v2", "edge"),
        pytest.param("mobilenet_v2", "tiny", marks=pytest.mark.slow),
    ],
)
def test_real_models_have_no_hazards(data, name, chip):
    (segment,) = load_model(data / "models" / f"{name}_int8.tflite").graph().segments
    assert find_hazards(compile_segment(segment, AWKWARD_CHIPS[chip]).binary) == []


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        *[
            (machine.Gather, "dma"),
            (machine.Gather, "compute"),
            (machine.Multiply, "fill"),
            (machine.Multiply, "store"),
        ],
        *[(machine.Store, "compute"), (machine.Load, "fill"), (machine.Save, "store"), (machine.Wait, "dma")],
    ],
)
def test_a_compiled_program_without_one_kind_of_wait_has_hazards(kind, engine):
    def hasty(i):
        return replace(i, waits=i.waits._replace(**{engine: machine.NO_WAIT})) if isinstance(i, kind) else i

    segments = (random_network(seed, kinds=["conv"], depth=1, size=24)[0] for seed in range(20))
    chips = AWKWARD_CHIPS["tiny buffer"], AWKWARD_CHIPS["3x7"]
    binaries = (compile_segment(segment, chip).binary for segment in segments for chip in chips)
    assert any(find_hazards(replace(b, instructions=tuple(map(hasty, b.instructions)))) for b in binaries)


def test_samples_neither_copy_dram_nor_depend_on_those_before():
    builder = Builder(0)
    segment, tensors = builder.finish(builder.convolve(builder.input((1, 1, 1, 1000)), 1000, 1, Window(), (1, 1)))
    simulator = Simulator(compile_segment(segment, AWKWARD_CHIPS["edge"]).binary)
    (first,) = simulator.run(tensors).values()
    tracemalloc.start()
    (other,) = simulator.run({name: ~values for name, values in tensors.items()}).values()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < simulator.dram.size / 20
    assert (other != first).any()
    np.testing.assert_array_equal(*simulator.run(tensors).values(), first)
