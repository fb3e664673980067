"""What a softmax keeps for each of its pixels: a maximum and a sum."""

from collections.abc import Callable
from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.parts import drive, first_of, ram, register, wire
from gridbeat.npu.machine.instructions.softmax import SOFTMAX_ROWS

VISIT = StructLayout({"first": 1, "pixel": range(SOFTMAX_ROWS)})
"""A pass visits a pixel in adjacent cycles, and marks the first of them."""


def larger(left: Any, right: Any) -> Any:
    return Mux(left > right, left, right)


def tree(m: Module, join: Callable[[Any, Any], Any], values: list[Any], name: str, levels_a_cycle: int = 0) -> Any:
    """Joins `values` in pairs. With `levels_a_cycle`, a register follows each so many levels, and the last."""
    level = 0
    while len(values) > 1:
        level += 1
        pairs = [values[start : start + 2] for start in range(0, len(values), 2)]
        ends_cycle = levels_a_cycle and (level % levels_a_cycle == 0 or len(pairs) == 1)
        values = [
            (register if ends_cycle else wire)(m, join(*pair) if len(pair) == 2 else pair[0], f"{name}_{level}_{index}")
            for index, pair in enumerate(pairs)
        ]
    return values[0]


class PixelValues(wiring.Component):
    """A value for each pixel. `clear` makes all of them `initial`, for the visits of later cycles.

    A cycle after a `visit`, `value` is that pixel's; with `joins` in that cycle, `operand` is joined to it.
    """

    def __init__(self, shape: Any, initial: int, join: Callable[[Any, Any], Any]) -> None:
        self._initial, self._join = initial, join
        inputs = {"clear": In(1), "visit": In(VISIT), "joins": In(1), "operand": In(shape)}
        super().__init__({**inputs, "value": Out(shape)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, visit = self.value.shape(), self.visit
        reader, writer = ram(m, "values", shape, SOFTMAX_ROWS)
        written, latest = Signal(SOFTMAX_ROWS), Signal(shape, reset_less=True)
        drive(m, reader, en=visit.first, addr=visit.pixel)
        arrived = register(m, visit.first, "arrived")
        pixel = register(m, visit.pixel, "visited", when=visit.first)
        was_written = register(m, written.bit_select(visit.pixel, 1), "was_written", when=visit.first)
        drive(m, self, value=first_of([(~arrived, latest), (was_written, reader.data)], self._initial))

        joined = wire(m, self._join(self.value, self.operand), "joined", shape)
        drive(m, writer, en=self.joins, addr=pixel, data=joined)
        m.d.sync += [
            latest.eq(Mux(self.joins, joined, self.value)),
            written.eq(Mux(self.clear, 0, written | Mux(self.joins, 1 << pixel, 0))),
        ]
        return m
