"""Addresses and counts as sums of variables."""

from collections.abc import Mapping
from dataclasses import dataclass

Range = tuple[int, int]
"""The least and the greatest value."""


@dataclass(eq=False, slots=True)
class Variable:
    """With a `limit` it wraps there, and each wrap adds one to `carries_to`. It never passes `highest`."""

    limit: int = 0
    carries_to: "Variable | None" = None
    highest: int = 0
    start: int = 0

    def __mul__(self, factor: int) -> "Expression":
        return Expression(0, {self: factor} if factor else {})


@dataclass(slots=True, eq=False)
class Expression:
    constant: int
    factors: dict[Variable, int]

    def __add__(self, other: "Value") -> "Expression":
        if isinstance(other, int):
            return Expression(self.constant + other, self.factors)
        if not other.factors:
            return Expression(self.constant + other.constant, self.factors)
        factors = dict(self.factors)
        for variable, factor in other.factors.items():
            factors[variable] = factors.get(variable, 0) + factor
        return Expression(self.constant + other.constant, factors)

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Expression":
        if factor == 1:
            return self
        scaled = {variable: own * factor for variable, own in self.factors.items() if factor}
        return Expression(self.constant * factor, scaled)

    def __sub__(self, other: "Value") -> "Expression":
        return self + other * -1

    def __rsub__(self, other: int) -> "Expression":
        return self * -1 + other

    def bounds(self, ranges: Mapping[Variable, Range]) -> Range:
        """A variable that `ranges` leaves out takes all its values."""
        least = greatest = self.constant
        for variable, factor in self.factors.items():
            low, high = ranges.get(variable) or (0, variable.highest)
            least += factor * (low if factor > 0 else high)
            greatest += factor * (high if factor > 0 else low)
        return least, greatest


Value = Expression | int
ZERO = Expression(0, {})


class Axis:
    """A loop index that takes `count` values. Each round also moves `cursor` on by `pace`.

    Inside a job it may take `more`, a sum of the program's parameters.
    """

    __slots__ = ("count", "cursor", "more", "moves", "pace", "variable")

    def __init__(
        self, count: int, cursor: Variable | None = None, pace: int = 0, more: Expression | None = None
    ) -> None:
        self.count, self.cursor, self.pace, self.more = count, cursor, pace, more
        self.moves = count > 1 or more is not None
        self.variable = Variable(highest=count - 1)

    def __mul__(self, factor: int) -> Expression:
        return self.variable * factor if self.moves else ZERO
