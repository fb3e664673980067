"""The words in the chip's memories: all that the simulator and the circuit see of a network."""

from dataclasses import dataclass

import numpy as np

from gridbeat.spiking.formats import DIRECTORY_SPAN, Format, Formats, Table
from gridbeat.spiking.network import Network
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.network.runs import Array, run_starts, split_by
from gridbeat.spiking.spans import Fields, tile_fields

Images = dict[Table, Array]


@dataclass(frozen=True)
class Tables:
    formats: Formats
    cores: tuple[Images, ...]
    """Of the cores in use."""
    host: Images
    lanes: tuple[Images, ...]
    """Of the host port's lanes."""
    addresses: tuple[Array, ...]
    """The symbol table: the address of the neuron in each slot of each core."""

    @property
    def neuron_count(self) -> int:
        return sum(map(len, self.addresses))

    def core_fields(self, core: int, table: Table) -> dict[str, Array]:
        return self.formats.core[table].unpack(self.cores[core][table])

    def host_fields(self, table: Table) -> dict[str, Array]:
        return self.formats.host[table].unpack(self.host[table])

    def lane_fields(self, lane: int, table: Table) -> dict[str, Array]:
        return self.formats.lane[table].unpack(self.lanes[lane][table])

    def listened_to(self, core: int) -> Array:
        """The address that each entry of a core's SOURCES belongs to."""
        present = self.core_fields(core, Table.DIRECTORY)["present"].astype(f"<u{DIRECTORY_SPAN // 8}")
        return np.flatnonzero(np.unpackbits(present.view(np.uint8), bitorder="little"))

    def source_synapses(self, core: int) -> tuple[Array, Array]:
        """For each entry of a core's SOURCES: its synapses, and those of them before its last span."""
        origins, before = (
            self.core_fields(core, Table.ORIGINS),
            run_starts(self.core_fields(core, Table.SPANS)["count"]),
        )
        start, spans = origins["start"], origins["count"]
        shared, lead = (before[start + count] - before[start] for count in (spans, np.maximum(spans - 1, 0)))
        return np.where(spans, shared, self.core_fields(core, Table.SOURCES)["count"]), lead


def build_tables(quantised: Quantised, core: Array) -> Tables:
    """`core` gives each neuron's, with no empty core below the last. A core's part of a convolution is a tile."""
    network, formats = quantised.network, Formats(quantised.chip)
    used, order = int(core.max()) + 1, network.pixel_order
    members = [order[own] for own in split_by(core[order], used)]
    slot = np.empty_like(core)
    for neurons in members:
        slot[neurons] = np.arange(len(neurons))

    cores, listened = [], []
    for neurons, synapses in zip(members, split_by(core[network.synapses.target], used), strict=True):
        sources, fields = _listening(network, neurons, synapses, slot)
        listened.append(sources.astype(np.int32))
        cores.append(_packed(formats.core, _neuron_fields(quantised, neurons) | fields))
    for images, fields in zip(cores, _sending(network, listened, core, slot, formats), strict=True):
        images |= _packed(formats.core, fields)

    readouts = network.output_addresses(spiking=False)
    settings = {
        "last_level": len(network.level_ends) - 1,
        "last_slot": slot.max(),
        "ring_mask": network.ring_steps - 1,
        "readouts": len(readouts),
    }
    host = {Table.READOUTS: {"core": core[readouts], "slot": slot[readouts]}, Table.SETTINGS: settings}
    lanes = (
        _packed(formats.lane, _lane_fields(network, listened, lane, formats.lanes))
        for lane in range(formats.input_lanes)
    )
    return Tables(formats, tuple(cores), _packed(formats.host, host), tuple(lanes), tuple(members))


def _packed(formats: dict[Table, Format], fields: Fields) -> Images:
    return {table: formats[table].pack(**values) for table, values in fields.items()}


def _runs(counts: Array) -> dict[str, Array]:
    return {"start": run_starts(counts)[:-1], "count": counts}


