"""A network in the chip's integers, with a scale for each neuron."""

from dataclasses import dataclass

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.formats import MAX_SHIFT, SUM_BITS
from gridbeat.spiking.network import Array, Network, Neurons

READOUT_STEPS = 1024
"""A read-out never resets, so its range allows for this many steps of drive..."""
READOUT_ACTIVITY = 0.25
"""...from this share of its synapses."""


@dataclass(frozen=True)
class Quantised:
    """A neuron's sum of weights, shifted left by `shift`, is in counts of its state. One count is `unit` volts."""

    network: Network
    chip: Spiking
    neurons: Neurons
    weight: Array
    shift: Array
    unit: Array


def quantise(network: Network, chip: Spiking) -> Quantised:
    real, target = network.neurons, network.synapses.target
    size = np.abs(network.synapses.weight)
    largest = np.zeros(network.neuron_count)
    np.maximum.at(largest, target, size)
    total = np.bincount(target, size, network.neuron_count)

    top = (1 << chip.state_bits - 1) - 1
    finest_unit = _reach(real, largest, total, chip) / top
    finest_step = np.maximum.reduce(
        [largest / ((1 << chip.weight_bits - 1) - 1), finest_unit, total / 2 ** (SUM_BITS - 2)]
    )
    step = _best_step(finest_step, size, target)
    shift = np.clip(np.floor(np.log2(step / finest_unit)), 0, MAX_SHIFT).astype(np.int64)
    unit = step / 2.0**shift

    def state(volts: Array) -> Array:
        return np.clip(np.rint(volts / unit), -top - 1, top).astype(np.int64)

    def factor(keep: Array) -> Array:
        return np.rint(keep * (1 << chip.decay_bits)).astype(np.int64)

    neurons = Neurons(
        current_keep=factor(real.current_keep),
        voltage_keep=factor(real.voltage_keep),
        current_bias=state(real.current_bias),
        voltage_bias=state(real.voltage_bias),
        threshold=state(real.threshold),  # a read-out's is the top of the range, which nothing exceeds
        reset=state(real.reset),
    )
    weight = np.rint(network.synapses.weight / step[target]).astype(np.int32)
    return Quantised(network, chip, neurons, weight, shift, unit)


def _reach(real: Neurons, largest: Array, total: Array, chip: Spiking) -> Array:
    """The voltage that each neuron's state must hold. A third of its bits are room above the strongest single drive."""
    room = 2.0 ** (chip.state_bits // 3)
    spiking = np.isfinite(real.threshold)
    bias = np.abs(real.current_bias) + np.abs(real.voltage_bias)
    landmarks = np.maximum(np.abs(np.where(spiking, real.threshold, 0)), np.abs(real.reset))
    current_gain, voltage_gain = (
        1 / np.maximum(1 - keep, 1 / READOUT_STEPS) for keep in (real.current_keep, real.voltage_keep)
    )
    settled = (np.maximum(largest, READOUT_ACTIVITY * total) + bias) * current_gain * voltage_gain
    # Past this, range would be bought with the weights' own bits.
    affordable = np.maximum(largest, bias) * 2.0 ** (chip.state_bits - chip.weight_bits)
    reach = np.maximum(
        room * np.maximum(largest, bias), np.where(spiking, np.sqrt(room) * landmarks, np.minimum(settled, affordable))
    )
    return np.where(reach > 0, reach, 1.0)


def _best_step(finest: Array, size: Array, target: Array) -> Array:
    """The value of a weight's last bit. A coarser one wins where it errs less, as for weights such as 0.5 and 1."""
    smallest = np.full(len(finest), np.inf)
    np.minimum.at(smallest, target, size)
    smallest = np.where(np.isfinite(smallest), np.maximum(smallest, finest), finest)
    steps = np.stack([finest, 2.0 ** np.ceil(np.log2(finest)), smallest / np.floor(smallest / finest)])
    errors = []
    for step in steps:
        codes = size / step[target]
        errors.append(np.bincount(target, (codes - np.rint(codes)) ** 2, len(finest)) * step**2)
    return steps[np.argmin(errors, axis=0), np.arange(len(finest))]
