"""All of a processor's float units, with the control that they share."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from gridbeat.npu import machine
from gridbeat.npu.circuit.accumulators import access, access_layout
from gridbeat.npu.circuit.buffer import writing_signature
from gridbeat.npu.circuit.delivery import delivery_signature
from gridbeat.npu.circuit.floating.bits import FLOAT
from gridbeat.npu.circuit.floating.emitter import Emitter
from gridbeat.npu.circuit.floating.reducer import Reducer
from gridbeat.npu.circuit.floating.steps import FloatLoops, settings_of
from gridbeat.npu.circuit.floating.unit import (
    ENTRY_BITS,
    READ_STAGES,
    SUM_STAGE,
    UNIT,
    VALUE,
    WHOLE_STAGE,
    WRITE,
    FloatUnit,
)
from gridbeat.npu.circuit.formats import accumulator_bits, is_kind, view
from gridbeat.npu.circuit.loops import tally
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import delayed, drive, history, instance, pack, register, wire
from gridbeat.npu.circuit.queues import issue_signature
from gridbeat.npu.circuit.shares import store_share
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.machine import Origin
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.map import MAP_TAIL

KINDS = machine.Map, machine.Reduce, machine.Emit


class FloatUnits(wiring.Component):
    """Runs the maps, reduces and emits of `issue`, each of which starts with its `share`.

    A `read` of the accumulators takes their `sums` in the next cycle. The fill port's `delivery` brings float tiles.
    With a `unit_module`, the units are instances of the Verilog module of that name.
    """

    def __init__(self, geometry: Geometry, unit_module: str | None = None) -> None:
        self._geometry = g = geometry
        self._unit_module = unit_module
        super().__init__(
            {
                **{"issue": In(issue_signature(machine.Engine.STORE)), "share": In(store_share(g))},
                **{"delivery": In(delivery_signature(g)), "read": Out(access_layout(g))},
                **{"sums": In(VALUE).array(g.cols), "buffer": Out(writing_signature(g))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, issue = self._geometry, self.issue
        units = [self._unit(m, f"unit{col}") for col in range(g.cols)]
        m.submodules.reducer = reducer = Reducer(g)
        m.submodules.emitter = emitter = Emitter(g)
        coming = {kind: is_kind(issue.head.word, kind) for kind in KINDS}
        maps, reduces, emits = (register(m, coming[k], f"runs_{k.__name__.lower()}", when=issue.start) for k in KINDS)
        start = wire(m, issue.start & self.share.on & Cat(*coming.values()).any(), "start")
        loops = FloatLoops(m, issue.current, start, ~emits | emitter.moving_on)
        step = wire(m, Mux(emits, emitter.step, loops.active), "step")

        connect(m, emitter.buffer, flipped(self.buffer))
        drive(m, emitter, start=issue.start & coming[machine.Emit], head=issue.head, current=issue.current)
        drive(m, emitter, share=self.share)
        drive(m, reducer, start=start, current=issue.current, step=step & reduces, last=loops.ends[0])
        writing = history(m, step & maps, MAP_TAIL, "mapped")[-1] | history(m, reducer.total.valid, 1, "reduced")[-1]
        # A reduce has its target in the same place.
        target = view(machine.Map, issue.current).target + tally(m, "written", ENTRY_BITS, clear=start, step=writing)
        write = wire(m, pack(WRITE, valid=writing, entry=target), "write")
        settings = register(m, settings_of(issue.current), "settings", when=loops.active)
        entries = self._read(m, loops, step)
        for col, (unit, counts) in enumerate(zip(units, self._counting(m, loops), strict=True)):
            drive(m, unit, settings=settings, step=step, entries=entries, sum=self.sums[col], counts=counts)
            drive(m, unit, total=reducer.total, write=write)
            m.d.comb += [reducer.values[col].eq(unit.value), emitter.values[col].eq(unit.value)]
        self._fill(m, units)
        _count_events([unit.enables for unit in units])
        return m

    def _unit(self, m: Module, name: str) -> Any:
        if self._unit_module:
            return instance(m, name, self._unit_module, UNIT)
        m.submodules[name] = unit = FloatUnit()
        return unit

    def _read(self, m: Module, loops: FloatLoops, step: Any) -> Any:
        """Reads the accumulators, and returns the units' `entries`."""
        g = self._geometry
        a = wire(m, loops.entry("a", max(accumulator_bits(g), ENTRY_BITS)), "a_entry")
        reading = history(m, step & (loops.fields.a_from == Origin.SUMS), SUM_STAGE - 1, "reading")[-1]
        drive(m, self, read=access(g, reading, delayed(m, a, SUM_STAGE - 1, "sum_entry")))
        entries = {"a": a[:ENTRY_BITS], "b": loops.entry("b", ENTRY_BITS), "c": loops.entry("c", ENTRY_BITS)}
        return Cat(delayed(m, entries[name], stage, name) for name, stage in zip(entries, READ_STAGES, strict=True))

    def _counting(self, m: Module, loops: FloatLoops) -> list[Any]:
        """For each column, whether it counts, at `WHOLE_STAGE`."""
        channels = loops.fields.channels
        whole = delayed(m, ~loops.ends[0] | (channels == 0), WHOLE_STAGE - 1, "whole_tile")
        return [register(m, whole | (channels > col), f"counts{col}") for col in range(self._geometry.cols)]

    def _fill(self, m: Module, units: list[Any]) -> None:
        """A float tile's earlier slots wait in registers for its last."""
        *earlier, last = self.delivery.inbox
        slots = [register(m, self.delivery.slot, f"slot{part}", when=flag) for part, flag in enumerate(earlier)]
        tile, fill = Cat(*slots, self.delivery.slot), pack(WRITE, valid=last, entry=self.delivery.entry)
        for col, unit in enumerate(units):
            drive(m, unit, fill=fill, filled=tile.word_select(col, FLOAT.size))


def _count_events(enables: list[Any]) -> None:
    count("float_terms", (unit.term for unit in enables))
    count("float_functions", (unit.function for unit in enables))
    count("float_read_bytes", (flag for unit in enables for flag in unit.reads), FLOAT_BYTES)
    count("float_write_bytes", (flag for unit in enables for flag in unit.writes), FLOAT_BYTES)
