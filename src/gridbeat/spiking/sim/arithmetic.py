"""Which neurons fire. Sums do not depend on the order of their terms, so this needs no packets and no cycles."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from gridbeat.spiking.jit import compiled
from gridbeat.spiking.network import Reset
from gridbeat.spiking.network.runs import Array


@compiled
def _update(chip: Any, state: Array, due: Array, fired: Array, first: int, end: int, fraction_bits: int) -> None:
    """The neuron block's arithmetic. No branch in a loop and unsigned indices, so that it vectorises."""
    constants, top, bits = chip.constants, chip.top, chip.decay_bits & 63
    current_keep, voltage_keep, current_bias, voltage_bias = constants[0], constants[1], constants[2], constants[3]
    shift, threshold, reset, floor, mode = constants[4], constants[5], constants[6], constants[7], constants[8]
    inclusive, most_spikes = constants[9], constants[10]
    currents, voltages = state[0], state[1]

    def decayed(value: Any, keep: Any) -> Any:
        kept = int64(value) * int64(keep)
        return kept + (kept >> 63 & (1 << bits) - 1) >> bits

    def saturated(value: Any) -> Any:
        return min(max(value, -top - 1), top)

    def drive(n: Any) -> Any:
        summed, due[n] = int64(due[n]), 0
        return (summed << (shift[n] & 31) >> (fraction_bits & 31)) + current_bias[n]

    def reaches(n: Any, level: Any) -> Any:
        return (voltages[n] > level) | ((voltages[n] == level) & (inclusive[n] != 0))

    if chip.any_current:
        for n in range(uint64(first), uint64(end)):
            currents[n] = saturated(decayed(currents[n], current_keep[n]) + drive(n))
    else:
        for n in range(uint64(first), uint64(end)):
            currents[n] = saturated(drive(n))
    if chip.any_late:
        for n in range(uint64(first), uint64(end)):
            late, amount = mode[n] if voltages[n] > threshold[n] else -1, int64(reset[n])
            kept = amount if late == Reset.LATE_SET.value else decayed(voltages[n], voltage_keep[n])
            risen = kept + currents[n] + voltage_bias[n] - (amount if late == Reset.LATE_SUBTRACT.value else 0)
            voltages[n] = amount if late == Reset.LATE_HOLD.value else saturated(risen)
            fired[n] = reaches(n, threshold[n] << (late == Reset.DOUBLING_SUBTRACT.value))
    else:
        for n in range(uint64(first), uint64(end)):
            voltages[n] = saturated(decayed(voltages[n], voltage_keep[n]) + currents[n] + voltage_bias[n])
        for n in range(uint64(first), uint64(end)):
            fired[n] = reaches(n, threshold[n])

    words = fired.view(np.uint64)
    for word in range(first >> 3, end + 7 >> 3):
        if words[word]:
            for n in range(uint64(word << 3), uint64(word + 1 << 3)):
                if fired[n]:
                    if most_spikes[n] > 1:
                        fired[n] = min(voltages[n] // threshold[n], most_spikes[n])
                    if mode[n] == Reset.SET.value:
                        voltages[n] = reset[n]
                    elif mode[n] == Reset.SUBTRACT.value or mode[n] == Reset.DOUBLING_SUBTRACT.value:
                        voltages[n] = saturated(voltages[n] - int64(fired[n]) * reset[n])
    if chip.any_floor:
        for n in range(uint64(first), uint64(end)):
            voltages[n] = max(voltages[n], floor[n])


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
    sums, fired, words = state.sums, state.fired, state.fired.view(np.uint64)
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
            for word in range(first >> 3, end + 7 >> 3):
                if words[word]:
                    for position in range(word << 3, word + 1 << 3):
                        if fired[position]:
                            spikes[made], counts[made] = step * neurons + position, fired[position]
                            made += 1
                            add(position, whole * int64(fired[position]), now)
                    words[word] = 0
            first = end
        for readout in range(len(chip.readouts)):
            sample.voltages[step, readout] = state.neurons[1, chip.readouts[readout]]
    return made
