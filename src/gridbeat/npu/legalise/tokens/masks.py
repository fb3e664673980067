"""What a network adds to attention's scores, as the chip takes it: a bias for each key, alone or beside a
constant one for each pair of tokens, or a causal order.

A mask that the host computes is tried on a few inputs to find its kind, and is held to that kind in every run.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridbeat.errors import InputError, ModelError
from gridbeat.npu.frontend.network import Network, Unsupported
from gridbeat.npu.frontend.runtime import Relay
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.wide import recipes
from gridbeat.npu.graph.wide.operations import HIDDEN
from gridbeat.npu.quantise.masks import MASKED

Masking = Callable[[Array, Callable[[str], Array]], Array]
"""From what has been added to the scores so far, and the network's values by name."""
TRIALS = 3
ROUNDING = 1e-3
OTHER_KIND = "is not a constant one and a bias for each key"
DEEP = 1000.0
"""A bias for a pair of tokens is taken to hide the key only below minus this, as those for distance can be large."""


def as_exponents(bias: Array) -> Array:
    """Of 2, as the wide graph has them."""
    return (np.maximum(bias, HIDDEN / recipes.LOG2_E) * recipes.LOG2_E).astype(np.float32)


class Kind(NamedTuple):
    causal: bool = False
    pairs: Array | None = None
    """(heads, length, length)"""


class Trials:
    """The network's values for inputs of ones, and of ones and zeros, as a mask's inputs are."""

    def __init__(self, network: Network) -> None:
        self._network, random = network, np.random.default_rng(0)
        self.values: list[dict[str, Array]] = [{} for _ in range(TRIALS)]
        for name in network.inputs:
            value = network.values[name]
            for trial, values in enumerate(self.values):
                values[name] = (random.random(value.shape) >= trial / (TRIALS + 1)).astype(value.dtype)

    def compute(self, names: list[str]) -> None:
        if missing := [name for name in names if name not in self.values[0]]:
            relay = Relay(self._network, self._network.needed_for(missing, frozenset(self.values[0])), missing)
            try:
                self.values = [values | relay.run(values) for values in self.values]
            except ModelError:
                raise Unsupported("its mask cannot be computed from ones and zeros") from None


@dataclass(frozen=True, eq=False)
class Mask:
    network: Network
    name: str
    steps: tuple[Masking, ...]
    reads: list[str]
    """The values that are not constants."""
    lead: tuple[int, ...]
    """The shape of the scores before their last two axes."""
    sequence_of: Array
    head_of: Array
    """For each matrix of scores."""
    order: Array
    """(sequences, length): the tokens that attend to each other."""
    trials: Trials

    @cached_property
    def kind(self) -> Kind:
        self.trials.compute(self.reads)
        for kind in self._kinds():
            if all(self._key_bias(values, kind) is not None for values in self._tried):
                return kind
        raise Unsupported(f"its mask {OTHER_KIND}")

    @property
    def shared_part(self) -> tuple[object, ...]:
        """What all the masks of a segment have in common."""
        causal, biases = self.kind.causal, [np.maximum(self.key_bias(values), -MASKED) for values in self._tried]
        return causal, self.order.tolist(), np.broadcast_to(biases, (TRIALS, *self.order.shape)).tolist()

    def key_bias(self, values: Mapping[str, Array]) -> Array:
        """(sequences, length), for one run of the network."""
        bias = self._key_bias(values, self.kind)
        if bias is None:
            raise InputError(
                f"on these inputs, the mask of '{self.name}' is not of the kind that ones and zeros give it; "
                "give a mask of those, or use --precision w8a8 with --set npu.wide=false"
            )
        return bias

    @property
    def _tried(self) -> list[dict[str, Array]]:
        return self.trials.values[: TRIALS if self.reads else 1]

    def _kinds(self) -> Iterator[Kind]:
        """The cheapest first. The first trial hides no key."""
        yield from (Kind(), Kind(causal=True))
        if (length := self.order.shape[1]) > 1:
            pairs = self._bias(self._tried[0])[np.unique(self.head_of, return_index=True)[1]]
            yield Kind(pairs=np.broadcast_to(pairs, (len(pairs), length, length)))

    def _bias(self, values: Mapping[str, Array]) -> Array:
        """(matrices, length or 1, length)"""

        def value_of(name: str) -> Array:
            value = self.network.values[name]
            return value.array() if value.constant else values[name].reshape(value.shape)

        bias: Array = np.zeros((1, 1), np.float32)
        with np.errstate(all="ignore"):
            for step in self.steps:
                bias = step(bias, value_of)
        size = bias.shape[-2], self.order.shape[1]
        return np.broadcast_to(bias, (*self.lead, *size)).reshape(-1, *size).astype(np.float32)

    def _key_bias(self, values: Mapping[str, Array], kind: Kind) -> Array | None:
        bias, firsts = self._bias(values), np.unique(self.sequence_of, return_index=True)[1]
        keys, pairs, depth = bias[firsts, -1], np.zeros(1), MASKED
        if kind.causal:
            if not np.isin(np.maximum(keys, -MASKED), (0, -MASKED)).all():
                return None
            pairs = np.where(np.tri(bias.shape[-1]), 0, -np.inf)
        elif kind.pairs is not None:
            pairs, depth = kind.pairs[self.head_of], DEEP
            with np.errstate(all="ignore"):
                keys = np.where(pairs[firsts] > -DEEP, bias[firsts] - pairs[firsts], -np.inf).max(1)
        with np.errstate(over="ignore"):
            expected = np.maximum(pairs + keys[self.sequence_of, None], -depth)
        agrees = np.abs(np.maximum(bias, -depth) - expected) <= ROUNDING
        # Exporters differ on a query that sees no key. It is padding, whose result is not meant to be used.
        blind = (expected == -depth).all(-1, keepdims=True) & (kind.causal or kind.pairs is not None)
        return keys if (agrees | blind).all() else None
