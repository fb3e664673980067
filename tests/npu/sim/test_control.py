"""The control processor, and what the simulator refuses."""

import dataclasses
import random

import numpy as np
import pytest
from support.assembly import DRAM_BYTES, GEOMETRIES, WIDE_GEOMETRIES, Bench, assemble, geometry, raw_binary, share
from support.transfers import whole_words

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.machine import Operand, Update
from gridbeat.npu.sim import ProgramError, Simulator

G = geometry()


def test_repeats_nest_and_updates_carry():
    digits = Update(3, 3, 3, limit=5), Update(4, 4, 1, limit=2, on_carry=True), Update(5, 5, 1, on_carry=True)
    inner = machine.Repeat(count=4), machine.Step(updates=digits, closes=True)
    outer = machine.Step(updates=(Update(6, 6, -(1 << 30)), Update(7, 3, 100), Update(0, 0, 1)), closes=True)
    bench = Bench(G, machine.Repeat(count=3), *inner, outer).run()
    assert bench.registers[:8].tolist() == [0, 0, 0, 36 % 5, 36 // 5 % 2, 36 // 10, 1 << 30, 101]


def test_begin_clears_the_first_registers_and_then_presets_some():
    ones = machine.Step(updates=tuple(Update(number, 0, 1) for number in range(1, 7)))
    presets = machine.Preset(2, 6, 10), machine.Preset(3, 4, 20), machine.Preset(0, 0, 30), machine.Preset(7, 2, -40)
    bench = Bench(G, ones, machine.Begin(cleared=4, presets=presets)).run()
    assert bench.registers[:8].tolist() == [0, 0, 11, 20, 0, 1, 1, -29]


def test_every_run_starts_with_registers_at_zero():
    assert Bench(G, machine.Step(updates=(Update(3, 3, 1),))).run().run().registers[3] == 1


def test_instructions_come_from_dram():
    bench = Bench(G, machine.Step(updates=(Update(3, 0, 1),)))
    bench.dram[128:192] = np.frombuffer(machine.encode([machine.Step(updates=(Update(3, 0, 2),))]), np.int8)
    assert bench.run().registers[3] == 2


def test_a_run_leaves_the_binarys_image_alone():
    save = whole_words(machine.Save, G, 32000, 1)
    bench = Bench(G, save).run()
    assert bench.dram[32000:32016].any()
    assert not bench.simulator.binary.image[32000:32016].any()


def test_an_instruction_must_have_been_fetched():
    binary = raw_binary(G, [*[machine.Wait()] * 5, machine.Wait(halt=True)])
    with pytest.raises(ProgramError, match="instruction 4, in layer 'only', is not in the program memory"):
        Simulator(binary).run({})


def test_a_fetch_replaces_what_was_a_ring_earlier():
    with pytest.raises(ProgramError, match=r"instruction 4, .* is not in the program memory"):
        Bench(G, machine.Fetch(first=G.program_entries + 4), machine.Wait()).run()


def test_a_program_must_halt():
    with pytest.raises(ProgramError, match="does not halt"):
        Simulator(raw_binary(G, [machine.Wait(), machine.Wait()])).run({})


WRAPPING = {"rows": 3, "x_limit": 2, "taps": 3, "width": 9, "height": 9, "span": 20}


@pytest.mark.parametrize(
    ("instruction", "complaint"),
    [
        (machine.Begin(groups=2), "more processors"),
        (machine.Begin(channel_step=17), "more channels"),
        (machine.Share(processors=2), "last begin"),
        (machine.Fill(rotation=2), "longer than the banks"),
        (machine.Step(closes=True), "closes no repeat"),
        (machine.Repeat(count=0), "count of zero"),
        (machine.Fetch(first=3), "odd"),
        (machine.Fetch(first=DRAM_BYTES // 64), "outside DRAM"),
        (machine.Load(width=17), "wider than their words"),
        (machine.Load(runs=2, run_stride=6, grain=2), "finer than its grain"),
        (machine.Load(dram=Operand(-1)), "outside DRAM"),
        (machine.Save(dram=Operand(DRAM_BYTES - 16), width=2), "outside DRAM"),
        (machine.Load(buffer=Operand(G.buffer_words - 1), runs=2), "outside the buffer"),
        (machine.Fill(target=Operand(G.column_entries - 1), length=2), "outside the column memories"),
        (machine.Fill(target=Operand(64), into=machine.Memory.SETTINGS), "settings"),
        (machine.Gather(target=Operand(G.row_entries), x_limit=9), "outside the row memories"),
        (machine.Gather(rows=17), "more rows"),
        (machine.Gather(rows=3, taps=2, span=3, x_limit=9), "span"),
        (machine.Gather(wrap_words=4, wrap_gap=4, **WRAPPING), "miss the row after a wrap"),
        (machine.Gather(wrap_words=4, wrap_gap=4, skip=1, **WRAPPING), "part of a rotation"),
        (machine.Gather(wrap_words=3, wrap_gap=2, skip=2, **WRAPPING), "before a row has all its taps"),
        (machine.Store(target=Operand(-1), channel_high=1), "outside the buffer"),
        (machine.Store(rows=2, row_stride=G.buffer_words, channel_high=1), "outside the buffer"),
        (machine.Store(channel_shift=1, channel_high=17), "outside a slot"),
        (machine.Store(accumulator=Operand(G.accumulator_entries)), "outside the accumulators"),
        (machine.Store(per_channel=machine.PerChannel.ALL, setting=Operand(63), planes=2), "outside the settings"),
        (machine.Fill(into=machine.Memory.BIASES, target=Operand(63), length=5), "outside the settings"),
        (machine.Fill(into=machine.Memory.TABLES, target=Operand(1), length=65), "outside the tables"),
        (machine.Fill(into=7), "no such memory"),
        (machine.Fill(transpose=True, length=17), "more slots than there are columns"),
        (machine.Fill(transpose=True, own_tile=True), "its own tile"),
        (machine.Add(addend=Operand(255), rows=2), "outside the addends"),
        (machine.Multiply(first_byte=4, entry_bytes=4), "byte outside an entry"),
        (machine.Multiply(row=Operand(G.row_entries - 1), last_channels=17), "outside the row memories"),
        (machine.Multiply(rows=2, spacing=G.accumulator_entries), "outside the accumulators"),
        (machine.Multiply(row=Operand(-1)), "outside the row memories"),
        (machine.Multiply(tiles=2, tile_stride=G.column_bytes), "outside the column memories"),
        (machine.Multiply(accumulator=Operand(-1)), "outside the accumulators"),
        (machine.Chain(length=17, kernel_columns=17, strip_width=17), "longer chain"),
        (machine.Chain(length=2), "length"),
        (machine.Chain(source=Operand(-1), width=1, height=1), "outside the column memories"),
        (machine.Pool(kernel_columns=3, shared_columns=2), "shares columns that its windows cannot"),
        (machine.Pool(source=Operand(-1), width=1, height=1), "outside the column memories"),
        (machine.Vector(columns=2, column_stride=G.column_bytes), "outside the column memories"),
        (machine.Vector(activate=True, high=1 << 15), "clamp"),
        (machine.Vector(activate=True, mode=5), "mode"),
        (machine.Softmax(source=Operand(-1), find_maximum=True), "outside the column memories"),
    ],
)
def test_a_fault_names_its_instruction(instruction, complaint):
    with pytest.raises(ProgramError, match=f"instruction 4, .*{complaint}.*: {type(instruction).__name__}"):
        Bench(G, *share(), instruction).run()


def test_reading_outside_the_buffer_is_no_fault():
    far = Operand((1 << 31) - 1)
    save = whole_words(machine.Save, G, 32000, 2, buffer=Operand(-1))
    gather = machine.Gather(source=far, x_limit=1, width=1, height=1)
    bench = Bench(G, *share(), machine.Fill(source=Operand(-1), length=2, step=1), gather, save).run()
    assert bench.columns[0, 1].tolist() == bench.dram[32016:32032].tolist() == bench.buffer[0].tolist()


def drawn(kind, draw):
    """Mostly small fields, so that many instructions get past their first checks, and a few of any size."""
    values = {}
    for field in dataclasses.fields(kind)[1:]:
        bits, signed = field.metadata["bits"], field.metadata["signed"]
        usual = field.default.offset if isinstance(field.default, Operand) else field.default
        value = usual + draw.choice([0, 0, 1, 2, 5])
        if issubclass(kind, machine.Floating) and draw.random() < 0.8:
            value = usual  # they have many more fields that must all be right
        if draw.random() < 0.07 and not field.name.startswith(("kernel_", "runs", "lines", "blocks")):
            value = draw.choice([-1, 1]) * draw.getrandbits(draw.randint(1, bits))
        value = max(min(value, (1 << bits - signed) - 1), -(signed << bits - 1))
        values[field.name] = Operand(value) if isinstance(field.default, Operand) else value
    return kind(**values)


@pytest.mark.parametrize("g", [*GEOMETRIES.values(), *WIDE_GEOMETRIES.values()])
def test_no_instruction_writes_beside_a_memory(g):
    draw, outcomes = random.Random(4), set()
    simulator = Simulator(assemble(g, *share(), machine.Wait()), scramble=5)
    kinds = machine.KINDS[machine.Load.opcode :]
    for kind in kinds * 150:
        try:
            simulator.dram[256:320] = np.frombuffer(machine.encode([drawn(kind, draw)]), np.uint8)
        except FitError:  # A field that follows from the drawn ones can be too large.
            continue
        simulator.dram[:256], simulator.dram[320:384] = simulator.binary.image[:256], simulator.binary.image[320:384]
        try:
            simulator.run({})
            outcomes.add((kind, "ran"))
        except ProgramError:
            outcomes.add((kind, "refused"))
    assert len(outcomes) == sum(1 + (g.wide or not issubclass(kind, machine.Floating)) for kind in kinds)
    for name in "buffer", "rows", "columns", "settings", "accumulators":
        memory = getattr(simulator.state, name)
        memory.fill(0)
        assert not memory.base.any(), name
