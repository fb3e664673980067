"""Writes loop nests. It gives each distinct expression a register, and the steps that keep those up to date."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.compiler.expression import CONSTANTS, TENSORS, WORKSPACE, ZERO, Expression, Value, Variable
from gridbeat.npu.machine.geometry import LOOP_DEPTH, REGISTERS

MAX_LAG = machine.NO_WAIT - 1


@dataclass(eq=False)
class Axis:
    """A loop index that takes `count` values. Each round also moves `cursor` on by `pace`."""

    count: int
    cursor: Variable | None = None
    pace: int = 0

    def __post_init__(self) -> None:
        self.variable = Variable(highest=self.count - 1)

    def __mul__(self, factor: int) -> Expression:
        return self.variable * factor if self.count > 1 else ZERO


class Ring:
    """`slots` buffers of `size` that are used in turn, so that one engine fills the next while another reads."""

    def __init__(self, slots: int, size: int) -> None:
        self.slots = slots
        self.variable = Variable(limit=slots, highest=slots - 1)
        self.start = self.variable * size

    def lag(self, readers: int = 1) -> int:
        """How far the engine that reads may be behind, if it takes `readers` instructions over each slot."""
        return min((self.slots - 1) * readers, MAX_LAG)


class Rounds(NamedTuple):
    """An open loop: the values of its axis that the body sees."""

    axis: Axis
    first: int
    rounds: int


class _Advance(NamedTuple):
    variable: Variable
    amount: int


class _Close:
    pass


class Emitter:
    def __init__(self) -> None:
        self.rows_done: Expression = ZERO
        self.tiles_done: Expression = ZERO
        self.scopes: list[tuple[machine.Instruction, tuple[Rounds, ...]]] = []
        """Each instruction of an engine, with the loops around it."""
        self._items: list[machine.Instruction | _Advance | _Close | machine.Update] = []
        self._open: tuple[Rounds, ...] = ()
        self._registers: dict[frozenset[tuple[Variable, int]], int] = {frozenset(): 0}
        self._contents: dict[int, dict[Variable, int]] = {machine.ROWS_DONE: {}, machine.TILES_DONE: {}}

    def count_done(self, rows: Expression, tiles: Expression) -> None:
        """What the processors' shares are measured against."""
        self.rows_done, self.tiles_done = rows, tiles
        self._contents[machine.ROWS_DONE], self._contents[machine.TILES_DONE] = rows.factors, tiles.factors

    def operand(self, value: Value) -> machine.Operand:
        if isinstance(value, int):
            return machine.Operand(value)
        key = frozenset(value.factors.items())
        if key not in self._registers:
            self._registers[key] = self.spare_register()
            self._contents[self._registers[key]] = value.factors
        return machine.Operand(value.constant, self._registers[key])

    def spare_register(self) -> int:
        register = len(self._contents) + 1
        assert register < REGISTERS
        self._contents[register] = {}
        return register

    def emit(self, instruction: machine.Instruction) -> None:
        self._items.append(instruction)
        self.scopes.append((instruction, self._open))

    def latch(self, register: int, value: Value) -> None:
        """Keeps what `value` is now."""
        offset, source = self.operand(value)
        self._items.append(machine.Update(register, source, offset))

    def advance(self, variable: Variable, amount: int = 1) -> None:
        self._items.append(_Advance(variable, amount))

    @contextmanager
    def loop(self, axis: Axis) -> Iterator[None]:
        with self._rounds(axis, 0, axis.count):
            yield
        self._move(axis, -axis.count)

    def chunks(self, axis: Axis, total: int, size: int, split_last: bool = False) -> Iterator[tuple[int, bool]]:
        """Loops over `total` in pieces of `size`. Yields (size, is last) once for the repeat and once for the rest."""
        rest = total - (axis.count - 1) * size
        repeated = axis.count - (rest != size or split_last)
        if repeated:
            with self._rounds(axis, 0, repeated):
                yield size, False
        if repeated < axis.count:
            with self._rounds(axis, repeated, 1):
                yield rest, True
        self._move(axis, -axis.count)

    @contextmanager
    def _rounds(self, axis: Axis, first: int, count: int) -> Iterator[None]:
        outer = self._open
        self._open = (*outer, Rounds(axis, first, count))
        if count > 1:
            assert sum(rounds.rounds > 1 for rounds in self._open) <= LOOP_DEPTH
            self._items.append(machine.Repeat(count=count))
        yield
        self._move(axis, 1)
        if count > 1:
            self._items.append(_Close())
        self._open = outer

    def _move(self, axis: Axis, rounds: int) -> None:
        if axis.count > 1:
            self.advance(axis.variable, rounds)
            if axis.cursor:
                self.advance(axis.cursor, rounds * axis.pace)

    def finish(self) -> list[machine.Instruction]:
        """The instructions, with a step wherever variables have moved."""
        masters = self._masters()
        code: list[machine.Instruction] = []
        moved: dict[Variable, int] = {}
        updates: list[machine.Update] = []
        for item in self._items:
            if isinstance(item, _Advance):
                moved[item.variable] = moved.get(item.variable, 0) + item.amount
                continue
            if moved:
                updates += self._updates(moved, masters)
                moved = {}
            if isinstance(item, machine.Update):
                updates.append(item)
                continue
            code += _steps(updates, closes=isinstance(item, _Close))
            updates = []
            if isinstance(item, machine.Instruction):
                code.append(item)
        return code

    def prologue(self, workspace: int, constants: int, tensors: int) -> list[machine.Instruction]:
        """Gives every register its first value. Its length does not depend on the addresses."""
        starts = {WORKSPACE: workspace, CONSTANTS: constants, TENSORS: tensors}
        updates = [
            machine.Update(register, 0, sum(factors.get(variable, 0) * start for variable, start in starts.items()))
            for register, factors in self._contents.items()
        ]
        return _steps(updates, closes=False)

    def _masters(self) -> dict[Variable, int]:
        """For each wrapping variable in use, a register that holds a multiple of it alone, and so can carry."""
        used = {variable for factors in self._contents.values() for variable in factors}
        masters: dict[Variable, int] = {}
        for item in self._items:
            if isinstance(item, _Advance) and item.variable.limit and item.variable not in masters:
                variable = item.variable
                if variable in used or variable.carries_to in used:
                    alone = (r for r, f in self._contents.items() if len(f) == 1 and f.get(variable, 0) > 0)
                    masters[variable] = next(alone, 0) or self.operand(variable * 1).register
        return masters

    def _updates(self, moved: dict[Variable, int], masters: Mapping[Variable, int]) -> list[machine.Update]:
        wrapping = [variable for variable in moved if variable in masters]
        for variable in wrapping:
            wraps, moved[variable] = divmod(moved[variable], variable.limit)
            if variable.carries_to:
                moved[variable.carries_to] = wraps
        updates = []
        for register, factors in self._contents.items():
            amount = sum([factor * moved[variable] for variable, factor in factors.items() if variable in moved])
            if amount and register not in masters.values():
                updates.append(machine.Update(register, register, amount))
        for variable in wrapping:
            if not moved[variable]:
                continue
            master = masters[variable]
            unit = self._contents[master][variable]
            updates.append(machine.Update(master, master, moved[variable] * unit, variable.limit * unit))
            for register, factors in self._contents.items():
                carried = factors.get(variable.carries_to, 0) if variable.carries_to else 0
                if register != master and (amount := carried - variable.limit * factors.get(variable, 0)):
                    updates.append(machine.Update(register, register, amount, on_carry=True))
        return updates


def _steps(updates: list[machine.Update], closes: bool) -> list[machine.Instruction]:
    starts = range(0, max(len(updates), closes), machine.UPDATES_PER_STEP)
    return [
        machine.Step(
            updates=tuple(updates[start : start + machine.UPDATES_PER_STEP]), closes=closes and start == starts[-1]
        )
        for start in starts
    ]
