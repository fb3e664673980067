"""Filling cores without passing their limits."""

from collections import defaultdict

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.loads import Wiring

HOMELESS = -1


class Packer:
    """One attempt. Fan-out entries depend on where all the other neurons go, so `fanout` is the caller's forecast."""

    def __init__(self, wiring: Wiring, chip: Spiking, fanout: Array) -> None:
        self.wiring = wiring
        self.chip = chip
        self.core = np.full(len(fanout), HOMELESS)
        self.demand = np.stack([np.ones_like(fanout), wiring.fan_in, fanout], axis=1)
        self.room = np.tile([chip.neurons_per_core, chip.synapses_per_core, chip.fanout_per_core], (chip.cores, 1))
        self.heard: dict[int, Array] = defaultdict(lambda: np.zeros(wiring.network.address_count, bool))
        self.source_room = np.full(chip.cores, chip.sources_per_core)

    def in_order(self) -> Array | None:
        """Each core takes the next neurons until it is full."""
        waiting = np.arange(len(self.core))
        for core in range(self.chip.cores):
            waiting = waiting[self._fill(core, waiting) :]
            if not len(waiting):
                return self.core
        return None

    def repair(self, wanted: Array) -> Array | None:
        """`wanted`, except that a full core gives up its least attached neurons to cores that they are wired to."""
        neurons = len(wanted)
        links = self.wiring.targets[:neurons].tocoo()
        inside = np.where(wanted[links.row] == wanted[links.col], 1, -1)
        attachment = np.bincount(links.row, inside, neurons) + np.bincount(links.col, inside, neurons)
        order = np.lexsort((-attachment, wanted))
        for core, members in enumerate(np.split(order, np.cumsum(np.bincount(wanted))[:-1])):
            self._fill(core, members)
        homeless = np.flatnonzero(self.core == HOMELESS)
        largest_first = homeless[np.argsort(-self.wiring.fan_in[homeless], kind="stable")]
        return self.core if all(map(self._settle, largest_first)) else None

    def _fill(self, core: int, neurons: Array) -> int:
        """Puts as many of the first `neurons` as fit in an empty core, and says how many."""
        neurons = neurons[: self.chip.neurons_per_core]
        neurons = neurons[(np.cumsum(self.demand[neurons], axis=0) <= self.room[core]).all(axis=1)]
        rows = self.wiring.sources[neurons]
        sources, first_use = np.unique(rows.indices, return_index=True)
        listener = np.searchsorted(rows.indptr, first_use, side="right") - 1
        listened = np.cumsum(np.bincount(listener, minlength=len(neurons)))
        taken = int(np.count_nonzero(listened <= self.source_room[core]))
        self._put(core, neurons[:taken], sources[listener < taken])
        return taken

    def _settle(self, neuron: int) -> bool:
        sources = np.unique(self.wiring.sources_of(neuron))
        neighbours = self.core[np.append(sources[sources < len(self.core)], self.wiring.targets_of(neuron))]
        pull = np.bincount(neighbours[neighbours != HOMELESS], minlength=self.chip.cores)
        roomy = np.flatnonzero((self.demand[neuron] <= self.room).all(axis=1))
        for core in roomy[np.argsort(-pull[roomy], kind="stable")]:
            new = sources[~self.heard[core][sources]]
            if len(new) <= self.source_room[core]:
                self._put(core, np.array([neuron]), new)
                return True
        return False

    def _put(self, core: int, neurons: Array, new_sources: Array) -> None:
        self.core[neurons] = core
        self.room[core] -= self.demand[neurons].sum(axis=0)
        self.heard[core][new_sources] = True
        self.source_room[core] -= len(new_sources)
