"""The hazard checker must find each kind of hazard, and pass races on data that nothing uses."""

from dataclasses import replace

import pytest
from support.assembly import assemble, geometry, raw_binary, second_member, share
from support.transfers import whole_words

from gridbeat.npu import machine
from gridbeat.npu.binary import Placed
from gridbeat.npu.compiler.verifier.hazards import find_hazards, is_quick_to_check
from gridbeat.npu.machine import Operand, Origin, Waits

G = geometry(processors=2, wide=True)
OUTPUT = 2000

LOAD = whole_words(machine.Load, G, 1500 * G.word_bytes, 1)
FILL = machine.Fill(waits=Waits(dma=0))
VECTOR = machine.Vector(waits=Waits(fill=0))
STORE = machine.Store(target=Operand(1), channel_high=16, multiplier=1, waits=Waits(compute=0))
SAVE = whole_words(machine.Save, G, OUTPUT * G.word_bytes, 1, buffer=Operand(1), waits=Waits(store=0))
GATHER = machine.Gather(x_limit=1, width=1, height=1, waits=Waits(dma=0))
MULTIPLY = machine.Multiply(waits=Waits(fill=0))
SETTINGS = machine.Fill(length=9, into=machine.Memory.SETTINGS, waits=Waits(dma=0))
TABLE = machine.Fill(into=machine.Memory.TABLES, length=64, waits=Waits(dma=0))
ADDENDS = machine.Fill(into=machine.Memory.ADDENDS, waits=Waits(dma=0))
ADD = machine.Add(waits=Waits(compute=0))
INBOX = machine.Fill(into=machine.Memory.INBOX, length=G.float_slots, step=1, waits=Waits(dma=0))
MAP = machine.Map(c_from=Origin.INBOX, waits=Waits(fill=0))
REDUCE = machine.Reduce(a_from=Origin.SUMS, waits=Waits(compute=0))
EMIT = machine.Emit(b_from=Origin.SCRATCH, target=Operand(1), digits=1)


def hasty(instruction, **fields):
    return replace(instruction, waits=Waits(), **fields)


def hazards(*body, channels=16):
    binary = assemble(G, *share(rows=1), *body)
    found = find_hazards(replace(binary, outputs={"y": Placed(OUTPUT * G.word_bytes, (1, 1, 1, channels))}))
    return {finding.rpartition(": ")[0] for finding in found}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ([LOAD, hasty(FILL), VECTOR, STORE, SAVE], "buffer: read after write"),
        ([LOAD, FILL, VECTOR, STORE, hasty(SAVE)], "buffer: read after write"),
        ([LOAD, FILL, LOAD, VECTOR, STORE, SAVE], "buffer: write after read"),
        ([LOAD, FILL, hasty(LOAD, buffer=Operand(1)), VECTOR, STORE, SAVE], "buffer: write after write"),
        ([LOAD, FILL, hasty(VECTOR), STORE, SAVE], "column memory: read after write"),
        ([LOAD, FILL, VECTOR, FILL, STORE, SAVE], "column memory: write after read"),
        ([LOAD, FILL, GATHER, replace(MULTIPLY, waits=Waits(fill=1)), STORE, SAVE], "row memory: read after write"),
        ([LOAD, FILL, GATHER, MULTIPLY, GATHER, STORE, SAVE], "row memory: write after read"),
        (
            [LOAD, FILL, VECTOR, SETTINGS, replace(STORE, per_channel=machine.PerChannel.ALL), SAVE],
            "settings: read after write",
        ),
        (
            [LOAD, SETTINGS, FILL, VECTOR, replace(STORE, per_channel=machine.PerChannel.ALL), SETTINGS, SAVE],
            "settings: write after read",
        ),
        ([LOAD, FILL, VECTOR, TABLE, replace(STORE, looks_up=True), SAVE], "tables: read after write"),
        ([LOAD, FILL, VECTOR, ADDENDS, ADD, STORE, SAVE], "addends: read after write"),
        ([LOAD, ADDENDS, FILL, VECTOR, ADD, ADDENDS, STORE, SAVE], "addends: write after read"),
        ([LOAD, ADDENDS, FILL, VECTOR, hasty(ADD), STORE, SAVE], "accumulators: read after write"),
        ([LOAD, FILL, VECTOR, hasty(STORE), SAVE], "accumulators: read after write"),
        ([LOAD, FILL, VECTOR, STORE, VECTOR, SAVE], "accumulators: write after read"),
        ([LOAD, FILL, VECTOR, STORE, hasty(VECTOR, accumulator=Operand(1)), SAVE], "accumulators: a bank is shared"),
        ([LOAD, replace(FILL, source=Operand(-1)), VECTOR, STORE, SAVE], "buffer: data from outside it is used"),
        ([*second_member(1), LOAD, FILL, VECTOR, STORE, SAVE], "buffer: two processors write one byte"),
        (
            [LOAD, FILL, replace(VECTOR, rows=2), replace(STORE, accumulator=Operand(1)), SAVE],
            "accumulators: a result past the share's rows or tiles is used",
        ),
        ([LOAD, hasty(INBOX), MAP, EMIT, SAVE], "buffer: read after write"),
        ([LOAD, INBOX, hasty(MAP), EMIT, SAVE], "inbox: read after write"),
        ([LOAD, INBOX, MAP, INBOX, EMIT, SAVE], "inbox: write after read"),
        ([LOAD, INBOX, MAP, replace(EMIT, digits=0), hasty(SAVE)], "buffer: read after write"),
        (
            [LOAD, FILL, VECTOR, hasty(REDUCE), machine.Reduce(keep=Operand(1)), EMIT, SAVE],
            "accumulators: read after write",
        ),
        (
            [LOAD, FILL, VECTOR, REDUCE, hasty(VECTOR, accumulator=Operand(1)), EMIT, SAVE],
            "accumulators: a bank is shared",
        ),
        ([*second_member(1), EMIT, SAVE], "buffer: two processors write one byte"),
        ([replace(SAVE, dram=Operand(0))], "DRAM: program is overwritten"),
        ([machine.Fetch(first=G.program_entries + 4), machine.Wait()], "program memory: missing, or overwritten early"),
    ],
)
def test_each_kind_of_hazard_is_found(body, expected):
    assert expected in hazards(*body)


