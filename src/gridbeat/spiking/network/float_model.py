"""The network before quantisation, in float64. It is compiled because every run is compared with it."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from gridbeat.spiking.jit import SPIKES_AHEAD, compiled, prefetch_synapses
from gridbeat.spiking.network import Network, Reset
from gridbeat.spiking.network.runs import Array, as_indices, run_starts
from gridbeat.spiking.stimulus import Signal
from gridbeat.spiking.trace import Trace, gathered_spikes, select


class Kernels(NamedTuple):
    """Every projection, one after another."""

    shapes: Array
    """[projection]: first source address, channels, sites, filters, and its first entry of `link_start`."""
    link_start: Array
    link_weight: Array
    link_place: Array
    weight: Array


class FloatModel:
    """Neurons are held in `Network.pixel_order`, so that a link of a kernel adds to consecutive sums."""

    def __init__(self, network: Network) -> None:
        self.network = network
        synapses, order = network.synapses, network.pixel_order
        position = np.argsort(order)
        self.row = 1 << (network.neuron_count - 1).bit_length()
        place = synapses.delay.astype(np.int64) * self.row + position[synapses.target]
        self.synapses = (synapses.start, as_indices(place), synapses.weight)
        self.kernels = _kernels(network, self.row)
        self.constants = np.stack([values[order] for values in vars(network.neurons).values()], dtype=np.float64)
        self.features = (
            bool((network.neurons.reset_mode >= Reset.LATE_SET).any()),
            bool(np.isfinite(network.neurons.floor).any()),
        )
        self.readouts = position[network.output_addresses(spiking=False)]

    def run(self, signal: Signal) -> Trace:
        network, count = self.network, self.network.neuron_count
        thresholds = network.neurons.threshold[network.pixel_order].astype(np.float64)
        state = (np.zeros(network.ring_steps * self.row), np.zeros(count), np.zeros(count), thresholds)
        voltages = np.empty((signal.steps, len(self.readouts)))
        model = (self.synapses, self.kernels, self.constants, network.pixel_order, network.level_ends, self.readouts)
        events = (signal.starts, signal.addresses, signal.values)

        def run_steps(first: int, end: int, spikes: Array, counts: Array) -> int:
            return _run(*model, self.features, self.row, state, events, first, end, spikes, counts, voltages)

        every = gathered_spikes(run_steps, signal.steps, count)
        if network.projections:
            every.sort()
        return Trace(every, select(every, network.output_addresses(spiking=True), count), voltages)


def _kernels(network: Network, row: int) -> Kernels:
    nothing = np.zeros(0, np.int64)
    shapes, lengths, link_weights, link_places, weights = [], [nothing], [nothing], [nothing], [np.zeros(0)]
    for each in network.projections:
        kernel, order = each.kernel, np.argsort(each.kernel.site, kind="stable")
        shapes.append((each.source.first, kernel.channels, kernel.sites, kernel.filters, sum(map(len, lengths))))
        lengths.append(np.bincount(kernel.site, minlength=kernel.sites))
        link_weights.append(sum(map(len, weights)) + kernel.tap[order] * kernel.channels * kernel.filters)
        link_places.append(each.delay * row + each.target.first + kernel.pixel[order] * kernel.filters)
        weights.append(kernel.weight.ravel())
    table = np.array(shapes, np.int64).reshape(-1, 5)
    return Kernels(
        table,
        run_starts(np.concatenate(lengths)),
        np.concatenate(link_weights),
        np.concatenate(link_places),
        np.concatenate(weights),
    )


@compiled
def _deliver_shared(kernels: Any, address: int, value: float, sums: Array, now: int) -> None:
    for projection in range(len(kernels.shapes)):
        first, channels, sites, filters, first_site = kernels.shapes[projection]
        if 0 <= address - first < channels * sites:
            channel, site = divmod(address - first, sites)
            for link in range(kernels.link_start[first_site + site], kernels.link_start[first_site + site + 1]):
                place = uint64((now + kernels.link_place[link]) & (len(sums) - 1))
                weight = uint64(kernels.link_weight[link] + channel * filters)
                for n in range(uint64(filters)):
                    sums[place + n] += value * kernels.weight[weight + n]


@compiled
def _run(
    synapses: Any,
    kernels: Any,
    constants: Array,
    addresses: Array,
    level_ends: Array,
    readouts: Array,
    features: Any,
    row: int,
    state: Any,
    events: Any,
    first_step: int,
    end_step: int,
    spikes: Array,
    counts: Array,
    voltages: Array,
) -> int:
    current_keep, voltage_keep, current_bias, voltage_bias = constants[0], constants[1], constants[2], constants[3]
    threshold, reset, floor, mode = constants[4], constants[5], constants[6], constants[7]
    inclusive, most_spikes = constants[8], constants[9]
    start, place, weight = synapses
    starts, inputs, values = events
    sums, current, voltage, to_pass = state
    any_late, any_floor = features
    made = 0

    def deliver(address: int, value: float, now: int) -> None:
        for synapse in range(uint64(start[address]), uint64(start[address + 1])):
            sums[(uint64(now) + place[synapse]) & uint64(len(sums) - 1)] += value * weight[synapse]
        if len(kernels.shapes):
            _deliver_shared(kernels, address, value, sums, now)

    def rise_after_late_resets(n: Any) -> None:
        late = mode[n] if voltage[n] > threshold[n] else -1
        kept = reset[n] if late == Reset.LATE_SET.value else voltage[n] * voltage_keep[n]
        risen = kept + current[n] + voltage_bias[n] - (reset[n] if late == Reset.LATE_SUBTRACT.value else 0)
        voltage[n] = reset[n] if late == Reset.LATE_HOLD.value else risen
        to_pass[n] = 2 * threshold[n] if late == Reset.DOUBLING_SUBTRACT.value else threshold[n]

    for step in range(first_step, end_step):
        now, base = step * row % len(sums), step * len(voltage)
        for event in range(starts[step], starts[step + 1]):
            deliver(inputs[event], values[event], now)
        due = sums[now:]
        first = uint64(0)
        for level in range(len(level_ends)):
            end, before = uint64(level_ends[level]), made
            for n in range(first, end):
                current[n] = current[n] * current_keep[n] + due[n] + current_bias[n]
                due[n] = 0
            if any_late:
                for n in range(first, end):
                    rise_after_late_resets(n)
            else:
                for n in range(first, end):
                    voltage[n] = voltage[n] * voltage_keep[n] + current[n] + voltage_bias[n]
            for n in range(first, end):
                if voltage[n] >= to_pass[n] and (inclusive[n] or voltage[n] > to_pass[n]):
                    fired = min(np.floor(voltage[n] / threshold[n]), most_spikes[n]) if most_spikes[n] > 1 else 1.0
                    if mode[n] == Reset.SET.value:
                        voltage[n] = reset[n]
                    elif mode[n] == Reset.SUBTRACT.value or mode[n] == Reset.DOUBLING_SUBTRACT.value:
                        voltage[n] -= fired * reset[n]
                    spikes[made], counts[made] = base + addresses[n], fired
                    made += 1
            if any_floor:
                for n in range(first, end):
                    voltage[n] = max(voltage[n], floor[n])
            for spike in range(before, made):
                prefetch_synapses(start, place, weight, spikes[min(spike + SPIKES_AHEAD, made - 1)] - base)
                deliver(spikes[spike] - base, np.float64(counts[spike]), now)
            first = end
        for readout in range(len(readouts)):
            voltages[step, readout] = voltage[readouts[readout]]
    return made
