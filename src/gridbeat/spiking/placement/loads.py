"""What a placement asks of each core, and what it costs in packets and cycles."""

from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network import Array, Network

RATE = 0.05
"""The share of steps in which a neuron or input is assumed to spike. Placement sees no samples."""
BARRIER_CYCLES = 12
SLOWER_FOR_FEWER_PACKETS = 1.1

Option = TypeVar("Option")


def nearly_fastest(timed: list[tuple[float, Option]]) -> list[Option]:
    allowed = min(cycles for cycles, _ in timed) * SLOWER_FOR_FEWER_PACKETS
    return [option for cycles, option in timed if cycles <= allowed]


def membership(group: Array) -> sparse.csr_array:
    """A row for each member, with a 1 in its group's column."""
    return sparse.csr_array((np.ones(len(group), np.int32), group, np.arange(len(group) + 1)))


class Wiring:
    """Who reaches whom. Each matrix counts synapses."""

    def __init__(self, network: Network) -> None:
        self.network = network
        synapses, shape = network.synapses, (network.address_count, network.neuron_count)
        self.targets = sparse.csr_array((np.ones(len(synapses), np.int32), synapses.target, synapses.start), shape)
        self.sources = self.targets.T.tocsr()
        self.fan_in = np.diff(self.sources.indptr)
        self.to_host = np.zeros(network.neuron_count, np.int64)
        self.to_host[network.output_addresses(spiking=True)] = 1
        # Inputs are level 0.
        self.level = np.zeros(network.address_count, np.int64)
        self.level[: shape[1]] = 1 + np.searchsorted(network.level_ends, np.arange(shape[1]), side="right")

    def sources_of(self, neuron: int) -> Array:
        return self.sources.indices[self.sources.indptr[neuron] : self.sources.indptr[neuron + 1]]

    def targets_of(self, address: int) -> Array:
        return self.targets.indices[self.targets.indptr[address] : self.targets.indptr[address + 1]]


class Loads:
    """A placement: `core` gives each neuron's. The cores in use are numbered from 0, with no gap."""

    def __init__(self, wiring: Wiring, core: Array) -> None:
        self.wiring = wiring
        self.core = np.unique(core, return_inverse=True)[1]
        self.used = int(self.core.max()) + 1
        neurons = len(core)
        self.packets = (wiring.targets @ membership(self.core)).tocoo()
        """An entry for each address and each core that holds targets of it: how many."""
        self.sender = np.append(self.core, np.full(len(wiring.level) - neurons, self.used))[self.packets.row]
        self.fanout = np.bincount(self.packets.row, minlength=neurons)[:neurons] + wiring.to_host

    def needs(self) -> dict[str, int]:
        """The least value of each chip key that holds this placement."""
        return {
            "neurons_per_core": int(np.bincount(self.core).max()),
            "synapses_per_core": int(np.bincount(self.core, self.wiring.fan_in).max()),
            "sources_per_core": int(np.bincount(self.packets.col).max(initial=0)),
            "fanout_per_core": int(np.bincount(self.core, self.fanout).max()),
            "input_fanout": int(np.count_nonzero(self.sender == self.used)),
        }

    def fits(self, chip: Spiking) -> bool:
        return all(need <= getattr(chip, key) for key, need in self.needs().items())

    @cached_property
    def routed(self) -> int:
        """Packets through the router if every neuron and input spiked once."""
        return int(np.count_nonzero(self.sender != self.packets.col))

    def cycles(self, chip: Spiking) -> float:
        """A rough step: at each level the fullest core's updates, then the slowest of delivery, sending and routing."""
        levels = int(self.wiring.level.max()) + 1
        level = self.wiring.level[self.packets.row]

        def by_level(level: Array, unit: Array, weights: Array | None = None) -> Array:
            return np.bincount(level * (self.used + 1) + unit, weights, levels * (self.used + 1)).reshape(levels, -1)

        updates = by_level(self.wiring.level[: len(self.core)], self.core).max(1)
        delivery = by_level(level, self.packets.col, self.packets.data).max(1)
        sending = by_level(level, self.sender).max(1)
        routing = by_level(level, self.sender, self.sender != self.packets.col).sum(1) / chip.router_lanes
        return float((BARRIER_CYCLES + updates + RATE * np.maximum.reduce([delivery, sending, routing])).sum())
