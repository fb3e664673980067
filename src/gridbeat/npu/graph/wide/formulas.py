"""Formulas over a row of floats, written with Python's operators. Each node rounds as `graph.floats` says.

A *row* is one head of one token. A node has a value for each of the row's channels, or one for the whole row.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gridbeat.npu.graph.arithmetic import Array
from gridbeat.npu.graph.floats import Function, Join, Reduction


class Formula:
    @property
    def operands(self) -> "tuple[Formula, ...]":
        return ()

    def __mul__(self, other: "Formula | float") -> "Formula":
        return Product(self, formula_of(other))

    def __add__(self, other: "Formula | float") -> "Formula":
        return Joined(Join.ADD, self, formula_of(other))

    def __sub__(self, other: "Formula | float") -> "Formula":
        return self + other * -1

    def at_least(self, other: "Formula | float") -> "Formula":
        return Joined(Join.MAXIMUM, self, formula_of(other))

    def at_most(self, other: "Formula | float") -> "Formula":
        return Joined(Join.MINIMUM, self, formula_of(other))

    def apply(self, function: Function) -> "Formula":
        return Applied(function, self)

    def reduce(self, reduction: Reduction) -> "Formula":
        return Reduced(reduction, self)


@dataclass(frozen=True, eq=False)
class Tensor(Formula):
    """Floats, `heads` rows of `width` for each token. In a formula, a tensor of one head serves all heads."""

    name: str
    width: int
    heads: int = 1


@dataclass(frozen=True, eq=False)
class Vector(Formula):
    """The same `width` floats for every row. `content` takes the round of the block."""

    width: int
    content: Callable[[int], Array]


@dataclass(frozen=True, eq=False)
class Number(Formula):
    value: float


@dataclass(frozen=True, eq=False)
class Product(Formula):
    left: Formula
    right: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return self.left, self.right


@dataclass(frozen=True, eq=False)
class Joined(Formula):
    join: Join
    left: Formula
    right: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return self.left, self.right


@dataclass(frozen=True, eq=False)
class Applied(Formula):
    function: Function
    operand: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class Reduced(Formula):
    """Over the channels of a row."""

    reduction: Reduction
    operand: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return (self.operand,)


def formula_of(value: Formula | float) -> Formula:
    return value if isinstance(value, Formula) else Number(value)


def nodes_of(roots: Iterable[Formula]) -> list[Formula]:
    """Each once, after its operands."""
    seen: dict[Formula, None] = {}

    def visit(node: Formula) -> None:
        if node not in seen:
            for operand in node.operands:
                visit(operand)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)
