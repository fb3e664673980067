"""Every execution of every instruction of a binary, with what is certain to have finished before it starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler.verifier.shares import Dealt, Fields, deal
from gridbeat.npu.machine import Engine
from gridbeat.npu.machine.geometry import REGISTERS

Counts = tuple[int, ...]
"""For each engine, how many of its instructions have finished, whatever the timing."""
NOTHING: Counts = (0,) * len(Engine)
BOOTED: Counts = tuple(int(engine is Engine.DMA) for engine in Engine)


class Processor(NamedTuple):
    """One that is not gated, with the rows and tiles that it has left."""

    number: int
    share: Dealt
    rows: int
    tiles: int


@dataclass(slots=True)
class Execution:
    position: int
    instruction: machine.Instruction
    fields: Fields
    processors: list[Processor]
    turn: int
    """How many its engine was given before it."""
    finished: Counts
    """When this one starts."""

    def precedes(self, later: "Execution") -> bool:
        engine = self.instruction.engine
        return engine is None or engine is later.instruction.engine or later.finished[engine] > self.turn


class _Registers:
    def __init__(self) -> None:
        self._values, self._carry = [0] * REGISTERS, False

    def sum(self, register: int, amount: int = 0) -> int:
        return (self._values[register] + amount + (1 << 31)) % (1 << 32) - (1 << 31)

    def resolved(self, instruction: machine.Instruction) -> Fields:
        values = {name: getattr(instruction, name) for name in instruction.__dataclass_fields__}
        for name, value in values.items():
            if isinstance(value, machine.Operand):
                values[name] = self.sum(value.register, value.offset)
        return SimpleNamespace(**values)

    def begin(self, begin: machine.Begin) -> None:
        self._values[1 : begin.cleared + 1] = [0] * begin.cleared
        for preset in begin.presets:
            self.update(machine.Update(preset.target, preset.source, preset.amount))

    def update(self, update: machine.Update) -> None:
        if self._carry or not update.on_carry:
            value = self.sum(update.source, update.amount)
            if update.limit:
                self._carry = value >= update.limit
                value -= self._carry * update.limit
            self._values[update.target] = value if update.target else 0


class _Order:
    """What the waits so far prove."""

    def __init__(self) -> None:
        self.at_starts: list[list[Counts]] = [[NOTHING] * booted for booted in BOOTED]
        """For each engine, and each instruction that it was given."""
        self._control, self._landmarks = BOOTED, NOTHING

    def dispatch(self, instruction: machine.Instruction) -> Counts:
        """What has finished when it starts."""
        engine, finished = instruction.engine, self._control
        if isinstance(instruction, machine.Begin):
            self._landmarks = self._covered(instruction.waits)
        elif isinstance(instruction, machine.Wait):
            finished = self._control = self._after(instruction.waits, finished)
        elif engine is not None:
            earlier = self.at_starts[engine]
            finished = self._after(instruction.waits, tuple(map(max, finished, earlier[-1])) if earlier else finished)
            earlier.append(finished)
        return finished

    def _covered(self, waits: machine.Waits) -> Counts:
        pairs = zip(self.at_starts, waits.lags, strict=True)
        return tuple(0 if lag == machine.NO_WAIT else len(given) - lag for given, lag in pairs)

    def _after(self, waits: machine.Waits, finished: Counts) -> Counts:
        for engine, count in enumerate(self._covered(waits)):
            if waits.landmarks >> engine & 1:
                count = max(count, self._landmarks[engine])
            if count > 0:
                known = self.at_starts[engine][count - 1]
                finished = tuple(map(max, finished, (*known[:engine], count, *known[engine + 1 :])))
        return finished


def _not_gated(shares: dict[int, Dealt], registers: _Registers) -> list[Processor]:
    rows, tiles = registers.sum(machine.ROWS_DONE), registers.sum(machine.TILES_DONE)
    processors = (
        Processor(number, share, min(share.size, share.rows - rows), share.tiles - tiles)
        for number, share in shares.items()
    )
    return [processor for processor in processors if processor.rows > 0 and processor.tiles > 0]


def executions(binary: Binary) -> Iterator[Execution]:
    """In the order of dispatch. The first is the boot fetch, at position -1."""
    registers, order = _Registers(), _Order()
    shares: dict[int, Dealt] = {}
    repeats: list[tuple[int, int]] = []
    boot = machine.Fetch(count=machine.BOOT_INSTRUCTIONS)
    yield Execution(-1, boot, registers.resolved(boot), [], 0, NOTHING)
    position, begin = 0, machine.Begin()
    while True:
        i = binary.instructions[position]
        if i.engine is None:
            yield Execution(position, i, None, [], 0, order.dispatch(i))
        else:
            shared = i.engine is not Engine.DMA and not isinstance(i, machine.Mark)
            processors, turn = _not_gated(shares, registers) if shared else [], len(order.at_starts[i.engine])
            yield Execution(position, i, registers.resolved(i), processors, turn, order.dispatch(i))
        position += 1
        match i:
            case machine.Wait() if i.halt:
                return
            case machine.Begin():
                begin, shares = i, {}
                registers.begin(i)
            case machine.Share():
                shares = deal(begin, registers.resolved(i), binary.geometry)
            case machine.Repeat():
                repeats.append((position, i.count))
            case machine.Step():
                for update in i.updates:
                    registers.update(update)
                if i.closes:
                    first, rounds = repeats.pop()
                    if rounds > 1:
                        repeats.append((first, rounds - 1))
                        position = first
