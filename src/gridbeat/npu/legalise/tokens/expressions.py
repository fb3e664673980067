"""What a network computes for each token, as a row of channels. Reshapes and transposes have left no trace in it."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gridbeat.npu.graph import Array
from gridbeat.npu.graph.wide import Formula
from gridbeat.npu.legalise.tokens.masks import Mask

NOTHING = -1
"""A place that stands for zero."""
_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Expression:
    width: int
    operands: "tuple[Expression, ...]"
    name: str = field(default="", kw_only=True)
    """Of the node that it comes from."""
    serial: int = field(default_factory=lambda: next(_serials), init=False)


@dataclass(frozen=True, eq=False)
class Given(Expression):
    """Elements of a value from outside the segment."""

    value: str
    places: Array
    """(tokens or 1, width), in the flattened value."""


@dataclass(frozen=True, eq=False)
class Fixed(Expression):
    values: Array
    """(tokens or 1, width or 1)"""


@dataclass(frozen=True, eq=False)
class Picked(Expression):
    channels: Array


@dataclass(frozen=True, eq=False)
class Stacked(Expression):
    """Its operands' channels, one after another."""


@dataclass(frozen=True, eq=False)
class Mapped(Expression):
    function: Callable[..., Formula]
    activates: bool = False


@dataclass(frozen=True, eq=False)
class Pooled(Expression):
    how: str
    """mean, sum or max."""
    groups: Array
    """(width, members): the operand's channels that give each of its own."""


@dataclass(frozen=True, eq=False)
class Weighted(Expression):
    """The product with a matrix, times `gain`, plus `bias`."""

    weights: Callable[[], Array]
    """(inputs, width)"""
    source: str = ""
    """The value whose last axis is the operand. Without one, the weights keep 8 bits."""
    gain: Array | float = 1.0
    bias: Array | None = None


@dataclass(frozen=True, eq=False)
class Attention(Expression):
    """Of queries, keys and values. Its channels are those of each head in turn."""

    heads: tuple[Array, Array, Array]
    """For each operand, (heads, channels of a head). Adjacent heads of the queries share one of the others."""
    gain: float
    mask: Mask


def picked(operand: Expression, channels: Array) -> Expression:
    if np.array_equal(channels, np.arange(operand.width)):
        return operand
    return Picked(len(channels), (operand,), channels, name=operand.name)


def all_under(roots: Iterable[Expression], seen: set[Expression] | None = None) -> list[Expression]:
    """Each once, after its operands. Those in `seen` are left out, and the others join it."""
    seen = set() if seen is None else seen
    found, waiting = [], list(roots)
    while waiting:
        if (expression := waiting.pop()) not in seen:
            seen.add(expression)
            found.append(expression)
            waiting += expression.operands
    return sorted(found, key=lambda each: each.serial)


def values_read(expressions: Iterable[Expression]) -> list[str]:
    names: list[str] = []
    for each in expressions:
        names += [each.value] if isinstance(each, Given) else each.mask.reads if isinstance(each, Attention) else []
    return list(dict.fromkeys(names))


def is_statistic(expression: Expression) -> bool:
    """Whether it comes from reductions and constants alone. The float units keep such a value, and cannot store it."""
    if isinstance(expression, Mapped | Picked | Stacked):
        return all(map(is_statistic, expression.operands[::-1]))
    return isinstance(expression, Pooled | Fixed)
