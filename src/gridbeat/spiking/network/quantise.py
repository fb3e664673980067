"""A network in the chip's integers, with a scale for each neuron."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.formats import MAX_SHIFT, SUM_BITS
from gridbeat.spiking.network import MAX_SYNAPSES, Network, Projection, Reset
from gridbeat.spiking.network.runs import Array

READOUT_STEPS = 1024
"""A read-out never resets, so its range allows for this many steps of drive..."""
READOUT_ACTIVITY = 0.25
"""...from this share of its synapses."""


@dataclass(frozen=True)
class Quantised:
    """A neuron's sum of weights, shifted left by `shift`, is in counts of its state. One count is `volts`."""

    network: Network
    """With integers for its weights and constants."""
    chip: Spiking
    shift: Array
    volts: Array

    @cached_property
    def most_input(self) -> int:
        """While no input's events in a step add up to more than this, every sum is exact."""
        largest = _over_synapses(self.network, np.add, np.abs).max(initial=1)
        return int((2 ** (SUM_BITS - 1) - 1) // largest)

    def unshared(self) -> "Quantised":
        """The same weights, with every synapse listed."""
        blocks = [each.block() for each in self.network.projections]
        return replace(self, network=replace(self.network, synapses=self.network.synapses.plus(blocks), projections=()))


def quantise(network: Network, chip: Spiking) -> Quantised:
    real = network.neurons
    largest = _over_synapses(network, np.maximum, np.abs)
    total = _over_synapses(network, np.add, np.abs)

    top = (1 << chip.state_bits - 1) - 1
    finest_volts = _range(network, largest, total, chip) / top
    overflowing = total * real.most_spikes.max() / 2 ** (SUM_BITS - 2)
    scale = _best_scale(
        network, np.maximum.reduce([largest / ((1 << chip.weight_bits - 1) - 1), finest_volts, overflowing])
    )
    shift = np.clip(np.floor(np.log2(scale / finest_volts)), 0, MAX_SHIFT).astype(np.int64)
    volts = scale / 2.0**shift

    def state(values: Array) -> Array:
        return np.clip(np.rint(values / volts), -top - 1, top).astype(np.int32)

    def factor(keep: Array) -> Array:
        return np.rint(keep * (1 << chip.decay_bits)).astype(np.int32)

    threshold = state(real.threshold)  # a read-out's is the top of the range, which nothing exceeds
    neurons = replace(
        real,
        current_keep=factor(real.current_keep),
        voltage_keep=factor(real.voltage_keep),
        current_bias=state(real.current_bias),
        voltage_bias=state(real.voltage_bias),
        threshold=np.where(real.most_spikes > 1, np.maximum(threshold, 1), threshold),
        reset=state(real.reset),
        floor=state(real.floor),
    )
    weight = np.rint(network.synapses.weight / scale[network.synapses.target]).astype(np.int32)
    projections = tuple(_rounded(each, scale) for each in network.projections)
    integers = replace(
        network, neurons=neurons, synapses=replace(network.synapses, weight=weight), projections=projections
    )
    return Quantised(integers, chip, shift, volts)


def _rounded(projection: Projection, scale: Array) -> Projection:
    kernel, by_tap = projection.kernel.split(scale[projection.target.addresses])
    codes = np.rint(kernel.weight / by_tap).astype(np.int32)
    return replace(projection, kernel=replace(kernel, weight=codes))


def _over_synapses(
    network: Network,
    operation: np.ufunc,
    term: Callable[[Array], Array],
    scale: Array | None = None,
    initial: float = 0,
) -> Array:
    """For each neuron, `operation` over a term for each weight into it, which is first divided by `scale`."""
    synapses, found = network.synapses, np.full(network.neuron_count, initial, np.float64)
    terms = term(synapses.weight if scale is None else synapses.weight / scale[synapses.target])
    operation.at(found, synapses.target, terms.astype(np.float64, copy=False))
    for each in network.projections:
        own = each.target.addresses
        kernel, by_tap = (each.kernel, np.ones(1)) if scale is None else each.kernel.split(scale[own])
        found[own] = operation(found[own], kernel.gather(operation, term(kernel.weight / by_tap), initial))
    return found


def _range(network: Network, largest: Array, total: Array, chip: Spiking) -> Array:
    """The voltage that each neuron's state must hold. A third of its bits are room above the strongest single drive."""
    real, room = network.neurons, 2.0 ** (chip.state_bits // 3)
    spiking = np.isfinite(real.threshold)
    bias = np.abs(real.current_bias) + np.abs(real.voltage_bias)
    landmarks = np.maximum(np.abs(np.where(spiking, real.threshold, 0)), np.abs(real.reset))
    current_gain, voltage_gain = (
        1 / np.maximum(1 - keep, 1 / READOUT_STEPS) for keep in (real.current_keep, real.voltage_keep)
    )
    settled = (np.maximum(largest, READOUT_ACTIVITY * total) + bias) * current_gain * voltage_gain
    # Past this, range would be bought with the weights' own bits.
    affordable = np.maximum(largest, bias) * 2.0 ** (chip.state_bits - chip.weight_bits)
    never_resets = ~spiking | (real.reset_mode == Reset.SUBTRACT) & (real.reset == 0)
    needed = np.maximum.reduce(
        [room * np.maximum(largest, bias), np.sqrt(room) * landmarks, never_resets * np.minimum(settled, affordable)]
    )
    return np.where(needed > 0, needed, 1.0)


def _best_scale(network: Network, finest: Array) -> Array:
    """The value of a weight's last bit. A coarser one wins where it errs less, as for weights such as 0.5 and 1."""
    finest = _by_filter(network, np.maximum, finest)
    smallest = _over_synapses(
        network, np.minimum, lambda weight: np.where(weight, np.abs(weight), np.inf), None, np.inf
    )
    smallest = _by_filter(network, np.minimum, smallest)
    smallest = np.where(np.isfinite(smallest), np.maximum(smallest, finest), finest)
    scales = np.stack([finest, 2.0 ** np.ceil(np.log2(finest)), smallest / np.floor(smallest / finest)])
    errors = [
        _by_filter(network, np.add, _over_synapses(network, np.add, lambda codes: (codes - np.rint(codes)) ** 2, scale))
        * scale**2
        for scale in scales
    ]
    return scales[np.argmin(errors, axis=0), np.arange(len(finest))]


def _by_filter(network: Network, operation: np.ufunc, values: Array) -> Array:
    """One value for all the pixels of a filter, so that those at the borders need no weights of their own.

    A network that could list its synapses and names no framework keeps a scale for each neuron, since its spikes
    must not depend on whether gridbeat shares weights.
    """
    if network.framework or network.synapse_count > MAX_SYNAPSES:
        for target, filters in {each.target: each.kernel.filters for each in network.projections}.items():
            own = values[target.addresses].reshape(filters, -1)
            own[:] = operation.reduce(own, axis=1, keepdims=True)
    return values
