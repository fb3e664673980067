"""Hand-written programs that go where the compiler seldom does, on the Verilog and on the simulator."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from support.assembly import DATA_BYTE, DRAM_BYTES, assemble, raw_binary, share
from support.networks import AWKWARD_CHIPS
from support.random_work import NOISE_WORDS, RandomWork
from support.transfers import random_shape, random_transfer, whole_words

from gridbeat.npu import bench, machine
from gridbeat.npu.binary import DramRange, Placed
from gridbeat.npu.compiler.verifier.execution import executions
from gridbeat.npu.machine import Operand, Update, Waits
from gridbeat.npu.machine.geometry import LOOP_DEPTH, geometry_of
from gridbeat.npu.sim import Simulator

pytestmark = pytest.mark.usefixtures("verilator")

ALL = Waits(0, 0, 0, 0)
SLOW_CHIPS = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("one PE", "3x7", "wide port", "tiny buffer", "many processors")
]


@pytest.fixture(params=["tiny", *SLOW_CHIPS])
def g(request):
    return geometry_of(AWKWARD_CHIPS[request.param])


def check(binary):
    """DRAM starts as noise, and all of it after the program is the output."""
    size = DRAM_BYTES - DATA_BYTE
    noise = np.random.default_rng(0).integers(-128, 128, size, dtype=np.int8)
    output = Placed(DATA_BYTE, (1, 1, 1, size))
    ranges = (*binary.ranges, DramRange("noise", DATA_BYTE, size, lambda: noise))
    binary = dataclasses.replace(binary, ranges=ranges, outputs={"dram": output})
    expected = Simulator(binary).run({})
    assert (expected["dram"].ravel() != noise).any()
    for stall_seed in (0, 1):
        circuit = bench.Circuit(binary, stall_seed=stall_seed)
        assert circuit.compare({}, expected) is None
        np.testing.assert_equal(circuit.run({}).outputs, expected)


def transfer(kind, g, word, length, register=0, **fields):
    """`word` counts from the start of the noise."""
    return whole_words(kind, g, Operand(DATA_BYTE + word * g.word_bytes, register), length, **{"waits": ALL, **fields})


def test_transfers_start_anywhere_cross_pages_and_write_only_what_is_left(g):
    rng, page, body = np.random.default_rng(1), 4096 // g.word_bytes, []
    longest = min(g.buffer_words, 600)
    body += [transfer(machine.Load, g, page - 3, longest), transfer(machine.Save, g, 3 * page - 1, longest)]
    shapes = (random_shape(rng, g) for _ in range(60))
    for shape in (shape for shape in shapes if shape["blocks"] * shape["block_words"] < longest - 50):
        buffer = Operand(int(rng.integers(50)))
        for kind in (machine.Load, machine.Load, machine.Save, machine.Save):
            body.append(random_transfer(rng, kind, shape, DATA_BYTE + int(rng.integers(4, 10)) * 4096, buffer=buffer))
    check(assemble(g, *body))


def test_repeats_nest_to_their_limit_and_registers_carry_and_wrap(g):
    counting = Update(3, 3, 3, limit=5), Update(4, 4, 1, limit=7, on_carry=True), Update(0, 0, 9)
    wrapping = Update(6, 6, -(1 << 30) - 1), Update(7, 6, 0, limit=1 << 29), Update(8, 8, 1, on_carry=True)
    saves = [transfer(machine.Save, g, 300 + 100 * number, 1, 5, buffer=Operand(0, number)) for number in (0, 4, 8)]
    body = [
        transfer(machine.Load, g, 0, 200),
        *[machine.Repeat(count=count) for count in (2, 1, 3, 1, 1, 2, 1, 3)[:LOOP_DEPTH]],
    ]
    body += [*saves[1:], machine.Step(updates=(Update(5, 5, g.word_bytes),))]
    body += [
        machine.Step(updates=counting + wrapping, closes=True),
        *[machine.Step(closes=True)] * (LOOP_DEPTH - 1),
        saves[0],
    ]
    check(assemble(g, *body))


def test_begin_clears_and_presets_registers(g):
    """Each register's value is the address of a word that is saved."""
    body = [transfer(machine.Load, g, 0, 200)]
    for count in range(machine.PRESETS_PER_BEGIN + 1):
        presets = tuple(machine.Preset((3 * index + count) % 7, 6 - index, 7 + index) for index in range(count))
        body += [machine.Step(updates=tuple(Update(number, 0, 10 * number) for number in range(1, 7)))]
        body += [machine.Begin(groups=min(g.processors, 2), cleared=5 - count, presets=presets)]
        body += [transfer(machine.Save, g, 300 + 7 * count + n, 1, buffer=Operand(0, n)) for n in range(6, -1, -1)]
    check(assemble(g, *body))


def test_random_fills_products_additions_and_stores(g):
    if g.buffer_words < 2 * NOISE_WORDS:
        pytest.skip("the buffer is too small")
    load = transfer(machine.Load, g, 0, NOISE_WORDS)
    for seed in range(10):
        work = RandomWork(g, seed)
        save = transfer(machine.Save, g, 0, work.written_words, buffer=Operand(NOISE_WORDS))
        check(assemble(g, load, *work.instructions(), save))


@pytest.mark.parametrize("seed", range(10))
def test_random_work_has_the_events_that_the_enables_show(g, seed):
    if g.buffer_words < 2 * NOISE_WORDS:
        pytest.skip("the buffer is too small")
    binary, events = assemble(g, *RandomWork(g, seed).instructions()), Counter()
    for execution in executions(binary):
        if execution.processors:
            left = [(each.rows, each.tiles) for each in execution.processors]
            rows, tiles = np.minimum(left, execution.instruction.limits()).T
            events.update(
                execution.instruction.events(g, machine.Activity(1, len(left), rows.sum(), tiles, rows * tiles))
            )
    # They count one read for each sum that is written, as in a compiled program. This work stores a sum several times.
    del events["accumulator_reads"]
    counted = bench.Circuit(binary).run({}).events
    assert {name: counted[name] for name in events} == events


