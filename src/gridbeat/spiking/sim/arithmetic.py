"""Which neurons fire. Sums do not depend on the order of their terms, so this needs no packets and no cycles."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from gridbeat.spiking.jit import SPIKES_AHEAD, compiled, inlined, prefetch_synapses, trailing_zeros
from gridbeat.spiking.network import Reset
from gridbeat.spiking.network.runs import Array

GATHER = uint64(0x0102040810204080)
"""Multiplying by this gathers the lowest bits of a word's eight bytes in its top byte."""


@inlined
def _saturated(value: Any, top: int) -> Any:
    return min(max(value, -top - 1), top)


@compiled
def _update(chip: Any, state: Array, due: Array, fired: Array, first: int, end: int, fraction_bits: int) -> None:
    """The neuron block's arithmetic. No branch in a loop and unsigned indices, so that it vectorises."""
    constants, top, bits = chip.constants, chip.top, chip.decay_bits & 63
    current_keep, voltage_keep, current_bias, voltage_bias = constants[0], constants[1], constants[2], constants[3]
    shift, threshold, reset, mode, inclusive = constants[4], constants[5], constants[6], constants[8], constants[9]
    currents, voltages = state[0], state[1]

    def decayed(value: Any, keep: Any) -> Any:
        kept = int64(value) * int64(keep)
        return kept + (kept >> 63 & (1 << bits) - 1) >> bits

    def drive(n: Any) -> Any:
        summed, due[n] = int64(due[n]), 0
        return (summed << (shift[n] & 31) >> (fraction_bits & 31)) + current_bias[n]

    def reaches(n: Any, level: Any) -> Any:
        return (voltages[n] > level) | ((voltages[n] == level) & (inclusive[n] != 0))

    if chip.any_current:
        for n in range(uint64(first), uint64(end)):
            currents[n] = _saturated(decayed(currents[n], current_keep[n]) + drive(n), top)
    else:
        for n in range(uint64(first), uint64(end)):
            currents[n] = _saturated(drive(n), top)
    if chip.any_late:
        for n in range(uint64(first), uint64(end)):
            late, amount = mode[n] if voltages[n] > threshold[n] else -1, int64(reset[n])
            kept = amount if late == Reset.LATE_SET.value else decayed(voltages[n], voltage_keep[n])
            risen = kept + currents[n] + voltage_bias[n] - (amount if late == Reset.LATE_SUBTRACT.value else 0)
            voltages[n] = amount if late == Reset.LATE_HOLD.value else _saturated(risen, top)
            fired[n] = reaches(n, threshold[n] << (late == Reset.DOUBLING_SUBTRACT.value))
    else:
        for n in range(uint64(first), uint64(end)):
            voltages[n] = _saturated(decayed(voltages[n], voltage_keep[n]) + currents[n] + voltage_bias[n], top)
        for n in range(uint64(first), uint64(end)):
            fired[n] = reaches(n, threshold[n])


@compiled
def _reset(chip: Any, voltages: Array, fired: Array, first: int, end: int, positions: Array, counts: Array) -> int:
    """Lists the neurons that `fired` marks, with their numbers of spikes, and clears it. Returns how many there are."""
    constants, words, made = chip.constants, fired.view(np.uint64), 0
    threshold, reset, floor, mode, most_spikes = constants[5], constants[6], constants[7], constants[8], constants[10]
    for group in range(first >> 6, end + 63 >> 6):
        bits = uint64(0)  # 64 neurons at a time, since few fire and each branch on them is a surprise
        for word in range(8):
            bits |= words[uint64(8 * group + word)] * GATHER >> uint64(56) << uint64(8 * word)
        while bits:
            n = uint64(group << 6) + trailing_zeros(bits)
            bits &= bits - uint64(1)
            count = min(voltages[n] // threshold[n], most_spikes[n]) if most_spikes[n] > 1 else 1
            if mode[n] == Reset.SET.value:
                voltages[n] = reset[n]
            elif mode[n] == Reset.SUBTRACT.value or mode[n] == Reset.DOUBLING_SUBTRACT.value:
                voltages[n] = _saturated(voltages[n] - int64(count) * reset[n], chip.top)
            positions[made], counts[made], fired[n] = n, count, 0
            made += 1
    if chip.any_floor:
        for n in range(uint64(first), uint64(end)):
            voltages[n] = max(voltages[n], floor[n])
    return made


@compiled
def _add_shared(weights: Any, position: int, value: int, sums: Array, now: Any) -> None:
    ring, place, weight = uint64(len(sums) - 1), weights.shared_place, weights.shared_weight
    for origin in weights.sharing[weights.sharing_start[position] : weights.sharing_start[position + 1]]:
        for index in range(uint64(origin.span), uint64(origin.span) + uint64(origin.spans)):
            span = weights.spans[index]
            base, first = now + uint64(origin.position) + uint64(span.slot), origin.weight + uint64(span.start)
            for synapse in range(first, first + uint64(span.count)):
                sums[base + place[synapse] & ring] += value * weight[synapse]


@compiled
def fire(
    chip: Any, weights: Any, state: Any, sample: Any, first_step: int, end_step: int, spikes: Array, counts: Array
) -> int:
    """Runs these steps, and returns how many entries of `spikes` and `counts` they fill. See `Simulator`."""
    sums, fired = state.sums, state.fired
    start, place, weight = weights.start, weights.place, weights.weight
    neurons, ring, whole, made = state.neurons.shape[1], uint64(len(sums) - 1), 1 << sample.fraction_bits, 0

    def add(position: int, value: Any, now: Any) -> None:
        for synapse in range(start[position], start[position + 1]):
            sums[now + place[synapse] & ring] += value * weight[synapse]
        if len(weights.sharing):
            _add_shared(weights, position, value, sums, now)

    for step in range(first_step, end_step):
        now = uint64(step * weights.row) & ring
        for event in range(sample.starts[step], sample.starts[step + 1]):
            add(sample.events[event], int64(sample.codes[event]) if sample.codes[event] else whole, now)
        first = 0
        for end in chip.level_ends:
            _update(chip, state.neurons, sums[now:], fired, first, end, sample.fraction_bits)
            before = made
            made += _reset(chip, state.neurons[1], fired, first, end, spikes[made:], counts[made:])
            for spike in range(before, made):
                prefetch_synapses(start, place, weight, spikes[min(spike + SPIKES_AHEAD, made - 1)])
                add(spikes[spike], whole * int64(counts[spike]), now)
                spikes[spike] += step * neurons
            first = end
        for readout in range(len(chip.readouts)):
            sample.voltages[step, readout] = state.neurons[1, chip.readouts[readout]]
    return made
