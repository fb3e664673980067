"""A value of the network as elements of an expression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gridbeat.npu.frontend.actions import Permute, Reindexing, Reshape, Take
from gridbeat.npu.frontend.network import Shape, Unsupported
from gridbeat.npu.graph import Array
from gridbeat.npu.legalise.tokens.expressions import Expression, Given, Stacked


class Region(NamedTuple):
    """What becomes one segment."""

    depth: int
    """How many segments must have run before it."""
    tokens: int


def compact(array: Array) -> Array:
    """With a size of 1 on each axis along which it does not change."""
    for axis in range(array.ndim):
        first = array.take([0], axis) if array.shape[axis] > 1 else array
        if first is not array and np.array_equal(first, array.take([-1], axis)) and (array == first).all():
            array = first
    return array


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """In order, and for each row its number among them."""
    if len(rows) == 1:
        return rows, np.zeros(1, np.intp)
    distinct, numbers = np.unique(rows, axis=0, return_inverse=True)
    return distinct, numbers.ravel()


@dataclass(frozen=True, eq=False)
class View:
    """`token` and `channel` are compact, and broadcast to `shape`."""

    expression: Expression
    region: Region
    shape: Shape
    token: Array
    channel: Array
    private: bool = False
    """No other value still needs the expression as it is."""

    @classmethod
    def of_rows(cls, expression: Expression, depth: int, shape: Shape) -> "View":
        """The last axis has the channels."""
        tokens = math.prod(shape[:-1])
        token = np.arange(tokens, dtype=np.int32).reshape(*shape[:-1], 1)
        return cls(expression, Region(depth, tokens), shape, token, along(np.arange(shape[-1]), -1, len(shape)))

    @classmethod
    def entering(cls, name: str, depth: int, shape: Shape) -> "View":
        if not shape:
            raise Unsupported("it has no axes")
        places = np.arange(math.prod(shape)).reshape(-1, shape[-1])
        return cls.of_rows(Given(shape[-1], (), name, places), depth, shape)

    @property
    def has_all_tokens(self) -> bool:
        return len(np.unique(self.token)) == self.region.tokens

    def reindexed(self, *reindexings: Reindexing) -> "View":
        view = self
        for each in reindexings:
            pair = view.token, view.channel
            match each:
                case Reshape(shape) if shape != view.shape:
                    token, channel = (compact(np.broadcast_to(x, view.shape).reshape(shape)) for x in pair)
                case Permute(order):
                    shape = tuple(view.shape[axis] for axis in order)
                    token, channel = (x.transpose(order) for x in pair)
                case Take(axis, indices):
                    shape = *view.shape[:axis], len(indices), *view.shape[axis + 1 :]
                    token, channel = (compact(x.take(indices, axis)) if x.shape[axis] > 1 else x for x in pair)
                case _:
                    continue
            view = replace(view, shape=shape, token=token, channel=channel)
        return view

    def of_rank(self, rank: int) -> "View":
        more = (None,) * (rank - len(self.shape))
        return replace(self, shape=(1,) * len(more) + self.shape, token=self.token[more], channel=self.channel[more])

    def rows_along(self, axis: int) -> tuple[Array, Array]:
        """The different rows of channels that lie along an axis, and which of them lies at each place."""
        if self.token.shape[axis] > 1:
            raise Unsupported("it works across tokens")
        channel = np.moveaxis(self.channel, axis, -1)
        lead = channel.shape[:-1]
        rows, numbers = distinct_rows(np.broadcast_to(channel, (*lead, self.shape[axis])).reshape(math.prod(lead), -1))
        return rows, np.moveaxis(numbers.reshape(*lead, 1), -1, axis)


def along(values: Array, axis: int, rank: int) -> Array:
    return values.astype(np.int32).reshape([-1 if index == axis % rank else 1 for index in range(rank)])


def concatenated(views: Sequence[View], axis: int) -> View:
    first = views[0]
    if any(view.region != first.region or view.token.shape[axis] > 1 for view in views):
        raise Unsupported("it joins tokens")
    if not all(np.array_equal(view.token, first.token) for view in views):
        raise Unsupported("it joins tokens")
    sizes = np.max([view.channel.shape for view in views], 0).tolist()
    starts = np.cumsum([0, *(view.expression.width for view in views)]).tolist()
    channels = [
        np.broadcast_to(view.channel + start, (*sizes[:axis], view.shape[axis], *sizes[axis + 1 :]))
        for view, start in zip(views, starts, strict=False)
    ]
    channel = np.concatenate(channels, axis)
    shape = *first.shape[:axis], channel.shape[axis], *first.shape[axis + 1 :]
    expression = Stacked(starts[-1], tuple(view.expression for view in views), name=first.expression.name)
    return View(expression, first.region, shape, first.token, compact(channel))