def test_a_program_longer_than_its_memory_goes_round_the_ring(g):
    chunk = 64
    chunks = g.program_entries // chunk + 3
    program = [machine.Fetch(first=2, count=chunk), machine.Wait(waits=ALL)]
    for number in range(1, chunks):
        program += [machine.Fetch(first=2 + number * chunk, count=chunk)]
        program += [machine.Step(updates=(Update(3, 3, 1),) * ((index + number) % 7)) for index in range(chunk - 2)]
        program += [machine.Wait(waits=ALL)]
    program += [*[machine.Step()] * (chunk - 1), machine.Wait(waits=ALL, halt=True, layers=1)]
    assert bench.Circuit(raw_binary(g, program)).compare({}, {}) is None


def test_a_processor_is_gated_between_tiles_that_follow_closely(g):
    """All accumulators are written first. Then the last processor drops out and comes back, with no wait."""
    last, shape = g.processors - 1, {"planes": 1, "taps": 1, "last_channels": 1, "rows": g.rows}
    gather = {"rows": g.rows, "span": g.rows, "x_limit": 1000, "width": 1000, "height": 1}
    offsets = {"source_0": 1, "target": g.rows * g.slot_words}
    body = [machine.Begin(groups=g.processors, tiles=20 + last, tile_step=1, **offsets), share()[1]]
    body += [transfer(machine.Load, g, 0, 100), machine.Fill(length=16, step=1, waits=ALL), machine.Gather(**gather)]
    body += [machine.Multiply(**shape, tiles=20, waits=ALL), machine.Multiply(**shape, keep=Operand(1), row_zero=5)]
    for index, tiles_done in enumerate((20, 0, 20)):
        body += [
            machine.Step(updates=(Update(machine.TILES_DONE, 0, tiles_done),)),
            machine.Multiply(**shape, keep=Operand(1), column=Operand(index), column_zero=-7),
        ]
    body += [machine.Step(updates=(Update(machine.TILES_DONE, 0, 0),))]
    scale = {"multiplier": 1, "shift": 9, "channel_high": g.cols}
    body += [
        machine.Store(rows=g.rows, row_stride=g.slot_words, waits=ALL, **scale),
        transfer(machine.Save, g, 200, 100),
    ]
    check(assemble(g, *body))


def random_job(g, rng, number):
    """Each processor gathers pixels, multiplies them, and stores the sums in a place of its own, in two rounds."""

    def draw(low, high):
        return int(rng.integers(low, high + 1))

    every = draw(1, g.processors)
    groups, size, slot = draw(1, g.processors // every), draw(0, min(g.rows - 1, 2)), g.slot_words
    place, plane = 3 * slot, 3 * slot * g.processors
    rotation = g.rotation(groups * every).bit_length() - 1
    offsets = [{f"source_{index}": draw(0, 3) for index in range(3)} for _ in range(2)]
    window = {"rows": size + 1, "span": size + 1, "x_limit": 99, "width": draw(2, 6), "height": draw(1, 4)}
    store = {"rows": size + 1, "row_stride": slot, "multiplier": 1, "shift": 6, "channel_high": g.slot_channels}
    earlier = Waits(landmarks=draw(1, 15) | 1 << machine.Engine.DMA)
    return [
        machine.Begin(
            **{"cleared": 1, "presets": (machine.Preset(5, 0, draw(1, 3 * every * (size + 1))),)},
            **{"groups": groups, "every": every, "tiles": draw(1, groups + 1), "tile_step": 1, **offsets[0]},
            **{"target": every * place, "channel_step": g.cols, "plane_stride": plane, "plane_sources": draw(0, 7)},
            waits=Waits(0, *(int(rng.choice([0, 1, machine.NO_WAIT])) for _ in range(3))),
        ),
        machine.Share(
            **{"count": Operand(0, 5), "processors": every, "size": size, "longer": draw(0, every), **offsets[1]},
            **{
                "x": draw(0, 2),
                "y": draw(0, 1),
                "target": size * slot,
                "extra_x": 1,
                "extra_source": 2,
                "extra_target": slot,
            },
            **{"x_limit": draw(0, 1) * 3, "wrap_y": 1, "wrap_words": 1},
        ),
        machine.Repeat(count=2),
        machine.Fill(
            source=Operand(0, 1),
            share=draw(0, 2),
            length=2,
            step=draw(1, 3),
            rotation=rotation,
            waits=earlier._replace(compute=0),
        ),
        machine.Gather(**window, rotation=rotation),
        machine.Multiply(rows=size + 1, waits=Waits(fill=0, store=0)),
        machine.Store(target=Operand(100), rotation=rotation * draw(0, 1), waits=Waits(compute=0), **store),
        machine.Step(updates=(Update(1, 1, every * size + 1),), closes=True),
        machine.Mark(layers=draw(1, 2)),
        transfer(
            machine.Save,
            g,
            300 + number * 100,
            min(100, (g.processors + 1) * plane),
            buffer=Operand(100),
            waits=Waits(store=0),
        ),
    ]


def test_jobs_deal_their_shares_and_overlap_in_short_rotations(g):
    rng = np.random.default_rng(3)
    jobs = [instruction for number in range(8) for instruction in random_job(g, rng, number)]
    check(assemble(g, transfer(machine.Load, g, 0, 200), *jobs))