def _neuron_fields(quantised: Quantised, neurons: Array) -> Fields:
    constants = {name: values[neurons] for name, values in vars(quantised.network.neurons).items()}
    constants["shift"] = quantised.shift[neurons]
    levels = {"end": np.searchsorted(np.sort(neurons), quantised.network.level_ends)}
    return {Table.LEVELS: levels} | dict.fromkeys(
        (Table.DECAYS, Table.BIASES, Table.THRESHOLDS, Table.RESETS), constants
    )


def _listening(network: Network, neurons: Array, own: Array, slot: Array) -> tuple[Array, Fields]:
    """The addresses that a core hears, and its tables from those to weights. `own` is its listed synapses."""
    synapses = network.synapses
    heard, counts = np.unique(synapses.source[own], return_counts=True)
    listed: Fields = {
        Table.SYNAPSES: {
            "slot": slot[synapses.target[own]],
            "delay": synapses.delay[own],
            "weight": synapses.weight[own],
        },
        Table.SOURCES: _runs(counts),
        Table.ORIGINS: dict.fromkeys(("start", "count", "slot"), 0 * counts),
        Table.SPANS: dict.fromkeys(("start", "count", "slot"), counts[:0]),
    }
    parts = [(heard, listed)]
    for each in network.projections:
        slots = np.flatnonzero((neurons >= each.target.first) & (neurons < each.target.addresses.stop))
        if len(slots):
            spans, weights = (
                sum(len(part[table]["slot"]) for _, part in parts) for table in (Table.SPANS, Table.SYNAPSES)
            )
            parts.append(tile_fields(each, neurons[slots], {"slot": int(slots[0]), "span": spans, "synapse": weights}))
    sources = np.concatenate([addresses for addresses, _ in parts])
    order = np.argsort(sources, kind="stable")
    fields = {
        table: {name: np.concatenate([part[table][name] for _, part in parts]) for name in names}
        for table, names in listed.items()
    }
    for table in Table.SOURCES, Table.ORIGINS:
        fields[table] = {name: values[order] for name, values in fields[table].items()}
    return sources[order], fields | {Table.DIRECTORY: _directory(sources[order], network.address_count)}


def _directory(sources: Array, addresses: int) -> dict[str, Array]:
    word, bit = np.divmod(sources.astype(np.int64), DIRECTORY_SPAN)
    words = -(-addresses // DIRECTORY_SPAN)
    return {
        "present": np.bincount(word, 1 << bit, words),
        "before": run_starts(np.bincount(word, minlength=words))[:-1],
    }


def _sending(network: Network, listened: list[Array], core: Array, slot: Array, formats: Formats) -> list[Fields]:
    """Each core's RUNS and FANOUT, from the addresses that each listens to."""
    used = len(listened)
    heard = [
        *(sources[sources < len(core)] for sources in listened),
        network.output_addresses(spiking=True).astype(np.int32),
    ]
    address = np.concatenate(heard)
    destination = np.repeat(np.arange(used + 1, dtype=np.int32), [len(addresses) for addresses in heard])
    fields = []
    for sender, (own, neurons) in enumerate(zip(split_by(core[address], used), np.bincount(core), strict=True)):
        # Each core starts with the one after it, so that they do not all ask for the same destination at once.
        own = own[np.lexsort(((destination[own] - sender - 1) % (used + 1), slot[address[own]]))]
        packets = {
            "core": np.where(destination[own] == used, formats.chip.cores, destination[own]),
            "neuron": address[own],
        }
        fields.append({Table.RUNS: _runs(np.bincount(slot[address[own]], minlength=neurons)), Table.FANOUT: packets})
    return fields


def _lane_fields(network: Network, listened: list[Array], lane: int, lanes: int) -> Fields:
    first = network.neuron_count
    heard = [sources[sources >= first] - first for sources in listened[lane::lanes]]
    inputs = np.concatenate([np.zeros(0, np.int32), *heard])
    cores = np.repeat(np.arange(lane, len(listened), lanes), [len(each) for each in heard])
    return {
        Table.RUNS: _runs(np.bincount(inputs, minlength=network.address_count - first)),
        Table.FANOUT: {"core": cores[np.argsort(inputs, kind="stable")]},
        Table.FIRST_INPUT: {"address": np.array(first)},
    }
