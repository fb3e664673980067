"""What the circuit's stages share: the link between two of them, the decoder, and registers that count cycles."""

from collections.abc import Iterable
from typing import Any, ClassVar

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import Out

from gridbeat.activation.modes import SELECTS, Mode, Selects
from gridbeat.activation.widths import Widths

SELECT_SIGNALS = StructLayout(dict.fromkeys(Selects._fields, 1))


def link(**shapes: Any) -> wiring.Signature:
    """Values on their way to a stage, with their mode's `selects`. They count only in a cycle with `valid`."""
    return wiring.Signature(
        {name: Out(shape) for name, shape in {"valid": 1, "selects": SELECT_SIGNALS, **shapes}.items()}
    )


def decode(mode: Value, modes: Iterable[Mode] = Mode) -> Value:
    """The select signals of `mode`, which is one of `modes`."""
    built = tuple(modes)
    return Cat(mode.matches(*(one for one in built if getattr(SELECTS[one], name))) for name in Selects._fields)


class Stage(wiring.Component):
    """Takes the link `i` in any cycle, and gives the link `o` exactly `latency` cycles later.

    A build with fewer `modes` loses the logic that they do not need. After elaboration, `registers` has those that
    hold the stage's own work.
    """

    name: ClassVar[str]
    i: Any
    o: Any

    def __init__(self, widths: Widths, modes: Iterable[Mode] = Mode) -> None:
        self.widths, self.modes = widths, tuple(modes)
        self.latency = widths.stage_latencies[self.name]
        self.registers: list[Signal] = []
        super().__init__(self.ports())

    def ports(self) -> dict[str, Any]:
        raise NotImplementedError

    def work(self, pipe: "Pipe") -> dict[str, Value]:
        """The values of `o`."""
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipe(m, self.i.valid, self.i.selects, self.modes)
        values = self.work(pipe)
        assert pipe.cycle == self.latency
        values["valid"], values["selects"] = pipe.controls(pipe.cycle)
        m.d.comb += [getattr(self.o, name).eq(value) for name, value in values.items()]
        self.registers = pipe.registers
        return m


class Pipe:
    """Counts the cycles since the operands came, and keeps the select signals in step with the data.

    A data register loads only when a value that needs it passes, so an idle stage does not toggle.
    """

    def __init__(self, m: Module, valid: Value, selects: Any, modes: tuple[Mode, ...], cycle: int = 0) -> None:
        self.cycle = cycle
        self.registers: list[Signal] = []
        self._m, self._modes = m, modes
        self._controls = [(valid, selects)]

    def controls(self, cycle: int) -> tuple[Any, Any]:
        """`valid` and the select signals, of the operands that came `cycle` cycles ago."""
        while len(self._controls) <= cycle:
            age, (earlier_valid, earlier_selects) = len(self._controls), self._controls[-1]
            valid, selects = Signal(name=f"valid_{age}"), Signal(SELECT_SIGNALS, name=f"selects_{age}", reset_less=True)
            self._m.d.sync += [valid.eq(earlier_valid), selects.eq(earlier_selects)]
            self._controls.append((valid, selects))
        return self._controls[cycle]

    def select(self, name: str, cycle: int | None = None) -> Value:
        values = {getattr(SELECTS[mode], name) for mode in self._modes}
        return Const(*values, 1) if len(values) == 1 else self.controls(self.cycle if cycle is None else cycle)[1][name]

    def wire(self, value: Value, name: str, shape: Any = None) -> Signal:
        """Names a value, so that the logic behind it is built once however often it is read."""
        signal = Signal(value.shape() if shape is None else shape, name=name)
        self._m.d.comb += signal.eq(value)
        return signal

    def clock(self, when: str | None = None, **values: Value) -> list[Value]:
        """Ends a cycle: returns the values' registers, which load if the select `when` is set."""
        registers = [self._register(value, name, self.cycle, when) for name, value in values.items()]
        self.cycle += 1
        self.registers += registers
        return [*registers]

    def carried(self, value: Value, name: str, when: str) -> Value:
        """Brings a value that came with the operands to this cycle."""
        for cycle in range(self.cycle):
            value = self._register(value, name, cycle, when)
        return value

    def _register(self, value: Value, name: str, cycle: int, when: str | None) -> Signal:
        register = Signal(value.shape(), name=f"{name}_{cycle + 1}", reset_less=True)
        with self._m.If(self.controls(cycle)[0] & (self.select(when, cycle) if when else 1)):
            self._m.d.sync += register.eq(value)
        return register
