"""The float units and packed weights, against their definitions written out step by step."""

import itertools

import numpy as np
import pytest
from support.assembly import WIDE_GEOMETRIES, Bench, geometry, second_member, share
from support.random_floats import random_floats, random_terms

from gridbeat.npu import machine
from gridbeat.npu.graph import floats
from gridbeat.npu.graph.floats import Function, Join, Reduction
from gridbeat.npu.machine import Memory, Operand, Origin
from gridbeat.npu.sim import ProgramError

ENTRIES, TARGET = 40, 100
SEEDS = range(12)


@pytest.fixture(params=WIDE_GEOMETRIES)
def g(request):
    return WIDE_GEOMETRIES[request.param]


def drawn(kind, rng, g, **fields):
    terms = random_terms(rng, g, ENTRIES)
    return kind(**{**terms, **{name: Operand(terms[name]) for name in "abc"}, **fields})


def bench_of(g, rng, *body):
    bench = Bench(g, *body)
    for memory in bench.scratch, bench.inbox:
        memory[:, :ENTRIES] = random_floats(rng, memory[:, :ENTRIES].size).reshape(g.processors, ENTRIES, g.cols)
    bench.sums[:, :ENTRIES] >>= rng.integers(32, size=bench.sums[:, :ENTRIES].shape, dtype=np.int32)
    return bench


def steps_of(i, bench, processor=0):
    """Each step's (block, row, tile), and the terms of the columns that count."""
    memories = {Origin.SCRATCH: bench.scratch, Origin.INBOX: bench.inbox, Origin.SUMS: bench.sums}
    for place in itertools.product(range(i.blocks), range(i.rows), range(i.tiles)):
        values = []
        for name in "abc":
            origin, first = getattr(i, f"{name}_from"), getattr(i, name).offset
            entry = first + np.dot(place, [getattr(i, f"{name}_{level}") for level in ("block", "row", "tile")])
            constant = np.full(bench.sums.shape[-1], first, np.int32).view(np.float32)
            values.append(memories[origin][processor, entry].astype(np.float32) if origin else constant)
        terms = floats.join(Join(i.join), floats.multiply(*values[:2]), values[2])
        yield place, terms[: i.channels] if i.channels and place[2] == i.tiles - 1 else terms


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found.view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize("function", Function, ids=lambda function: function.name)
def test_map(g, function):
    for rng in map(np.random.default_rng, SEEDS):
        i = drawn(machine.Map, rng, g, function=function, target=Operand(TARGET))
        bench = bench_of(g, rng, *share(1, 1), i)
        expected = bench.scratch.copy()
        for entry, (_, terms) in enumerate(steps_of(i, bench), TARGET):
            expected[0, entry] = np.pad(floats.apply(function, terms), (0, g.cols - len(terms)))
        assert_same_bits(bench.run().scratch, expected)


@pytest.mark.parametrize("keep", [-1, 0, 1])
@pytest.mark.parametrize("reduction", Reduction, ids=lambda reduction: reduction.name)
def test_reduce(g, reduction, keep):
    for rng in map(np.random.default_rng, SEEDS[:4]):
        fields = {"reduction": reduction, "target": Operand(TARGET), "total": 58}
        first = drawn(machine.Reduce, rng, g, **fields)
        second = drawn(machine.Reduce, rng, g, **fields, blocks=first.blocks, rows=first.rows, keep=Operand(keep))
        bench = bench_of(g, rng, *share(1, 1), first, second)
        steps = [*steps_of(first, bench)] * (keep > 0) + [*steps_of(second, bench)]
        expected = bench.scratch.copy()
        for entry, row in enumerate(np.ndindex(first.blocks, first.rows), TARGET):
            terms = np.concatenate([terms for place, terms in steps if place[:2] == row])
            expected[0, entry] = floats.reduce(reduction, terms)
        assert_same_bits(bench.run().scratch, expected)


@pytest.mark.parametrize("digits", [0, 1, 2])
def test_emit(g, digits):
    processor, strides = min(g.processors - 1, 1), {"block_stride": -150, "row_stride": 13, "tile_stride": 40}
    for rng in map(np.random.default_rng, SEEDS):
        i = drawn(machine.Emit, rng, g, digits=digits, target=Operand(200), **strides)
        bench = bench_of(g, rng, *(second_member(1, target=400) if processor else share(1, 1)), i)
        expected = bench.buffer.copy()
        for number in range(processor + 1):
            for place, terms in steps_of(i, bench, number):
                terms = np.pad(terms, (0, g.cols - len(terms)))
                slots = np.split(terms.view(np.int8), g.float_slots)
                if digits:
                    slots = floats.split(floats.whole(terms, floats.highest_code(digits)), digits)
                for index, slot in enumerate(slots):
                    word = 200 + 400 * number + np.dot(place, list(strides.values())) + index * g.slot_words
                    expected[word:].reshape(-1)[: len(slot)] = slot
        np.testing.assert_array_equal(bench.run().buffer, expected)


