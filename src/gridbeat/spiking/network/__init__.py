"""A spiking network in discrete time, as flat arrays.

Everything that can spike has one global address: first the neurons, in order of level, then the inputs. In each step,
level by level, every neuron does this with the sum of the weights of the spikes that are due:

    current = current * current_keep + sum + current_bias
    voltage = voltage * voltage_keep + current + voltage_bias
    if voltage > threshold: spike, and reset as `Reset` says
    voltage = max(voltage, floor)
"""

import enum
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gridbeat.spiking.network.kernel import Kernel
from gridbeat.spiking.network.runs import Array

MAX_SPIKES = 255
"""Of one neuron in one step."""
MAX_SYNAPSES = 1 << 27
"""That a node may list one by one."""


class Reset(enum.IntEnum):
    """What a spike does with the neuron's `reset` constant. A late one acts in the next step, as snnTorch's do."""

    SET = 0
    SUBTRACT = 1
    """Once for each spike."""
    LATE_SET = 2
    """In place of the decayed voltage."""
    LATE_SUBTRACT = 3
    """From the decayed voltage."""
    LATE_HOLD = 4
    """In place of the new voltage, so that step's input is lost."""
    DOUBLING_SUBTRACT = 5
    """At once. If that leaves the voltage above the threshold, the next step's threshold is twice as high."""


@dataclass(frozen=True)
class Group:
    """A node of the graph, as a run of addresses."""

    name: str
    kind: str
    shape: tuple[int, ...]
    first: int
    spiking: bool = True
    """False for a read-out, or an output that gives voltages."""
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
    floor: Array
    reset_mode: Array
    inclusive: Array
    """Whether a voltage at the threshold itself spikes."""
    most_spikes: Array
    """In a step. Up to this, a neuron spikes once for each whole threshold in its voltage."""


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

    def plus(self, blocks: list[tuple[Array, Array, int, Array]]) -> "Synapses":
        """With blocks of (sources, targets, delay, weights) added."""
        sources, targets, delays, weights = zip(
            (self.source, self.target, self.delay, self.weight), *blocks, strict=True
        )
        source = np.concatenate(sources)
        delay = np.concatenate(
            [np.full(len(part), steps, np.int32) for part, steps in zip(sources, delays, strict=True)]
        )
        order = np.argsort(source, kind="stable")
        start = np.concatenate([[0], np.cumsum(np.bincount(source, minlength=len(self.start) - 1))])
        return Synapses(
            start, np.concatenate(targets)[order].astype(np.int32), delay[order], np.concatenate(weights)[order]
        )


@dataclass(frozen=True)
class Projection:
    """All the synapses from one node to another, where they share a kernel."""

    source: Group
    target: Group
    delay: int
    kernel: Kernel

    def block(self) -> tuple[Array, Array, int, Array]:
        """Its synapses one by one, for `Synapses.plus`."""
        entries = self.kernel.matrix().tocoo()
        return entries.col + self.source.first, entries.row + self.target.first, self.delay, entries.data


@dataclass(frozen=True)
class Network:
    name: str
    dt: float
    framework: str | None
    reset: str
    """The word of `--reset` that holds unless `--neuron` says otherwise."""
    populations: tuple[Group, ...]
    inputs: tuple[Group, ...]
    outputs: tuple[Group, ...]
    clock: int | None
    """An extra input that spikes in every step. It carries biases that pass through a Delay, and so start late."""
    neurons: Neurons
    rest: Array
    """The voltage from which each neuron starts. Its state and constants are measured from there."""
    synapses: Synapses
    """Those that no projection holds."""
    projections: tuple[Projection, ...] = ()
    """Those into one node agree on its filters and pixels."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def neuron_count(self) -> int:
        return len(self.neurons.threshold)

    @property
    def address_count(self) -> int:
        return len(self.synapses.start) - 1

    @property
    def senders(self) -> tuple[Group, ...]:
        """Everything that has addresses."""
        clock = () if self.clock is None else (Group("", "Input", (1,), self.clock),)
        return *self.populations, *self.inputs, *clock

    @property
    def synapse_count(self) -> int:
        return len(self.synapses) + sum(each.kernel.synapse_count for each in self.projections)

    @cached_property
    def longest_delay(self) -> int:
        return max([int(self.synapses.delay.max(initial=0)), *(each.delay for each in self.projections)])

    @property
    def ring_steps(self) -> int:
        """Steps for which a neuron holds sums: a power of two, past the longest delay."""
        return 1 << self.longest_delay.bit_length()

    @cached_property
    def level_ends(self) -> Array:
        """The address after each level's last neuron."""
        return np.array(list({group.level: group.addresses.stop for group in self.populations}.values()))

    @cached_property
    def pixel_order(self) -> Array:
        """The neurons' addresses, with a pixel's filters side by side in each node that has a projection."""
        order = np.arange(self.neuron_count)
        for each in self.projections:
            order[each.target.addresses] = (
                each.target.first + np.arange(each.target.size).reshape(each.kernel.filters, -1).T.ravel()
            )
        return order

    @cached_property
    def fan_out(self) -> Array:
        """The synapses of each address."""
        counts = np.diff(self.synapses.start)
        for each in self.projections:
            kernel = each.kernel
            links = np.bincount(kernel.site, minlength=kernel.sites)
            counts[each.source.addresses] += np.outer(kernel.reach.sum(axis=1), links).ravel()
        return counts

    def output_addresses(self, *, spiking: bool) -> Array:
        """The neurons whose spikes, or whose voltages, leave the chip, in rising order."""
        chosen = np.zeros(self.neuron_count, bool)
        for output in self.outputs:
            chosen[output.addresses] |= output.spiking == spiking
        return np.flatnonzero(chosen)
