"""Choosing among placements by timing them on made-up samples, where estimates are too rough."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.formats import lane_count
from gridbeat.spiking.network import Group, Network
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.network.reference import run_reference
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.spreading import Spreader
from gridbeat.spiking.stimulus import Signals, Stimulus
from gridbeat.spiking.tables import build_tables
from gridbeat.spiking.trace import Trace

SAMPLES = ((0.9, np.inf), (0.1, 0.3), (0.9, 0.12))
"""The rate of events in the middle of an image, and the squared radius at which it is down to 1 / e."""
STEPS = 8
MOST_SPIKES = 8
MOST_ADDRESSES, MOST_SYNAPSES = 1 << 16, 1 << 22
"""These three keep the trials to a few seconds."""
TOLERATED = 1.03
"""Up to this share of a smaller chip's cycles counts as no slower."""
KEPT_SIMULATORS = 8


class _Trial(NamedTuple):
    placement: bytes
    cycles: Array
    """For each of SAMPLES."""

    def rank(self, to_match: Array) -> tuple[float, float]:
        return max(TOLERATED, (self.cycles / to_match).max()), np.exp(np.log(self.cycles).mean())


def worth_trying(network: Network) -> bool:
    """The load on a convolution's tiles depends on where the spikes are, which estimates follow poorly."""
    small = network.address_count <= MOST_ADDRESSES and network.synapse_count <= MOST_SYNAPSES
    return small and bool(network.projections)


class Trials:
    """A chip takes the spreader's placement, or inherits that of a chip with half its cores or half its lanes."""

    def __init__(self, quantised: Quantised, spreader: Spreader) -> None:
        from gridbeat.spiking.sim import Simulator

        self.quantised, self.spreader, chip = quantised, spreader, quantised.chip
        self.chosen: dict[tuple[int, int], _Trial | None] = {}
        self.timed: dict[tuple[bytes, int, int], _Trial] = {}
        # The host port's tables for one lane give the order of its packets for any number.
        one_lane = chip.model_copy(update={"router_lanes": 1, "input_fanout": chip.input_fanout * chip.cores})
        self.simulator = lru_cache(KEPT_SIMULATORS)(
            lambda core: Simulator(build_tables(replace(quantised, chip=one_lane), np.frombuffer(core, np.int64)))
        )

    def place(self, chip: Spiking) -> Array | None:
        """Each neuron's core."""
        trial = self._best(chip)
        return None if trial is None else np.frombuffer(trial.placement, np.int64).copy()

    @cached_property
    def _runs(self) -> list[tuple[Stimulus, Trace]]:
        return list(_made_up_runs(self.quantised))

    def _best(self, chip: Spiking) -> _Trial | None:
        if (size := (chip.cores, chip.router_lanes)) not in self.chosen:
            core = self.spreader.place(chip)
            self.chosen[size] = None if core is None else self._choose(core.astype(np.int64).tobytes(), chip)
        return self.chosen[size]

    def _choose(self, placement: bytes, chip: Spiking) -> _Trial:
        """That which is least behind the smaller chips on its worst sample, and then the fastest on average."""
        halves = [trial for half in _halves(chip) if (trial := self._best(half))]
        new = self._time(placement, chip)
        if not halves:
            return new
        to_match = np.min([half.cycles for half in halves], axis=0)
        old = min((self._time(half.placement, chip) for half in halves), key=lambda each: each.rank(to_match))
        (new_worst, new_mean), (old_worst, old_mean) = new.rank(to_match), old.rank(to_match)
        return new if new_worst <= old_worst and new_mean < old_mean else old

    def _time(self, placement: bytes, chip: Spiking) -> _Trial:
        lanes, host_lane = lane_count(chip), chip.cores % lane_count(chip)
        if (key := (placement, lanes, host_lane)) not in self.timed:
            cycles = [self.simulator(placement).on_router(*run, lanes, host_lane) for run in self._runs]
            self.timed[key] = _Trial(placement, np.array(cycles))
        return self.timed[key]


def _halves(chip: Spiking) -> Iterator[Spiking]:
    """Only splitting every lane in two is sure to overfill no lane's table, so an odd number is not halved."""
    if chip.cores > 1:
        yield chip.model_copy(update={"cores": -(-chip.cores // 2)})
    if chip.router_lanes % 2 == 0:
        yield chip.model_copy(update={"router_lanes": chip.router_lanes // 2})


def _made_up_runs(quantised: Quantised) -> Iterator[tuple[Stimulus, Trace]]:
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
