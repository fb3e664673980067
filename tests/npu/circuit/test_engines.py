"""The queues and the engines' clocks, against the timing model's numbers."""

import pytest
from support.assembly import geometry
from support.stepping import step_through

from gridbeat.npu import machine
from gridbeat.npu.circuit.compute import ComputeEngine
from gridbeat.npu.circuit.formats import COUNTER_BITS
from gridbeat.npu.circuit.queues import Station
from gridbeat.npu.circuit.timers import FillTimer, StoreTimer
from gridbeat.npu.machine import latency

G = geometry(processors=3, rows=3, cols=7, port_bytes=4, dram_bytes=8, wide=True)
ENGINES = {machine.Engine.FILL: FillTimer, machine.Engine.COMPUTE: ComputeEngine, machine.Engine.STORE: StoreTimer}


def word_of(instruction):
    return int.from_bytes(machine.encode([instruction]), "little")


def cycles_with(flags):
    return [cycle for cycle, flag in enumerate(flags) if flag]


def test_instructions_start_in_order_one_a_cycle_and_a_start_makes_room():
    station, depth = Station(machine.Engine.FILL), machine.QUEUE_DEPTH[machine.Engine.FILL]
    cycles = [[(station.queue.push, 1), (station.queue.instruction, {"word": 10 + index})] for index in range(depth)]
    cycles += [[(station.queue.push, 0)], [], [(station.progress.free, 1)]] + [[]] * (depth + 1)
    seen = step_through(
        station, cycles, start=station.issue.start, room=station.queue.room, word=station.issue.current.word
    )
    first = depth + 2
    assert cycles_with(seen["start"]) == list(range(first, first + depth))
    assert seen["word"][first + 1 : first + 1 + depth] == list(range(10, 10 + depth))
    assert cycles_with(not room for room in seen["room"]) == list(range(depth, first + latency.ROOM))


def test_an_instruction_starts_no_sooner_than_the_queue_lets_it():
    station = Station(machine.Engine.STORE)
    cycles = [[(station.queue.push, 1), (station.progress.free, 1)], [(station.queue.push, 0)]] + [[]] * 4
    assert cycles_with(step_through(station, cycles, start=station.issue.start)["start"]) == [latency.QUEUE]


def test_a_wait_holds_across_the_wrap_of_a_count():
    station, engine, top = Station(machine.Engine.STORE), machine.Engine.COMPUTE, 1 << COUNTER_BITS
    counts = [(top - 4 + cycle) % top for cycle in range(8)]
    cycles = [[(station.queue.all_finished[engine], count), (station.queue.push, 0)] for count in counts]
    cycles[0] += [(station.queue.push, 1), (station.progress.free, 1), (station.queue.needed[engine], 1)]
    assert cycles_with(step_through(station, cycles, start=station.issue.start)["start"]) == [counts.index(1)]


@pytest.mark.parametrize(
    "instruction",
    [
        machine.Fill(),
        machine.Fill(runs=3, run_stride=-5, length=2, step=7, rotation=1),
        machine.Mark(),
        machine.Fill(runs=3, run_stride=-5, length=2, step=7),
        machine.Gather(planes=2, plane_stride=40, kernel_rows=2, kernel_row_stride=11, span=3),
        machine.Store(planes=2, plane_stride=16, groups=2, rows=2, row_stride=2, inner=2, inner_stride=9),
        machine.Fill(transpose=True, length=2, step=3),
        machine.Add(tiles=2, rows=3),
        machine.Map(blocks=2, rows=3, tiles=2),
        machine.Reduce(rows=2, tiles=3),
        machine.Emit(blocks=2, block_stride=-9, rows=2, row_stride=40, tiles=2, tile_stride=8),
        machine.Emit(digits=2, tiles=3, tile_stride=5, rotation=1),
        machine.Multiply(tiles=2, taps=16, last_channels=4, packed=True),
        machine.Multiply(tiles=3),
        machine.Multiply(planes=2, taps=2, last_channels=3, tiles=2),
        machine.Chain(groups=2, length=3, strips=2, strip_rows=3, strip_width=2),
        machine.Pool(groups=2, rows=2, columns=3, kernel_rows=2, kernel_columns=1),
        machine.Vector(),
        machine.Vector(rows=2, columns=2, activate=True),
        machine.Softmax(rows=2, channels=9, find_maximum=True, divide=True),
    ],
    ids=lambda instruction: type(instruction).__name__,
)
def test_an_engine_takes_the_time_that_the_timing_model_says(instruction):
    engine = ENGINES[instruction.engine](G)
    busy, after = instruction.duration(G)
    word = word_of(instruction)
    cycles = [
        [(engine.issue.head.word, word), (engine.issue.start, 1)],
        [(engine.issue.current.word, word), (engine.issue.start, 0)],
    ]
    seen = step_through(
        engine, cycles + [[]] * (busy + after), free=engine.progress.free, finishing=engine.progress.finishing
    )
    overlaps = instruction.follows_closely(type(instruction))
    assert seen["free"].index(1, 1) == (busy if overlaps else busy + after)
    assert cycles_with(seen["finishing"]) == [busy + after - 1]
