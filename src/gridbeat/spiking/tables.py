"""The words in the chip's memories: all that the simulator and the circuit see of a network."""

from dataclasses import dataclass

import numpy as np

from gridbeat.spiking.formats import DIRECTORY_SPAN, Formats, Table
from gridbeat.spiking.network import Array, run_starts
from gridbeat.spiking.network.quantise import Quantised

Images = dict[Table, Array]


@dataclass(frozen=True)
class Tables:
    formats: Formats
    cores: tuple[Images, ...]
    """Of the cores in use."""
    host: Images
    addresses: tuple[Array, ...]
    """The symbol table: the address of the neuron in each slot of each core."""

    @property
    def neuron_count(self) -> int:
        return sum(map(len, self.addresses))

    def core_fields(self, core: int, table: Table) -> dict[str, Array]:
        return self.formats.core[table].unpack(self.cores[core][table])

    def host_fields(self, table: Table) -> dict[str, Array]:
        return self.formats.host[table].unpack(self.host[table])

    def listened_to(self, core: int) -> Array:
        """The address that each entry of a core's SOURCES belongs to."""
        return np.flatnonzero(
            self.core_fields(core, Table.DIRECTORY)["present"][:, None] >> np.arange(DIRECTORY_SPAN) & 1
        )


def build_tables(quantised: Quantised, core: Array) -> Tables:
    """`core` gives each neuron's, with no empty core below the last."""
    network, formats = quantised.network, Formats(quantised.chip)
    synapses, used = network.synapses, int(core.max()) + 1
    members = _split_by(core, used)
    slot = np.empty_like(core)
    for neurons in members:
        slot[neurons] = np.arange(len(neurons))

    cores, listened = [], []
    for neurons, own in zip(members, _split_by(core[synapses.target], used), strict=True):
        sources, counts = np.unique(synapses.source[own], return_counts=True)
        listened.append(sources)
        fields = {
            **_neuron_fields(quantised, neurons),
            Table.DIRECTORY: _directory(sources, network.address_count),
            Table.SOURCES: _runs(counts),
            Table.SYNAPSES: {
                "slot": slot[synapses.target[own]],
                "delay": synapses.delay[own],
                "weight": quantised.weight[own],
            },
        }
        cores.append({table: formats.core[table].pack(**values) for table, values in fields.items()})

    listened.append(network.output_addresses(spiking=True))
    inputs = np.arange(network.neuron_count, network.address_count)
    *core_sending, host_sending = _sending(listened, [*members, inputs], quantised.chip.cores)
    for images, fields in zip(cores, core_sending, strict=True):
        images.update({table: formats.core[table].pack(**values) for table, values in fields.items()})
    readouts = network.output_addresses(spiking=False)
    settings = {
        "last_level": len(network.level_ends) - 1,
        "last_slot": slot.max(),
        "ring_mask": synapses.ring_steps - 1,
        "readouts": len(readouts),
    }
    host = {**host_sending, Table.READOUTS: {"core": core[readouts], "slot": slot[readouts]}, Table.SETTINGS: settings}
    host_images = {table: formats.host[table].pack(**values) for table, values in host.items()}
    return Tables(formats, tuple(cores), host_images, tuple(members))


def _split_by(unit: Array, units: int) -> list[Array]:
    """For each unit, the indices that name it, in order."""
    order = np.argsort(unit.astype(np.uint16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(unit, minlength=units))[:-1])


def _runs(counts: Array) -> dict[str, Array]:
    return {"start": run_starts(counts)[:-1], "count": counts}


def _neuron_fields(quantised: Quantised, neurons: Array) -> dict[Table, dict[str, Array]]:
    constants = {name: values[neurons] for name, values in vars(quantised.neurons).items()}
    constants |= {"shift": quantised.shift[neurons], "subtract": np.array(quantised.network.subtract)}
    levels = {"end": np.searchsorted(neurons, quantised.network.level_ends)}
    return {Table.LEVELS: levels, Table.DECAYS: constants, Table.BIASES: constants, Table.THRESHOLDS: constants}


def _directory(sources: Array, addresses: int) -> dict[str, Array]:
    word, bit = np.divmod(sources.astype(np.int64), DIRECTORY_SPAN)
    words = -(-addresses // DIRECTORY_SPAN)
    return {"present": np.bincount(word, 1 << bit, words), "before": np.searchsorted(word, np.arange(words))}


def _sending(listened: list[Array], owned: list[Array], host_number: int) -> list[dict[Table, dict[str, Array]]]:
    """Each unit's RUNS and FANOUT, from the addresses that each listens to and owns. The host port is last in both."""
    units = len(owned)
    owner = np.empty(sum(map(len, owned)), np.int64)
    for unit, addresses in enumerate(owned):
        owner[addresses] = unit
    address = np.concatenate(listened)
    destination = np.repeat(np.arange(units), [len(addresses) for addresses in listened])
    # Each core starts with the one after it, so that they do not all ask for the same destination at once.
    order = np.lexsort(((destination - owner[address] - 1) % units, address))
    address, destination = address[order], np.where(destination == units - 1, host_number, destination)[order]
    counts = np.bincount(address, minlength=len(owner))
    return [
        {Table.RUNS: _runs(counts[addresses]), Table.FANOUT: {"core": destination[own], "neuron": address[own]}}
        for addresses, own in zip(owned, _split_by(owner[address], units), strict=True)
    ]
