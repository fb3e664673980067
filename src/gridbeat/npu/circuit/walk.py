"""A port's way through the buffer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal

from gridbeat.npu import machine
from gridbeat.npu.circuit.formats import is_kind, view
from gridbeat.npu.circuit.loops import Loops, running
from gridbeat.npu.circuit.parts import register, wire
from gridbeat.npu.machine.geometry import Geometry

Level = tuple[Any, Any]
"""A loop's count and stride."""


def fill_levels(m: Module, geometry: Geometry, instruction: Any, jump: Any = 0) -> list[Level]:
    """Word, slot, run and plane. `jump` words are added to a gather's step to the next slot."""
    fill, gather = view(machine.Fill, instruction), view(machine.Gather, instruction)
    gathering = wire(m, is_kind(instruction.word, machine.Gather), "gathering")
    pairs = [
        ((gather.span, geometry.slot_words + jump), (fill.length, fill.step)),
        ((gather.kernel_rows, gather.kernel_row_stride), (fill.runs, fill.run_stride)),
        ((gather.planes, gather.plane_stride), (1, 0)),
    ]
    levels = [(Mux(gathering, one[0], other[0]), Mux(gathering, one[1], other[1])) for one, other in pairs]
    return [(geometry.slot_words, 1), *levels]


def store_levels(geometry: Geometry, instruction: Any) -> list[Level]:
    """Word, inner index, row, group and plane."""
    store = view(machine.Store, instruction)
    inner, rows = (store.inner, store.inner_stride), (store.rows, store.row_stride)
    return [(geometry.slot_words, 1), inner, rows, (store.groups, 0), (store.planes, store.plane_stride)]


def emit_levels(geometry: Geometry, instruction: Any) -> list[Level]:
    """Word, slot, tile, row and block."""
    emit = view(machine.Emit, instruction)
    slots = Mux(emit.digits, emit.digits, geometry.float_slots), geometry.slot_words
    steps = (emit.tiles, emit.tile_stride), (emit.rows, emit.row_stride), (emit.blocks, emit.block_stride)
    return [(geometry.slot_words, 1), slots, *steps]


class Walk:
    """Visits the words of nested loops from `first` on. It takes a `step` when the word at `address` is in `bank`, or
    a whole number of rotations from it. `rotation` is that of the instruction that starts next.

    It takes a `start` only if `on`. That comes late in its cycle, so registers load whenever it could: with `ready`.
    """

    def __init__(
        self, m: Module, levels: list[Level], *, start: Any, on: Any, rotation: Any, first: Any, bank: Any
    ) -> None:
        self.active, self.step, self.ready = Signal(name="active"), Signal(name="step"), Signal(name="ready")
        self.loops = Loops(m, "walk", [count for count, _ in levels], clear=self.ready, step=self.step)
        offset = self.loops.cursor("offset", len(first), [stride for _, stride in levels])
        self.address = wire(m, register(m, first, "first", when=self.ready) + offset, "address", len(first))
        in_rotation = Cat((rotation == 0) | (rotation > bit) for bit in range(len(bank)))
        compared = register(m, in_rotation, "compared", when=self.ready)
        m.d.comb += self.step.eq(self.active & ~((self.address ^ bank) & compared).any())
        self.ending = wire(m, self.step & self.loops.last, "ending")
        m.d.comb += self.ready.eq(on & (~self.active | self.ending))
        running(m, self.active, start=start & on, stop=self.ending)
