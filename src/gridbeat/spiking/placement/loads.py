"""What a placement of listed synapses asks of each core."""

from functools import cached_property

import numpy as np
from scipy import sparse

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.formats import lane_count
from gridbeat.spiking.network import Network
from gridbeat.spiking.network.runs import Array


def membership(group: Array, groups: int | None = None) -> sparse.csr_array:
    """A row for each member, with a 1 in its group's column."""
    shape = (len(group), groups or group.max() + 1)
    return sparse.csr_array((np.ones(len(group), np.int32), group, np.arange(len(group) + 1)), shape)


class Wiring:
    """Who reaches whom. Each matrix counts the synapses that no projection holds."""

    def __init__(self, network: Network) -> None:
        self.network = network
        synapses, shape = network.synapses, (network.address_count, network.neuron_count)
        self.targets = sparse.csr_array((np.ones(len(synapses), np.int32), synapses.target, synapses.start), shape)
        self.sources = self.targets.T.tocsr()
        self.fan_in = np.diff(self.sources.indptr)
        self.to_host = np.zeros(network.neuron_count, np.int64)
        self.to_host[network.output_addresses(spiking=True)] = 1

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
        self.sender = np.append(self.core, np.full(wiring.network.address_count - neurons, self.used))[self.packets.row]
        self.fanout = np.bincount(self.packets.row, minlength=neurons)[:neurons] + wiring.to_host

    def needs(self, chip: Spiking) -> dict[str, int]:
        """The least value of each chip key that holds this placement."""
        return {
            "neurons_per_core": int(np.bincount(self.core).max()),
            "synapses_per_core": int(np.bincount(self.core, self.wiring.fan_in).max()),
            "sources_per_core": int(np.bincount(self.packets.col).max(initial=0)),
            "fanout_per_core": int(np.bincount(self.core, self.fanout).max()),
            "input_fanout": int(
                np.bincount(self.packets.col[self.sender == self.used] % lane_count(chip)).max(initial=0)
            ),
        }

    def fits(self, chip: Spiking) -> bool:
        return all(need <= getattr(chip, key) for key, need in self.needs(chip).items())

    @cached_property
    def routed(self) -> int:
        """Packets through the router if every neuron and input spiked once."""
        return int(np.count_nonzero(self.sender != self.packets.col))
