"""An emit's way through the buffer."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.buffer import write_layout, writing_signature
from gridbeat.npu.circuit.floating.unit import VALUE, VALUE_STAGE
from gridbeat.npu.circuit.formats import view
from gridbeat.npu.circuit.parts import delayed, drive, history, index_bits, pack, register, select, wire
from gridbeat.npu.circuit.requantisers import INSTRUCTION
from gridbeat.npu.circuit.shares import store_share
from gridbeat.npu.circuit.walk import Walk, emit_levels
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.emit import EMIT_TAIL

assert VALUE_STAGE + 1 == EMIT_TAIL
MOST_DIGITS = 2


class Emitter(wiring.Component):
    """The emit at the `head` of the queue has its `start` with its `share`, and is `current` from the next cycle.

    It walks `EMIT_TAIL` cycles ahead of its writes to the `buffer`. It asks for a `step` at the first of the step's
    words, is `moving_on` at the last, and takes the units' `values` `VALUE_STAGE` cycles after each word.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"start": In(1), "head": In(INSTRUCTION), "current": In(INSTRUCTION), "share": In(store_share(g))},
                **{"step": Out(1), "moving_on": Out(1), "values": In(VALUE).array(g.cols)},
                "buffer": Out(writing_signature(g)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, share, rotation = self._geometry, self.share, view(machine.Emit, self.head).rotation
        bank = wire(m, self.buffer.bank + EMIT_TAIL, "bank_ahead", len(self.buffer.bank))
        levels = emit_levels(g, self.current)
        walk = Walk(m, levels, start=self.start, on=share.on, rotation=rotation, first=share.target, bank=bank)
        word, slot = walk.loops.numbers[:2]
        drive(m, self, step=walk.step & (word == 1) & (slot == 1), moving_on=walk.step & walk.loops.ends[1])

        layout = StructLayout({"word": index_bits(g.slot_words), "slot": index_bits(FLOAT_BYTES)})
        place = delayed(m, pack(layout, word=word - 1, slot=slot - 1), VALUE_STAGE, "place")
        data, enables = self._slot(m, place.slot)
        writing = history(m, walk.step, EMIT_TAIL, "writing")
        write = pack(
            write_layout(g),
            valid=writing[-1],
            address=delayed(m, walk.address, EMIT_TAIL, "address"),
            enables=register(m, select(place.word, _cut(enables, g.word_bytes)), "enables", when=writing[-2]),
            data=register(m, select(place.word, _cut(data, g.word_bytes * 8)), "data", when=writing[-2]),
        )
        drive(m, self.buffer, write=write)
        return m

    def _slot(self, m: Module, number: Any) -> tuple[Any, Any]:
        """The bytes of a step's slot of this `number`, and which of them are written."""
        g, size = self._geometry, self._geometry.slot_words * self._geometry.word_bytes
        coded = register(m, view(machine.Emit, self.current).digits.any(), "coded")
        digits = [Cat(value.word_select(digit, ELEMENT.bits) for value in self.values) for digit in range(MOST_DIGITS)]
        floats = _cut(Cat(*self.values), g.slot_channels * 8)
        enables = Mux(coded, (1 << g.cols) - 1, (1 << len(floats[0]) // 8) - 1)
        data = Mux(coded, select(number, digits), select(number, floats))
        return wire(m, data, "slot", size * 8), wire(m, enables, "slot_enables", size)


def _cut(value: Any, width: int) -> list[Any]:
    return [value[start : start + width] for start in range(0, len(value), width)]
