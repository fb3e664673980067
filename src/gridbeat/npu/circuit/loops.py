"""Nested counters, which every engine uses to step through an instruction."""

from collections.abc import Sequence
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value

from gridbeat.npu.circuit.parts import wire


class Loops:
    """Counts through `counts`, innermost first, in each cycle with `step`. `clear` goes back to the first round.

    `numbers[k]` is level k's round, from 1. `ends[k]` is set in the last round of level k and of all inside it.
    """

    def __init__(self, m: Module, name: str, counts: Sequence[Any], *, clear: Any, step: Any) -> None:
        self._m, self._name, self._clear, self._step = m, name, clear, step
        self.numbers: list[Any] = []
        self.ends: list[Any] = []
        self._moves: dict[int, Any] = {}
        inner_ends: Any = Const(1)
        for level, count in enumerate(counts):
            number: Any = Const(1)
            if not (isinstance(count, int) and count == 1):
                number = Signal(Value.cast(count).shape(), name=f"{name}_number{level}", reset_less=True)
                self._moves[level] = moves = wire(m, step & inner_ends, f"{name}_moves{level}")
                last = wire(m, number == count, f"{name}_last{level}")
                m.d.sync += number.eq(Mux(clear | moves & last, 1, Mux(moves, number + 1, number)))
                inner_ends = wire(m, inner_ends & last, f"{name}_ends{level}")
            self.numbers.append(number)
            self.ends.append(inner_ends)

    @property
    def last(self) -> Any:
        return self.ends[-1]

    def cursor(self, name: str, shape: Any, strides: Sequence[Any], clear: Any = None) -> Signal:
        """The sum over the levels of the rounds gone by times the level's stride, kept with one adder.

        It means nothing after the last round, until `clear`, which is the loops' own unless another is given.
        """
        clear = self._clear if clear is None else clear
        levels = list(self._moves)
        starts = [Signal(shape, name=f"{self._name}_{name}{level}", reset_less=True) for level in levels]
        start: Any = starts[-1]
        stride = strides[levels[-1]]
        for level, inner in zip(levels[-2::-1], starts[-2::-1], strict=True):
            start, stride = Mux(self.ends[level], start, inner), Mux(self.ends[level], stride, strides[level])
        following = wire(self._m, start + stride, f"{self._name}_next_{name}", shape)
        for level, signal in zip(levels, starts, strict=True):
            self._m.d.sync += signal.eq(Mux(clear, 0, Mux(self._moves[level], following, signal)))
        return starts[0]


def running(m: Module, flag: Signal, *, start: Any, stop: Any) -> None:
    """Keeps `flag` up from the cycle after `start` to the one with `stop`. The two may coincide."""
    m.d.sync += flag.eq(start | flag & ~stop)


def tally(m: Module, name: str, shape: Any, *, clear: Any, step: Any, first: Any = 0, stride: Any = 1) -> Signal:
    signal = Signal(shape, name=name, reset_less=True)
    m.d.sync += signal.eq(Mux(clear, first, Mux(step, signal + stride, signal)))
    return signal


def up_or_down(count: Signal, up: Any, down: Any) -> Any:
    """`count + up - down`, with the two flags, which come late, kept out of the carry chain."""
    return Mux(up == down, count, Mux(up, count + 1, count - 1))