def test_a_fill_gives_each_column_its_float_tidied(g):
    runs = {"runs": 3, "run_stride": -50, "length": 2 * g.float_slots, "step": 7}
    bench = Bench(g, *share(), machine.Fill(into=Memory.INBOX, source=Operand(300), target=Operand(506), **runs))
    untidy = np.array([np.inf, -np.nan, -1e-38], np.float32).view(np.int8).reshape(3, 4)
    for run, value in enumerate(untidy):
        bench.slot(300 - 50 * run)[:4] = value
    expected = bench.inbox.copy()
    for run, tile in np.ndindex(3, 2):
        slots = [bench.slot(300 - 50 * run + 7 * (tile * g.float_slots + part)) for part in range(g.float_slots)]
        expected[0, 506 + 2 * run + tile] = floats.tidy(np.concatenate(slots).view(np.float32)[: g.cols])
    assert_same_bits(bench.run().inbox, expected)


@pytest.mark.parametrize("keep", [0, 1])
def test_packed_weights_are_nibbles_times_their_groups_scale(g, keep):
    shape = {"last_channels": 96, "rows": g.rows, "tiles": 2, "tile_stride": 60, "row_zero": -7}
    bench = Bench(g, *share(), machine.Multiply(**shape, column=Operand(5), keep=Operand(keep), packed=True))
    expected, rows = bench.sums.copy(), bench.rows[0].reshape(g.rows, -1)[:, :96].astype(int) + 7
    for tile in range(2):
        groups = bench.columns[0, 5 + 60 * tile :][:51].reshape(3, 17, g.cols).astype(int)
        nibbles = np.stack([(groups[:, 1:] + 8) % 16 - 8, groups[:, 1:] // 16], 2).reshape(3, 32, g.cols)
        sums = expected[0, tile * g.rows :][: g.rows]
        sums[...] = keep * sums + rows @ (nibbles * (groups[:, :1] % 32)).reshape(96, g.cols)
    np.testing.assert_array_equal(bench.run().sums, expected)


def test_a_map_may_write_over_what_it_reads():
    double = {"a_from": Origin.SCRATCH, "a_tile": 1, "b": Operand(floats.bits_of(2)), "tiles": 5}
    bench = Bench(geometry(wide=True), *share(), machine.Map(**double))
    expected = 2 * bench.scratch[0, :5]
    assert_same_bits(bench.run().scratch[0, :5], expected)


@pytest.mark.parametrize(
    ("instruction", "complaint"),
    [
        (machine.Map(a=Operand(1)), "not a tidy float"),
        (machine.Map(b_from=Origin.SUMS), "reads outside"),
        (machine.Map(c_from=Origin.INBOX, c=Operand(511), c_row=1, rows=2), "reads outside"),
        (machine.Map(target=Operand(511), tiles=2), "writes outside the scratch"),
        (machine.Map(b_from=Origin.SCRATCH, tiles=2), "an earlier step"),
        (machine.Reduce(c_from=Origin.SCRATCH, blocks=2), "an earlier step"),
        (machine.Reduce(total=63, rows=2), "or the totals"),
        (machine.Emit(target=Operand(-1)), "outside the buffer"),
        (machine.Emit(digits=3), "too many digits"),
        (machine.Fill(into=Memory.INBOX, length=3), "whole float tiles"),
        (machine.Multiply(last_channels=33, packed=True), "whole groups"),
    ],
)
def test_a_fault_is_named(instruction, complaint):
    with pytest.raises(ProgramError, match=complaint):
        Bench(geometry(wide=True), *share(), instruction).run()


@pytest.mark.parametrize(
    "instruction",
    [machine.Map(), machine.Fill(into=Memory.INBOX, length=4), machine.Multiply(last_channels=32, packed=True)],
)
def test_a_chip_that_is_not_wide_refuses(instruction):
    with pytest.raises(ProgramError, match=r"npu\.wide"):
        Bench(geometry(), *share(), instruction).run()
