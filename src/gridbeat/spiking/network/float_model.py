"""The network before quantisation, in float64. It is compiled because every run is compared with it."""

from typing import Any

import numba
import numpy as np

from gridbeat.spiking.network import Array, Network, as_indices
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.trace import Trace, select, step_blocks


class FloatModel:
    def __init__(self, network: Network) -> None:
        self.network = network
        synapses = network.synapses
        self.row = 1 << (network.neuron_count - 1).bit_length()
        place = synapses.delay.astype(np.int64) * self.row + synapses.target
        self.synapses = (synapses.start, as_indices(place), synapses.weight)
        self.constants = tuple(np.ascontiguousarray(values, np.float64) for values in vars(network.neurons).values())
        self.readouts = network.output_addresses(spiking=False)

    def run(self, stimulus: Stimulus) -> Trace:
        network, count = self.network, self.network.neuron_count
        state = (np.zeros(network.synapses.ring_steps * self.row), np.zeros(count), np.zeros(count))
        voltages = np.empty((stimulus.steps, len(self.readouts)))
        model = (self.synapses, self.constants, network.subtract, network.level_ends, self.readouts, self.row)
        blocks = []
        for first, end in step_blocks(stimulus.steps, count):
            spikes = np.empty((end - first) * count + 1, np.int64)
            made = _run(*model, state, stimulus.starts, stimulus.addresses, first, end, spikes, voltages)
            blocks.append(spikes[:made].copy())
        every = np.concatenate(blocks)
        return Trace(every, select(every, network.output_addresses(spiking=True), count), voltages)


@numba.njit(cache=True)
def _deliver(synapses: Any, address: int, sums: Array, now: int) -> None:
    start, place, weight = synapses
    for synapse in range(np.uint64(start[address]), np.uint64(start[address + 1])):
        sums[(np.uint64(now) + place[synapse]) & np.uint64(len(sums) - 1)] += weight[synapse]


@numba.njit(cache=True)
def _run(
    synapses: Any,
    constants: Any,
    subtract: bool,
    level_ends: Array,
    readouts: Array,
    row: int,
    state: Any,
    starts: Array,
    events: Array,
    first_step: int,
    end_step: int,
    spikes: Array,
    voltages: Array,
) -> int:
    current_keep, voltage_keep, current_bias, voltage_bias, threshold, reset = constants
    sums, current, voltage = state
    made = 0
    for step in range(first_step, end_step):
        now, base = step * row % len(sums), step * len(voltage)
        for event in range(starts[step], starts[step + 1]):
            _deliver(synapses, events[event], sums, now)
        due = sums[now:]
        first = np.uint64(0)
        for level in range(len(level_ends)):
            end, before = np.uint64(level_ends[level]), made
            for n in range(first, end):
                current[n] = current[n] * current_keep[n] + due[n] + current_bias[n]
                due[n] = 0
            for n in range(first, end):
                voltage[n] = voltage[n] * voltage_keep[n] + current[n] + voltage_bias[n]
            for n in range(first, end):
                if voltage[n] > threshold[n]:
                    voltage[n] = voltage[n] - threshold[n] if subtract else reset[n]
                    spikes[made] = base + np.int64(n)
                    made += 1
            for spike in range(before, made):
                _deliver(synapses, spikes[spike] - base, sums, now)
            first = end
        for readout in range(len(readouts)):
            voltages[step, readout] = voltage[readouts[readout]]
    return made
