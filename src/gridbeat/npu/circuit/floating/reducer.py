"""The tree over a processor's columns, and its totals."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit.floating.arithmetic import Converter
from gridbeat.npu.circuit.floating.bits import FLOAT, ordered
from gridbeat.npu.circuit.floating.pipeline import Pipeline
from gridbeat.npu.circuit.floating.unit import TOTAL, VALUE, VALUE_STAGE
from gridbeat.npu.circuit.formats import view
from gridbeat.npu.circuit.loops import tally
from gridbeat.npu.circuit.parts import delayed, drive, history, index_bits, ram, register, wire
from gridbeat.npu.circuit.requantisers import INSTRUCTION
from gridbeat.npu.graph import floats
from gridbeat.npu.machine.geometry import TOTAL_ENTRIES, Geometry
from gridbeat.npu.machine.instructions.reduce import reduce_tail


class Reducer(wiring.Component):
    """Follows the `current` reduce from its `start`. A `step` may be the `last` of its row.

    The units' `values` come `VALUE_STAGE` cycles after it, and a row's `total` a cycle before `reduce_tail`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        steps = {"start": In(1), "current": In(INSTRUCTION), "step": In(1), "last": In(1)}
        super().__init__({**steps, "values": In(VALUE).array(geometry.cols), "total": Out(TOTAL)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reduce, root = view(machine.Reduce, self.current), VALUE_STAGE + ceil_log2(self._geometry.cols)
        assert root + Converter.latency + 2 == reduce_tail(self._geometry)
        summing = register(m, reduce.reduction == floats.Reduction.SUM, "summing")

        def joined(a: Any, b: Any) -> Any:
            return Mux(summing, a + b, Mux(a > b, a, b))

        pipe, level = Pipeline(m, history(m, self.step, VALUE_STAGE, "steps")[-1]), list(self.values)
        while len(level) > 1:
            pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
            nodes = (joined(*pair) if len(pair) == 2 else pair[0] for pair in pairs)
            level = pipe.clock(**{f"node{index}": node for index, node in enumerate(nodes)})

        first = register(m, self.start | self.last, "first", when=self.start | self.step)
        begins, ends = (
            history(m, self.step & first, root, "begins"),
            history(m, self.step & self.last, root + 1, "ends"),
        )
        keeps = register(m, reduce.keep > 0, "keeps")
        reader, writer = ram(m, "totals", signed(floats.TOTAL.bits), TOTAL_ENTRIES)
        total = Signal(signed(floats.TOTAL.bits), reset_less=True)
        earlier = wire(m, Mux(begins[root], reader.data, total), "earlier")
        m.d.sync += total.eq(Mux(pipe.valid, Mux(begins[root] & ~keeps, level[0], joined(earlier, level[0])), total))
        for name, port, step in ("read", reader, begins[root - 1]), ("written", writer, ends[-1]):
            drive(m, port, addr=reduce.total + tally(m, name, index_bits(TOTAL_ENTRIES), clear=self.start, step=step))
        drive(m, reader, en=begins[root - 1] & keeps)
        drive(m, writer, en=ends[-1], data=total)

        m.submodules.converter = converter = Converter(floats.TOTAL.bits)
        drive(m, converter, valid=ends[-1], whole=total)
        maximum = delayed(m, ordered(total[: FLOAT.size]), Converter.latency, "maximum")
        drive(m, self.total, valid=converter.done, value=Mux(summing, converter.result, maximum))
        return m
