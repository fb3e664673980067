"""Gives each distinct sum of variables a register, and writes the steps that keep those up to date."""

from collections.abc import Iterable, Iterator, Mapping

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Expression, Variable

Factors = dict[Variable, int]
Wraps = Mapping[Variable, tuple[int, int]]
"""The limit and the first value of each ring's variables."""


class Registers:
    """Those of one job, or with no `outer`, those that last over all the jobs of a unit."""

    def __init__(
        self,
        numbers: Iterator[int],
        moving: Mapping[Variable, None],
        addresses: Mapping[Variable, int],
        wraps: Wraps,
        outer: "Registers | None" = None,
    ) -> None:
        self._numbers, self._moving, self._addresses, self._wraps, self._outer = (
            numbers,
            moving,
            addresses,
            wraps,
            outer,
        )
        self._by_factors: dict[frozenset[tuple[Variable, int]], int] = {frozenset(): 0}
        self.contents: dict[int, Factors] = {}
        self._masters: dict[Variable, int] = {}

    def split(self, value: Expression) -> tuple[int, Factors]:
        """What is known before the program runs, and the rest."""
        constant, factors = value.constant, {}
        for variable, factor in value.factors.items():
            if variable in self._addresses:
                constant += factor * self._addresses[variable]
            elif factor:
                factors[variable] = factor
        return constant, factors

    def operand(self, value: Expression | int) -> machine.Operand:
        if isinstance(value, int):
            return machine.Operand(value)
        constant, factors = self.split(value)
        return machine.Operand(constant, self.holding(factors) if factors else 0)

    def holding(self, factors: Factors) -> int:
        key = frozenset(factors.items())
        if key not in self._by_factors:
            if self._outer and all(variable in self._outer._moving for variable in factors):
                return self._outer.holding(factors)
            self._by_factors[key] = number = next(self._numbers)
            self.contents[number] = factors
        return self._by_factors[key]

    def _limit(self, variable: Variable) -> int:
        return self._wraps[variable][0] if variable in self._wraps else variable.limit

    def find_masters(self) -> None:
        """For each wrapping variable in use, a register that holds a multiple of it alone, and so can carry."""
        used = {variable: None for factors in self.contents.values() for variable in factors}
        for variable in self._moving:
            if self._limit(variable) and (variable in used or variable.carries_to in used):
                alone = (r for r, f in self.contents.items() if len(f) == 1 and f.get(variable, 0) > 0)
                self._masters[variable] = next(alone, 0) or self.holding({variable: 1})

    def first_values(self) -> list[machine.Update]:
        updates = []
        for register, factors in self.contents.items():
            inherited = {v: factor for v, factor in factors.items() if self._outer and v in self._outer._moving}
            source = self._outer.holding(inherited) if self._outer and inherited else 0
            starts = (factor * self._start(v) for v, factor in factors.items() if v not in inherited)
            updates.append(machine.Update(register, source, sum(starts)))
        return updates

    def preset(self, begin: machine.Begin) -> list[machine.Update]:
        """Has a job's `begin` give the registers their first values. Returns those for which it has no room."""
        updates = [update for update in self.first_values() if update.source or update.amount]
        room = machine.PRESETS_PER_BEGIN
        begin.cleared = max(self.contents)
        begin.presets = tuple(machine.Preset(each.target, each.source, each.amount) for each in updates[:room])
        return updates[room:]

    def any_follows(self, registers: Iterable[int], moved: Factors) -> bool:
        changed = {*moved, *(variable.carries_to for variable in moved)}
        return any(not changed.isdisjoint(self.contents.get(register, ())) for register in registers)

    def _start(self, variable: Variable) -> int:
        return self._wraps[variable][1] if variable in self._wraps else variable.start

    def updates(self, moved: Factors) -> list[machine.Update]:
        """What follows from moving some variables on by these amounts."""
        masters = self._masters
        wrapping = [variable for variable in moved if variable in masters]
        for variable in wrapping:
            wraps, moved[variable] = divmod(moved[variable], self._limit(variable))
            if variable.carries_to:
                moved[variable.carries_to] = wraps
        updates = []
        for register, factors in self.contents.items():
            amount = 0
            for variable, factor in factors.items():
                if variable in moved and masters.get(variable) != register:
                    amount += factor * moved[variable]
            if amount:
                updates.append(machine.Update(register, register, amount))
        for variable in wrapping:
            if not moved[variable]:
                continue
            master, limit = masters[variable], self._limit(variable)
            unit = self.contents[master][variable]
            updates.append(machine.Update(master, master, moved[variable] * unit, limit * unit))
            for register, factors in self.contents.items():
                carried = factors.get(variable.carries_to, 0) if variable.carries_to else 0
                if register != master and (amount := carried - limit * factors.get(variable, 0)):
                    updates.append(machine.Update(register, register, amount, on_carry=True))
        return updates


def steps(updates: list[machine.Update], closes: bool = False) -> Iterable[machine.Step]:
    size = machine.UPDATES_PER_STEP
    starts = range(0, max(len(updates), closes), size)
    return [machine.Step(updates=tuple(updates[at : at + size]), closes=closes and at == starts[-1]) for at in starts]
