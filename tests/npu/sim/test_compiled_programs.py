"""The compiler's programs, expanded execution by execution."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.counting import count_events
from support.hazards import find_hazards
from support.networks import AWKWARD_CHIPS, OPTIONS, random_chip, random_network

from gridbeat.npu import isa
from gridbeat.npu.accounting import account
from gridbeat.npu.compiler import compile_segment
from gridbeat.report import NPU_EVENTS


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
    ("kind", "engine"),
    [
        *[(isa.Gather, "dma"), (isa.Gather, "compute"), (isa.Multiply, "fill"), (isa.Multiply, "store")],
        *[(isa.Store, "compute"), (isa.Load, "fill"), (isa.Save, "store"), (isa.Wait, "dma")],
    ],
)
def test_a_compiled_program_without_one_kind_of_wait_has_hazards(kind, engine):
    def hasty(i):
        return replace(i, waits=i.waits._replace(**{engine: isa.NO_WAIT})) if isinstance(i, kind) else i

    segments = (random_network(seed, kinds=["conv"], depth=1, size=24)[0] for seed in range(20))
    chips = AWKWARD_CHIPS["tiny buffer"], AWKWARD_CHIPS["3x7"]
    binaries = (compile_segment(segment, chip).binary for segment in segments for chip in chips)
    assert any(find_hazards(replace(b, instructions=tuple(map(hasty, b.instructions)))) for b in binaries)


@pytest.mark.parametrize("seed", range(200, 330))
def test_reported_events_are_those_of_every_execution(seed):
    program, reported = compiled(seed), Counter()
    for layer in account(program):
        reported.update(layer.events)
    counted = count_events(program.binary)
    for name in set(NPU_EVENTS) - {"processor_cycles", "link_hops", "accumulator_reads"}:
        assert reported[name] == counted[name], name
    # The report rounds each instruction's half hops down.
    assert 0 <= counted["link_hops"] - reported["link_hops"] <= len(program.binary.instructions) / 2
