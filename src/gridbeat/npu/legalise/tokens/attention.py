"""Follows scores from the product of queries and keys, through masks and a softmax, to the product with the values."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gridbeat.npu.frontend.actions import Permute
from gridbeat.npu.frontend.network import Network, Shape, Unsupported
from gridbeat.npu.graph import Array
from gridbeat.npu.legalise.tokens.expressions import Attention
from gridbeat.npu.legalise.tokens.masks import Mask, Masking, Trials
from gridbeat.npu.legalise.tokens.views import View, compact, distinct_rows


def swapped(view: View) -> View:
    *lead, rows, columns = range(len(view.shape))
    return view.reindexed(Permute((*lead, columns, rows)))


def _matrices(view: View, lead: Shape) -> tuple[Array, Array]:
    """For each matrix, the tokens of its rows and the channels of its columns."""
    if len(view.shape) < 2 or view.token.shape[-1] > 1 or view.channel.shape[-2] > 1:
        raise Unsupported("its operands are not tokens by channels")
    length, width = view.shape[-2:]
    tokens = np.broadcast_to(view.token[..., 0], (*lead, length)).reshape(-1, length)
    return tokens, np.broadcast_to(view.channel[..., 0, :], (*lead, width)).reshape(-1, width)


@dataclass(frozen=True, eq=False)
class Scores:
    """`gain` times the product, plus what the steps give."""

    query: View
    keys: View
    shape: Shape
    gain: float = 1.0
    steps: tuple[Masking, ...] = ()
    reads: tuple[str, ...] = ()
    stage: Literal["scores", "weights", "is not a number"] = "scores"
    name: str = ""
    """Of its softmax."""

    def then(self, step: Masking, *reads: str) -> "Scores":
        if self.stage != "scores":
            raise Unsupported("its weights are changed after the softmax")
        return replace(self, steps=(*self.steps, step), reads=(*self.reads, *reads))

    def times(self, gain: float) -> "Scores":
        return replace(self.then(lambda bias, _: bias * np.float32(gain)), gain=self.gain * gain)

    def plus(self, name: str) -> "Scores":
        return self.then(lambda bias, value_of: bias + value_of(name), name)

    def hidden(self, condition: str, where: bool, fill: float = -np.inf) -> "Scores":
        return self.then(lambda bias, value_of: np.where(value_of(condition) == where, fill, bias), condition)

    def in_order(self) -> "Scores":
        return self.then(lambda bias, _: np.where(np.tri(self.shape[-2], self.shape[-1]), bias, -np.inf))

    def reshaped(self, shape: Shape) -> "Scores":
        if shape[-2:] != self.shape[-2:]:
            raise Unsupported("its scores are reshaped")

        def step(bias: Array, _: object) -> Array:
            return np.broadcast_to(bias, (*self.shape[:-2], *bias.shape[-2:])).reshape(*shape[:-2], *bias.shape[-2:])

        return replace(self, shape=shape, steps=self.steps if shape == self.shape else (*self.steps, step))

    def attended(self, values: View, network: Network, trials: Trials) -> View:
        lead, region = self.shape[:-2], self.query.region
        first_lead = np.broadcast_shapes(self.query.shape[:-2], self.keys.shape[:-2])
        if self.stage != "weights" or np.broadcast_shapes(lead, values.shape[:-2]) != lead:
            raise Unsupported("it is not the product of a softmax with values")
        tokens, channels = zip(
            _matrices(self.query, first_lead), _matrices(self.keys, first_lead), _matrices(values, lead), strict=True
        )
        if {self.keys.region, values.region} != {region} or not all(np.array_equal(x, tokens[0]) for x in tokens):
            raise Unsupported("its queries and keys are of different tokens")
        order, sequence_of = distinct_rows(tokens[0])
        rows, head_of = distinct_rows(np.concatenate(channels, 1))
        if not np.array_equal(np.sort(order, None), np.arange(region.tokens)):
            raise Unsupported("its sequences overlap")
        query, shared = np.split(rows, [self.query.shape[-1]], 1)
        sharing = math.gcd(len(rows), *(np.flatnonzero(np.diff(shared, axis=0).any(1)) + 1).tolist())
        heads = query, shared[::sharing, : query.shape[1]], shared[::sharing, query.shape[1] :]
        reads = [name for name in self.reads if not network.values[name].constant]
        mask = Mask(network, self.name, self.steps, reads, lead, sequence_of, head_of, order, trials)
        operands, width = (self.query.expression, self.keys.expression, values.expression), values.shape[-1]
        expression = Attention(len(rows) * width, operands, heads, self.gain, mask, name=self.name)
        token, channel = tokens[0].reshape(*lead, -1, 1), head_of.reshape(*lead, 1, 1) * width + np.arange(width)
        return View(expression, region, (*self.shape[:-1], width), compact(token), compact(channel.astype(np.int32)))
