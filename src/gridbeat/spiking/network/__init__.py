"""A spiking network in discrete time, as flat arrays.

Everything that can spike has one global address: first the neurons, in order of level, then the inputs. In each step,
level by level, every neuron does this with the sum of the weights of the spikes that are due:

    current = current * current_keep + sum + current_bias
    voltage = voltage * voltage_keep + current + voltage_bias
    if voltage > threshold: spike, and voltage = reset, or voltage - threshold
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Group:
    """A node of the graph, as a run of addresses."""

    name: str
    kind: str
    shape: tuple[int, ...]
    first: int
    spiking: bool = True
    """False for a read-out, which gives its voltage."""
    level: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def addresses(self) -> slice:
        return slice(self.first, self.first + self.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.spiking else np.float32)


@dataclass(frozen=True)
class Neurons:
    """Each neuron's constants: real numbers, or the chip's integers."""

    current_keep: Array
    voltage_keep: Array
    current_bias: Array
    voltage_bias: Array
    threshold: Array
    reset: Array


@dataclass(frozen=True)
class Synapses:
    """Address `a` has synapses `start[a]` to `start[a + 1]`."""

    start: Array
    target: Array
    delay: Array
    weight: Array

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def source(self) -> Array:
        return np.repeat(np.arange(len(self.start) - 1, dtype=np.int32), np.diff(self.start))

    @cached_property
    def longest_delay(self) -> int:
        return int(self.delay.max(initial=0))

    @property
    def ring_steps(self) -> int:
        """Steps for which a neuron holds sums: a power of two, past the longest delay."""
        return 1 << self.longest_delay.bit_length()


@dataclass(frozen=True)
class Network:
    name: str
    dt: float
    subtract: bool
    """Whether a spike subtracts the threshold instead of setting the reset voltage."""
    populations: tuple[Group, ...]
    inputs: tuple[Group, ...]
    outputs: tuple[Group, ...]
    clock: int | None
    """An extra input that spikes in every step. It carries biases that pass through a Delay, and so start late."""
    neurons: Neurons
    synapses: Synapses
    warnings: tuple[str, ...] = ()

    @property
    def neuron_count(self) -> int:
        return len(self.neurons.threshold)

    @property
    def address_count(self) -> int:
        return len(self.synapses.start) - 1

    @cached_property
    def level_ends(self) -> Array:
        """The address after each level's last neuron."""
        return np.array(list({group.level: group.addresses.stop for group in self.populations}.values()))

    def output_addresses(self, *, spiking: bool) -> Array:
        """The neurons whose spikes, or whose voltages, leave the chip, in rising order."""
        chosen = np.zeros(self.neuron_count, bool)
        for output in self.outputs:
            chosen[output.addresses] = output.spiking == spiking
        return np.flatnonzero(chosen)


def run_starts(lengths: Array) -> Array:
    """Where each of some consecutive runs starts, and last where they end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def as_indices(values: Array) -> Array:
    """Narrow, to spare the cache, and unsigned, so that Numba need not allow for negative indices."""
    return values.astype(np.uint32 if values.max(initial=0) < 1 << 32 else np.uint64)


def expand_runs(starts: Array, lengths: Array) -> Array:
    """The indices in all the runs, one run after another."""
    offsets = run_starts(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
