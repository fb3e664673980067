"""The compute engine with one vector unit and its accumulators, against the simulator, the durations and the events."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from amaranth import Module, Mux
from amaranth.hdl import Fragment, MemoryInstance
from amaranth.lib.wiring import connect
from support.assembly import Bench, geometry, share
from support.stepping import simulate

from gridbeat.activation import Mode
from gridbeat.activation.circuit import InputStage
from gridbeat.npu import machine
from gridbeat.npu.circuit.accumulators import Accumulators
from gridbeat.npu.circuit.collector import Collector
from gridbeat.npu.circuit.compute import ComputeEngine
from gridbeat.npu.circuit.formats import operand_names
from gridbeat.npu.circuit.parts import drive
from gridbeat.npu.circuit.shares import COMPUTE_SHARE
from gridbeat.npu.circuit.steps import StepGate
from gridbeat.npu.circuit.vector import VectorUnit
from gridbeat.npu.machine import Operand
from gridbeat.npu.machine.instructions.pool import MOST_SHARED_TAPS

GEOMETRIES = {
    "one column": geometry(rows=1, cols=1, port_bytes=1),
    "lanes that do not divide the columns": geometry(rows=2, cols=5, port_bytes=16, lanes=2),
    "a lane for each column": geometry(rows=2, cols=3, port_bytes=2, lanes=3),
}
on_each_geometry = pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)
ALL_PASSES = dict.fromkeys(["find_maximum", "exponentiate", "add_up", "divide"], True)
ENTRIES = 128
"""Of the accumulators, that these programs use."""
WHOLE = {"rows": 100, "tiles": 15}


@dataclass
class Seen:
    sums: np.ndarray
    starts: list = field(default_factory=list)
    finishes: list = field(default_factory=list)
    events: Counter = field(default_factory=Counter)
    reported: Counter = field(default_factory=Counter)


class Rig:
    """Joins the blocks as a processor does. The test bench is the queue and the columns' memories."""

    def __init__(self, g):
        self.g, m = g, Module()
        m.submodules.engine = self.engine = engine = ComputeEngine(g)
        m.submodules.gate = self.gate = gate = StepGate(g, COMPUTE_SHARE)
        m.submodules.vector = self.vector = vector = VectorUnit(g)
        drive(m, gate, step=engine.steps.step, request=engine.steps.request)
        step, request = gate.own_step, gate.own_request
        drive(m, vector, settings=engine.steps.settings, step=step)
        m.d.sync += vector.inside.eq(~step.outside & Mux(step.windowed, step.y.as_unsigned() < engine.steps.height, 1))
        m.submodules.collector = collector = Collector(g)
        drive(m, collector, request=request, merge=engine.steps.merge)
        self.banks = []
        for col in range(g.cols):
            unit = Accumulators(g)
            connect(m, vector.results[col], collector.results[col])
            connect(m, collector.accumulators[col], unit.compute)
            m.submodules[f"accumulators{col}"] = fragment = Fragment.get(unit, None)
            self.banks.append(next(part for part, _, _ in fragment.subfragments if isinstance(part, MemoryInstance)))
        self.module = m

    def run(self, program, columns, sums, left):
        seen, engine = Seen(sums[:ENTRIES].copy()), self.engine

        async def bench(context):
            context.set(self.gate.share, {"on": 1, **left})
            for entry, col in np.ndindex(seen.sums.shape):
                context.set(self.banks[col]._data[entry], int(seen.sums[entry, col]))
            for cycle in range(sum(sum(instruction.duration(self.g)) for instruction in program) + 2):
                head = program[min(len(seen.starts), len(program) - 1)]
                context.set(engine.issue.head.word, dispatched(head)["word"])
                starting = len(seen.starts) < len(program) and context.get(engine.progress.free)
                context.set(engine.issue.start, starting)
                seen.finishes += [cycle + 1] * context.get(engine.progress.finishing)
                step = context.get(self.gate.own_step)
                self.count(context, step, seen.events)
                await context.tick()
                if starting:
                    seen.starts.append(cycle)
                    context.set(engine.issue.current, dispatched(head))
                for col, value in enumerate(self.vector.values):
                    works = step.valid and not step.idle >> col & 1
                    context.set(value, int(columns[step.address, col]) - step.zero if works else 77)
            for entry, col in np.ndindex(seen.sums.shape):
                seen.sums[entry, col] = context.get(self.banks[col]._data[entry])

        simulate(self.module, bench)
        return seen

    def count(self, context, step, events):
        events["column_read_bytes"] += step.valid * (self.g.cols - step.idle.bit_count())
        events["activation_linear"] += sum(context.get(lane.valid) for lane in self.vector.lanes)
        events["accumulator_reads"] += sum(context.get(bank._read_ports[0]._en) for bank in self.banks)
        events["accumulator_writes"] += sum(context.get(bank._write_ports[0]._en) != 0 for bank in self.banks)


