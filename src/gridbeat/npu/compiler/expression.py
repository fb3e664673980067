"""Addresses and counts as sums of loop variables."""

from dataclasses import dataclass


@dataclass(eq=False)
class Variable:
    """Starts at 0. With a `limit` it wraps there, and each wrap adds one to `carries_to`."""

    limit: int = 0
    carries_to: "Variable | None" = None
    highest: int = 0

    def __mul__(self, factor: int) -> "Expression":
        return Expression(0, {self: factor} if factor else {})


WORKSPACE, CONSTANTS, TENSORS = Variable(), Variable(), Variable()
"""Set when the program is linked: where a job's part of the buffer, its constants in DRAM, and DRAM's tensors start."""


@dataclass(frozen=True, slots=True)
class Expression:
    constant: int
    factors: dict[Variable, int]

    def __add__(self, other: "Value") -> "Expression":
        if isinstance(other, int):
            return Expression(self.constant + other, self.factors)
        factors = dict(self.factors)
        for variable, factor in other.factors.items():
            factors[variable] = factors.get(variable, 0) + factor
        return Expression(self.constant + other.constant, factors)

    __radd__ = __add__

    def __mul__(self, factor: int) -> "Expression":
        scaled = {variable: own * factor for variable, own in self.factors.items() if factor}
        return Expression(self.constant * factor, scaled)

    def __sub__(self, other: "Value") -> "Expression":
        return self + other * -1

    def __rsub__(self, other: int) -> "Expression":
        return self * -1 + other

    def bounds(self) -> tuple[int, int]:
        """The least and greatest value, not counting what the linker adds."""
        reaches = [factor * variable.highest for variable, factor in self.factors.items()]
        return (
            self.constant + sum(reach for reach in reaches if reach < 0),
            self.constant + sum(reach for reach in reaches if reach > 0),
        )


Value = Expression | int
ZERO = Expression(0, {})
