"""The plain integer interpreter, which defines what the chip computes. It knows nothing of cores or packets."""

import numpy as np

from gridbeat.spiking.network import Array, expand_runs
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.trace import Trace, select


def run_reference(quantised: Quantised, stimulus: Stimulus) -> Trace:
    network, neurons, chip = quantised.network, quantised.neurons, quantised.chip
    synapses, count = network.synapses, network.neuron_count
    sums = np.zeros((synapses.ring_steps, count), np.int64)
    current, voltage = np.zeros(count, np.int64), np.zeros(count, np.int64)
    readouts = network.output_addresses(spiking=False)
    weights = quantised.weight.astype(np.int64)

    def deliver(addresses: Array, step: int) -> None:
        if len(addresses):
            starts = synapses.start[addresses]
            hit = expand_runs(starts, synapses.start[addresses + 1] - starts)
            due = (step + synapses.delay[hit].astype(np.int64)) % len(sums)
            np.add.at(sums.reshape(-1), due * count + synapses.target[hit], weights[hit])

    def decay(value: Array, keep: Array) -> Array:
        # Toward zero, so that a state left alone dies out.
        return np.sign(value) * (np.abs(value) * keep >> chip.decay_bits)

    def saturate(value: Array) -> Array:
        return np.minimum(np.maximum(value, -(1 << chip.state_bits - 1)), (1 << chip.state_bits - 1) - 1)

    spikes, voltages = [], []
    for step in range(stimulus.steps):
        deliver(stimulus.addresses[stimulus.starts[step] : stimulus.starts[step + 1]], step)
        due = sums[step % len(sums)]
        for group in network.populations:
            own = group.addresses
            drive = (due[own] << quantised.shift[own]) + neurons.current_bias[own]
            due[own] = 0
            current[own] = saturate(decay(current[own], neurons.current_keep[own]) + drive)
            risen = saturate(decay(voltage[own], neurons.voltage_keep[own]) + current[own] + neurons.voltage_bias[own])
            fired = risen > neurons.threshold[own]
            after = saturate(risen - neurons.threshold[own]) if network.subtract else neurons.reset[own]
            voltage[own] = np.where(fired, after, risen)
            addresses = group.first + np.flatnonzero(fired)
            deliver(addresses, step)
            spikes.append(step * count + addresses)
        voltages.append(voltage[readouts])
    every = np.concatenate(spikes)
    return Trace(every, select(every, network.output_addresses(spiking=True), count), np.array(voltages))