def dispatched(instruction):
    operands = [getattr(instruction, name).offset for name in operand_names(type(instruction))]
    word = int.from_bytes(machine.encode([instruction]), "little")
    return {"word": word, "operands": dict(enumerate(operands))}


def run_both(g, program, left=WHOLE):
    bench = Bench(g, *share(**left), *program)
    seen = Rig(g).run(program, bench.columns[0], bench.sums[0], left)
    return seen, bench.run().sums[0, :ENTRIES]


def check(g, program, left=WHOLE):
    seen, expected = run_both(g, program, left)
    np.testing.assert_array_equal(seen.sums, expected)
    starts, finishes, free = [], [], 0
    for previous, instruction in zip([None, *program], program, strict=False):
        starts.append(free if not finishes or instruction.follows_closely(type(previous)) else finishes[-1])
        busy, latency = instruction.duration(g)
        free = starts[-1] + busy
        finishes.append(free + latency)
    assert (seen.starts, seen.finishes) == (starts, finishes)

    for instruction in program:
        rows, tiles = map(min, instruction.limits(), (left["rows"], left["tiles"]))
        seen.reported.update(instruction.events(g, machine.Activity(1, 1, rows, [tiles], [rows * tiles])))
    for name in ("column_read_bytes", "activation_linear", "accumulator_writes"):
        assert seen.events[name] == seen.reported[name], name
    return seen


def random_term(rng, g):
    def below(limit):
        return int(rng.integers(limit))

    shape = {"groups": 1 + below(2), "rows": 1 + below(3), "columns": 1 + below(2)}
    places = {
        "source": Operand(below(9)),
        "row_stride": below(9),
        "column_stride": below(4),
        "accumulator": Operand(below(3)),
    }
    scale = {"multiplier": below(1 << 32) - (1 << 31), "shift": 42 + below(6), "zero_point": below(256) - 128}
    clamp = {"offset": below(999) - 500, "low": -below(32768), "high": below(32768)}
    function = {"activate": below(5) < 2, "mode": below(Mode.SOFTMAX), "alpha": below(1 << 18) - (1 << 17)}
    joining = {"keep": Operand(below(4)), "merge": below(4), "channels": below(g.cols + 2)}
    return machine.Vector(**shape, **places, **scale, **clamp, **function, **joining)


def pool(g, **fields):
    window = {"kernel_rows": 3, "kernel_columns": 3, "x": Operand(-1), "y": Operand(-1), "width": 3, "height": 2}
    pitch = 4 * g.tiles_per_slot
    places = {"source": Operand(9), "row_stride": pitch, "kernel_row_stride": pitch, "zero_point": -3}
    return machine.Pool(**{**window, **places, **fields})


def softmax(g, **fields):
    rows = fields.get("rows", 1)
    return machine.Softmax(**{"plane_stride": rows * g.tiles_per_slot, "multiplier": 1500000001, "shift": 46, **fields})


