import numpy as np
from support.networks import OPTIONS, random_chip, random_network

from gridbeat.npu import machine, timing
from gridbeat.npu.accounting import account
from gridbeat.npu.accounting.timeline import timeline
from gridbeat.npu.compiler import compile_segment


def programs(count, size=16):
    for seed in range(count):
        chip = random_chip(np.random.default_rng(seed))
        yield compile_segment(random_network(seed, size=size)[0], chip, OPTIONS[seed % len(OPTIONS)])


def test_skipping_repeats_gives_the_cycles_of_running_every_round():
    for compiled in programs(80):
        program = compiled.binary.instructions
        marks = [m.dispatch for m in timing.trace(compiled.binary) if getattr(program[m.position], "mark", False)]
        assert np.cumsum(timing.schedule(compiled.binary).layer_cycles).tolist() == marks


def test_useful_and_lost_cycles_add_up_to_a_layers_cycles():
    for compiled in programs(80):
        g = compiled.binary.geometry
        for layer in account(compiled):
            assert min(layer.lost_cycles.values()) >= 0
            assert (
                sum(layer.lost_cycles.values()) + round(layer.macs / (g.processors * g.rows * g.cols)) == layer.cycles
            )
            assert layer.events["macs"] >= layer.macs


def test_a_timeline_keeps_each_engines_busy_time_however_few_its_spans():
    for compiled in programs(10):
        detailed, coarse = timeline(compiled, 0, 0, 10**9), timeline(compiled, 0, 0, 16)
        assert len(coarse) <= 20 + 4 * len(compiled.binary.layer_names) * 2
        assert sum(span.busy for span in coarse) == sum(span.busy for span in detailed)
        assert max(span.end for span in coarse) <= timing.schedule(compiled.binary).cycles


def test_instructions_survive_encoding():
    for compiled in programs(20):
        program = compiled.binary.instructions
        data = machine.encode(program)
        assert len(data) == len(program) * machine.INSTRUCTION_BYTES
        assert [repr(each).replace("True", "1").replace("False", "0") for each in program] == [
            repr(each).replace("False", "0") for each in machine.decode(data)
        ]
