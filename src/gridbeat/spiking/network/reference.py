"""The plain integer interpreter, which defines what the chip computes. It knows nothing of cores or packets."""

import numpy as np

from gridbeat.spiking.network import Neurons, Reset
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.network.runs import Array, expand_runs
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.trace import Trace, select


def run_reference(quantised: Quantised, stimulus: Stimulus) -> Trace:
    network, chip = quantised.network, quantised.chip
    synapses, count = network.synapses, network.neuron_count
    sums = np.zeros((network.ring_steps, count), np.int64)
    currents, voltages = np.zeros(count, np.int64), np.zeros(count, np.int64)
    readouts = network.output_addresses(spiking=False)
    constants = [
        Neurons(*(values[group.addresses].astype(np.int64) for values in vars(network.neurons).values()))
        for group in network.populations
    ]

    def deliver(addresses: Array, values: Array, step: int) -> None:
        if not len(addresses):
            return
        starts = synapses.start[addresses]
        lengths = synapses.start[addresses + 1] - starts
        hit = expand_runs(starts, lengths)
        due = (step + synapses.delay[hit].astype(np.int64)) % len(sums)
        np.add.at(sums.reshape(-1), due * count + synapses.target[hit], synapses.weight[hit] * values.repeat(lengths))
        for each in network.projections:
            sent = np.bincount(addresses, values, network.address_count)[each.source.addresses]
            if sent.any():
                sums[(step + each.delay) % len(sums), each.target.addresses] += each.kernel.apply(sent).astype(np.int64)

    def decay(value: Array, keep: Array) -> Array:
        # Toward zero, so that a state left alone dies out.
        return np.sign(value) * (np.abs(value) * keep >> chip.decay_bits)

    def saturate(value: Array) -> Array:
        return np.minimum(np.maximum(value, -(1 << chip.state_bits - 1)), (1 << chip.state_bits - 1) - 1)

    def fire(neurons: Neurons, voltage: Array, current: Array) -> tuple[Array, Array]:
        """The next voltages, and the numbers of spikes."""
        mode, reset, threshold = neurons.reset_mode, neurons.reset, neurons.threshold
        late = np.where(voltage > threshold, mode, -1)
        kept = np.where(late == Reset.LATE_SET, reset, decay(voltage, neurons.voltage_keep))
        risen = saturate(kept + current + neurons.voltage_bias - (late == Reset.LATE_SUBTRACT) * reset)
        risen = np.where(late == Reset.LATE_HOLD, reset, risen)
        threshold = np.where(late == Reset.DOUBLING_SUBTRACT, 2 * threshold, threshold)
        fired = (risen + neurons.inclusive > threshold) * np.clip(
            risen // np.maximum(threshold, 1), 1, neurons.most_spikes
        )
        subtracts = (mode == Reset.SUBTRACT) | (mode == Reset.DOUBLING_SUBTRACT)
        after = np.where((mode == Reset.SET) & (fired > 0), reset, risen - subtracts * fired * reset)
        return np.maximum(saturate(after), neurons.floor), fired

    spikes, shown = [], []
    whole = 1 << stimulus.fraction_bits
    values = np.where(stimulus.codes, stimulus.codes.astype(np.int64), whole)
    for step in range(stimulus.steps):
        events = slice(*stimulus.starts[step : step + 2])
        deliver(stimulus.addresses[events], values[events], step)
        due = sums[step % len(sums)]
        for group, neurons in zip(network.populations, constants, strict=True):
            own = group.addresses
            drive = (due[own] << quantised.shift[own] >> stimulus.fraction_bits) + neurons.current_bias
            due[own] = 0
            currents[own] = saturate(decay(currents[own], neurons.current_keep) + drive)
            voltages[own], fired = fire(neurons, voltages[own], currents[own])
            addresses = np.repeat(group.first + np.arange(group.size), fired)
            deliver(addresses, np.full(len(addresses), whole), step)
            spikes.append(step * count + addresses)
        shown.append(voltages[readouts])
    every = np.concatenate(spikes)
    return Trace(every, select(every, network.output_addresses(spiking=True), count), np.array(shown))