@on_each_geometry
@pytest.mark.parametrize("left", [WHOLE, {"rows": 2, "tiles": 1}], ids=["all rows", "part of them"])
def test_terms_follow_closely_each_with_its_own_settings(g, left):
    rng = np.random.default_rng(g.cols)
    terms = [random_term(rng, g) for _ in range(20)]
    # The last merges can hide earlier terms, so each few go to their own entries.
    for index, term in enumerate(terms):
        term.accumulator = Operand(term.accumulator.offset + index // 3 * 16)
    seen = check(g, terms, left)
    assert seen.starts[1] < seen.finishes[0]


@on_each_geometry
def test_pools_follow_closely_and_skip_rows_and_tiles_past_the_share(g):
    single = {"kernel_rows": 1, "kernel_columns": 1, "x": Operand(0), "y": Operand(0), "keep": Operand(1)}
    program = [
        pool(g, groups=2, rows=3, columns=2),
        pool(g, **single),
        pool(g, **single, maximum=True, zero_point=-128),
    ]
    program += [pool(g, rows=2, columns=2, maximum=True, accumulator=Operand(20), height=0), pool(g, keep=Operand(1))]
    seen = check(g, program, {"rows": 2, "tiles": 1})
    assert seen.starts[1] < seen.finishes[0]


@on_each_geometry
@pytest.mark.parametrize("maximum", [False, True])
def test_overlapping_windows_read_their_shared_columns_once(g, maximum):
    program = []
    for number, (down, across, stride) in enumerate([(3, 3, 2), (1, 2, 1), (2, 4, 2), (2, 5, 3), (1, 3, 2)]):
        window = {"kernel_rows": down, "kernel_columns": across, "stride_x": stride, "shared_columns": across - stride}
        places = {"accumulator": Operand(24 * number), "keep": Operand(number % 2), "width": 4 * stride - 1}
        program.append(pool(g, groups=2, rows=3, columns=4, maximum=maximum, height=3, **window, **places))
    seen = check(g, program, {"rows": 2, "tiles": 2})
    assert seen.starts[1] - seen.starts[0] == 2 * 3 * (9 + 3 * 6)


@pytest.mark.parametrize("zero_point", [-128, 127])
def test_the_most_shared_taps_do_not_overflow(zero_point):
    g, window = GEOMETRIES["one column"], {"kernel_rows": MOST_SHARED_TAPS, "kernel_columns": 2, "shared_columns": 1}
    tall = machine.Pool(**window, columns=2, width=3, height=MOST_SHARED_TAPS, zero_point=zero_point)
    columns, sums = np.full((g.column_bytes, 1), ~zero_point), np.zeros((ENTRIES, 1), int)
    expected = 2 * MOST_SHARED_TAPS * (~zero_point - zero_point)
    assert Rig(g).run([tall], columns, sums, WHOLE).sums[:2, 0].tolist() == [expected, expected]


@pytest.mark.parametrize("keep", [0, 1])
def test_a_window_takes_one_write_of_its_accumulator_and_a_read_only_to_keep(keep):
    g = GEOMETRIES["one column"]
    events = check(g, [pool(g, keep=Operand(keep))]).events
    assert (events["column_read_bytes"], events["accumulator_reads"], events["accumulator_writes"]) == (9, keep, 1)


def test_the_reported_reads_are_the_circuits_and_those_of_one_store_of_each_result():
    g = GEOMETRIES["lanes that do not divide the columns"]
    narrow, joined = {"rows": 3, "activate": True, "channels": 3}, {"keep": Operand(1)}
    program = [machine.Vector(**narrow), machine.Vector(rows=3, **joined), machine.Vector(**narrow, **joined)]
    program += [softmax(g, rows=2, channels=7, accumulator=Operand(3), **ALL_PASSES)]
    seen, results = check(g, [*program, pool(g, columns=2, accumulator=Operand(7))]), 9
    assert seen.reported["accumulator_reads"] == seen.events["accumulator_reads"] + results * g.cols


@on_each_geometry
def test_softmax_of_short_and_long_pixels(g):
    program = [
        softmax(g, rows=machine.SOFTMAX_ROWS, channels=min(g.cols, 2), **ALL_PASSES),
        softmax(g, rows=3, channels=4 * g.cols - 1, accumulator=Operand(40), **ALL_PASSES),
        softmax(g, channels=g.cols + 1, accumulator=Operand(60), shift=40, **ALL_PASSES),
        softmax(g, rows=2, channels=3, accumulator=Operand(70), exponentiate=True, multiplier=-(1 << 30)),
    ]
    check(g, program)


@pytest.mark.parametrize(("multiplier", "shift"), [(1 << 30, 51), (1 << 30, 52), ((1 << 30) - 1, 51), (1 << 10, 31)])
def test_softmax_rounds_ties_as_its_definition_does(multiplier, shift):
    g = GEOMETRIES["a lane for each column"]
    check(g, [softmax(g, rows=4, channels=6, multiplier=multiplier, shift=shift, find_maximum=True, exponentiate=True)])


@on_each_geometry
def test_softmax_keeps_the_maxima_and_sums_of_its_own_pixels_from_part_to_part(g):
    def part(number, keep=1, **passes):
        places = {"source": Operand(20 * number), "accumulator": Operand(10 * number), "keep": Operand(keep)}
        return softmax(g, rows=4, channels=g.cols + number, **places, **passes)

    program = [softmax(g, rows=4, channels=3, accumulator=Operand(50), source=Operand(99), **ALL_PASSES)]
    program += [part(0, keep=0, find_maximum=True), part(1, find_maximum=True)]
    program += [part(number, exponentiate=True, add_up=True) for number in (0, 1)]
    check(g, [*program, part(0, divide=True), part(1, exponentiate=True, divide=True)], {"rows": 3, "tiles": 1})


def test_a_pixel_of_two_channels_takes_a_cycle_a_pass():
    g = GEOMETRIES["lanes that do not divide the columns"]
    one, all_rows = (check(g, [softmax(g, rows=rows, channels=2, **ALL_PASSES)]).finishes[0] for rows in (1, 32))
    assert all_rows - one == 31 * 3


def test_softmax_takes_the_maximum_off_in_the_activation_units_own_subtractor(monkeypatch):
    """Had x - maximum been formed anywhere else, a unit whose subtractor takes nothing from x would do as well."""
    g = GEOMETRIES["a lane for each column"]
    program = [softmax(g, rows=4, channels=5, **ALL_PASSES)]
    check(g, program)

    def without_subtractor(stage, pipe):
        return {"u": pipe.clock(u=Mux(pipe.select("from_maximum"), -stage.i.x, stage.i.x))[0]}

    monkeypatch.setattr(InputStage, "work", without_subtractor)
    seen, expected = run_both(g, program)
    assert (seen.sums != expected).any()
