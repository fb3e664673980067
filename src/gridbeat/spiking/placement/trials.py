"""Choosing among placements by timing them on made-up samples, where estimates are too rough."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gridbeat.spiking.network import Group, Network
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.network.reference import run_reference
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.stimulus import Signals, Stimulus
from gridbeat.spiking.tables import build_tables
from gridbeat.spiking.trace import Trace

SAMPLES = ((0.9, np.inf), (0.1, 0.3), (0.9, 0.12))
"""The rate of events in the middle of an image, and the squared radius at which it is down to 1 / e."""
STEPS = 8
MOST_SPIKES = 8
MOST_ADDRESSES, MOST_SYNAPSES = 1 << 16, 1 << 22
"""These three keep the trials to a few seconds."""
TOLERATED, WORTHWHILE = 1.05, 0.97
"""A later placement may take this share of the cycles on any sample, and must take less than that on average."""


def worth_trying(network: Network) -> bool:
    """The load on a convolution's tiles depends on where the spikes are, which estimates follow poorly."""
    small = network.address_count <= MOST_ADDRESSES and network.synapse_count <= MOST_SYNAPSES
    return small and bool(network.projections)


def fastest(quantised: Quantised, placements: list[Array]) -> Array:
    """Of placements on ever more cores. Each gives every neuron's core."""
    from gridbeat.spiking.sim import Simulator

    runs = list(_runs(quantised))
    best, least = placements[0], None
    for core in placements:
        simulator = Simulator(build_tables(quantised, core))
        cycles = np.array([simulator.on_router(*run) for run in runs])
        if least is None or ((cycles <= TOLERATED * least).all() and np.mean(cycles / least) < WORTHWHILE):
            best, least = core, cycles
    return best


def _runs(quantised: Quantised) -> Iterator[tuple[Stimulus, Trace]]:
    network, random = quantised.network, np.random.default_rng(0)
    neurons = replace(network.neurons, most_spikes=np.minimum(network.neurons.most_spikes, MOST_SPIKES))
    calmed = replace(quantised, network=replace(network, neurons=neurons))
    for rate, spread in SAMPLES:
        x = {
            group.name: random.random((1, STEPS, *group.shape)) < rate * np.exp(-_squared_radii(group) / spread)
            for group in network.inputs
        }
        (signal,) = Signals(x, network)
        stimulus = signal.encoded(quantised.most_input, MOST_SPIKES)
        yield stimulus, run_reference(calmed, stimulus)


def _squared_radii(group: Group) -> Array:
    """From the middle of an input's image, whose sides lie at 1. The first axis counts channels."""
    axes = np.ix_(*((2 * np.arange(size) + 1) / size - 1 for size in group.shape[1:]))
    return sum((axis**2 for axis in axes), np.zeros(()))