def test_waits_order_instructions_through_other_engines():
    assert not hazards(LOAD, FILL, VECTOR, replace(LOAD, waits=Waits(compute=0)), STORE, SAVE)


def test_floats_that_reach_no_output_may_race():
    """A word holds four columns' floats, and the third word of the tile comes late."""
    late = hasty(LOAD, buffer=Operand(2))
    body = LOAD, late, replace(INBOX, waits=Waits(dma=1))
    assert not hazards(*body, MAP, replace(EMIT, waits=Waits(dma=0)), SAVE, channels=8)
    assert not hazards(*body, replace(MAP, channels=8), replace(EMIT, waits=Waits(dma=0)), SAVE)
    assert hazards(*body, MAP, replace(EMIT, waits=Waits(dma=0)), SAVE, channels=9) == {"buffer: read after write"}


@pytest.mark.parametrize(("entry", "races"), [(16, True), (17, False)])
def test_32_packed_weights_are_17_bytes(entry, races):
    first = [LOAD, replace(FILL, length=17), replace(GATHER, planes=2), replace(FILL, target=Operand(entry))]
    multiply = machine.Multiply(planes=2, last_channels=16, packed=True, waits=Waits(fill=1))
    assert bool(hazards(*first, multiply, STORE, SAVE)) == races


def test_a_wait_instruction_holds_up_every_engine():
    assert not hazards(LOAD, machine.Wait(waits=Waits(dma=0)), hasty(FILL), VECTOR, STORE, SAVE)


def test_a_landmark_covers_what_came_before_its_begin_but_for_the_lag():
    def after(landmarks, *early, late=(), mask=1 << machine.Engine.DMA):
        begin = machine.Begin(tiles=1, waits=landmarks), machine.Share(count=Operand(1), size=1)
        return hazards(*early, *begin, *late, replace(FILL, waits=Waits(landmarks=mask)), VECTOR, STORE, SAVE)

    other, race = replace(LOAD, buffer=Operand(9)), {"buffer: read after write"}
    assert not after(Waits(dma=0), LOAD)
    assert not after(Waits(dma=1), LOAD, other, late=[other])
    assert after(Waits(dma=1), other, LOAD) == after(Waits(dma=0), late=[LOAD]) == race
    assert after(Waits(), LOAD) == after(Waits(dma=0), LOAD, mask=0b1110) == race


def test_another_bank_is_free_during_a_store():
    assert not hazards(LOAD, FILL, VECTOR, STORE, hasty(VECTOR, accumulator=Operand(G.accumulator_entries // 4)), SAVE)


def test_a_race_counts_only_in_channels_that_reach_an_output():
    upper_half = hasty(STORE, target=Operand(0), channel_low=8, accumulator=Operand(G.accumulator_entries - 1))
    body = LOAD, FILL, upper_half, VECTOR, STORE, SAVE
    assert not hazards(*body, channels=8)
    assert hazards(*body, channels=9) == {"buffer: write after read"}


def test_a_fetch_must_be_waited_for_and_so_must_the_last_instructions():
    found = find_hazards(raw_binary(G, [machine.Fetch(first=4), *[machine.Wait()] * 3, machine.Wait(halt=True)]))
    assert found == [
        "program memory: read after write: Fetch 0 (only) then Wait 4 (only)",
        "the program halts early: Fetch 0 (only) then Wait 4 (only)",
    ]


def test_only_small_programs_count_as_quick_to_check():
    def looping(count):
        return assemble(G, machine.Repeat(count=count), machine.Step(closes=True))

    assert is_quick_to_check(looping(1000))
    assert not is_quick_to_check(looping(1 << 31))
    assert not is_quick_to_check(replace(looping(1), dram_bytes=1 << 30))
