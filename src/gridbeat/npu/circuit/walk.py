"""A port's way through the buffer, and the timer that stands for all processors' ports."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring

from gridbeat.npu import machine
from gridbeat.npu.circuit.adding import AddLoops
from gridbeat.npu.circuit.formats import bank_bits, is_kind, view
from gridbeat.npu.circuit.loops import Loops, running, up_or_down
from gridbeat.npu.circuit.parts import drive, history, register, wire
from gridbeat.npu.circuit.queues import engine_ports
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.add import ADD_TAIL
from gridbeat.npu.machine.instructions.fill import FILL
from gridbeat.npu.machine.instructions.store import STORE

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


class PortTimer(wiring.Component):
    """Times the fill or the store engine: it walks as a processor would that had just missed its first bank."""

    def __init__(self, geometry: Geometry, engine: machine.Engine) -> None:
        self._geometry, self._engine = geometry, engine
        super().__init__(engine_ports(engine))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, storing = self._geometry, self._engine is machine.Engine.STORE
        levels = store_levels(g, self.current) if storing else fill_levels(m, g, self.current)
        bank, busy, ending = Signal(bank_bits(g), reset_less=True), Signal(), Signal()
        m.d.sync += bank.eq(Mux(~busy | ending, 1, bank + 1))
        running(m, busy, start=self.start, stop=ending)
        walks = is_kind(self.head.word, machine.Store) if storing else Const(1)
        rotation = view(machine.Store if storing else machine.Fill, self.head).rotation
        walk = Walk(m, levels, start=self.start & walks, on=1, rotation=rotation, first=Const(0, len(bank)), bank=bank)
        if storing:
            adds, marks = (is_kind(self.head.word, kind) for kind in (machine.Add, machine.Mark))
            added = _later(m, AddLoops(m, self.current, self.start & adds).ending, ADD_TAIL)
            marked = history(m, self.start & marks, 1, "marked")[-1]
            m.d.comb += ending.eq(walk.ending | added | marked)
            finishing = history(m, walk.ending, STORE - 1, "ended")[-1] | added | marked
            unfinished = Signal(range(STORE + 2))
            m.d.sync += unfinished.eq(up_or_down(unfinished, self.start, finishing))
            drive(m, self, free=Mux(marks, unfinished == 0, ~busy | ending), finishing=finishing)
        else:
            transposes = is_kind(self.current.word, machine.Fill) & view(machine.Fill, self.current).transpose
            m.d.comb += ending.eq(walk.ending & ~transposes | _later(m, walk.ending & transposes, g.cols))
            drive(m, self, free=~busy | ending, finishing=history(m, ending, FILL - 1, "ended")[-1])
        return m


def _later(m: Module, pulse: Any, cycles: int) -> Any:
    left = Signal(range(cycles + 1))
    m.d.sync += left.eq(Mux(pulse, cycles, left - left.any()))
    return left == 1
