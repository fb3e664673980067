"""What a network adds to attention's scores, as the chip takes it: a bias for each key, or a causal order.

A mask that the host computes is tried on a few inputs to find its kind, and is held to that kind in every run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridbeat.errors import InputError, ModelError
from gridbeat.npu.frontend.network import Network, Unsupported
from gridbeat.npu.frontend.runtime import Relay
from gridbeat.npu.graph import Array
from gridbeat.npu.quantise.masks import MASKED

Step = Callable[[Array, Callable[[str], Array]], Array]
"""From what has been added to the scores so far, and the network's values by name."""
TRIALS = 3
OTHER_KIND = "is neither one bias for each key nor causal"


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
    steps: tuple[Step, ...]
    reads: list[str]
    """The values that are not constants."""
    lead: tuple[int, ...]
    """The shape of the scores before their last two axes."""
    sequence_of: Array
    """For each matrix of scores."""
    order: Array
    """(sequences, length): the tokens that attend to each other."""
    trials: Trials

    @cached_property
    def kind(self) -> tuple[bool, bytes]:
        """Whether it is causal, and its keys' biases in the trials. A segment has masks of one kind."""
        self.trials.compute(self.reads)
        for causal in False, True:
            biases = [self._key_bias(values, causal) for values in self.trials.values[: TRIALS if self.reads else 1]]
            if all(bias is not None for bias in biases):
                return causal, np.maximum(np.array(biases * (TRIALS // len(biases))), -MASKED).tobytes()
        raise Unsupported(f"its mask {OTHER_KIND}")

    def key_bias(self, values: Mapping[str, Array]) -> Array:
        """(sequences, length), for one run of the network."""
        bias = self._key_bias(values, self.kind[0])
        if bias is None:
            raise InputError(
                f"on these inputs, the mask of '{self.name}' {OTHER_KIND}; "
                "give a mask of ones and zeros, or use --precision w8a8 with --set npu.wide=false"
            )
        return bias

    def _key_bias(self, values: Mapping[str, Array], causal: bool) -> Array | None:
        def value_of(name: str) -> Array:
            value = self.network.values[name]
            return value.array() if value.constant else values[name].reshape(value.shape)

        bias: Array = np.zeros((1, 1), np.float32)
        length = self.order.shape[1]
        with np.errstate(all="ignore"):
            for step in self.steps:
                bias = step(bias, value_of)
        bias = np.broadcast_to(bias, (*self.lead, bias.shape[-2], length)).reshape(len(self.sequence_of), -1, length)
        keys = bias[np.unique(self.sequence_of, return_index=True)[1], -1].astype(np.float32)
        expected = np.maximum(keys, -MASKED)[self.sequence_of, None]
        if not causal:
            return keys if (np.maximum(bias, -MASKED) == expected).all() else None
        expected = np.where(np.tri(length, dtype=bool), expected, -MASKED)
        # Exporters differ on a query that sees no key. It is padding, whose result is not meant to be used.
        agrees = (np.maximum(bias, -MASKED) == expected) | (expected == -MASKED).all(-1, keepdims=True)
        return keys if agrees.all() and np.isin(expected, (0, -MASKED)).all() else None
