"""The cores' tables, followed once from fan-out entry to synapse and laid out for the kernel."""

from typing import NamedTuple

import numpy as np

from gridbeat.spiking.formats import DIRECTORY_SPAN, Table
from gridbeat.spiking.network import Array, as_indices, expand_runs, run_starts
from gridbeat.spiking.tables import Tables

PACKET = np.dtype([("destination", np.uint32), ("synapses", np.uint32)])
CONSTANTS = ("current_keep", "voltage_keep", "current_bias", "voltage_bias", "threshold", "reset", "shift", "subtract")


class Wires(NamedTuple):
    """What a spike of each address sets off. Units are the cores in use, then the host port."""

    owner: Array
    packet_start: Array
    packets: Array
    synapse_start: Array
    place: Array
    """A synapse's delay * `row` + the address of its target."""
    weight: Array
    row: int


def decode_constants(tables: Tables) -> Array:
    """[one of CONSTANTS, address]"""
    constants = np.zeros((len(CONSTANTS), tables.neuron_count), np.int32)
    for core, addresses in enumerate(tables.addresses):
        for table in (Table.DECAYS, Table.BIASES, Table.THRESHOLDS):
            for name, values in tables.core_fields(core, table).items():
                constants[CONSTANTS.index(name), addresses] = values
    return constants


def decode_wires(tables: Tables) -> Wires:
    used, neurons = len(tables.cores), tables.neuron_count
    row = 1 << (neurons - 1).bit_length()
    senders = [(tables.core_fields(core, Table.RUNS), tables.core_fields(core, Table.FANOUT)) for core in range(used)]
    senders.append((tables.host_fields(Table.RUNS), tables.host_fields(Table.FANOUT)))
    owned = [*tables.addresses, neurons + np.arange(len(tables.host[Table.RUNS]))]

    owner = np.empty(sum(map(len, owned)), np.uint32)
    counts = np.empty(len(owner), np.int64)
    for unit, (addresses, (runs, _)) in enumerate(zip(owned, senders, strict=True)):
        owner[addresses], counts[addresses] = unit, runs["count"]
    packet_start = run_starts(counts)
    packets = np.zeros(packet_start[-1], PACKET)
    presynaptic = np.empty(len(packets), np.int64)
    for addresses, (runs, fanout) in zip(owned, senders, strict=True):
        here, entry = expand_runs(packet_start[addresses], runs["count"]), expand_runs(runs["start"], runs["count"])
        packets["destination"][here] = np.minimum(fanout["core"][entry], used)
        presynaptic[here] = fanout["neuron"][entry]

    by_destination = np.argsort(packets["destination"], kind="stable")
    arrivals = np.split(by_destination, np.searchsorted(packets["destination"][by_destination], np.arange(used) + 1))
    first_synapse = np.empty(len(packets), np.int64)
    for core, here in enumerate(arrivals[:used]):
        first_synapse[here], packets["synapses"][here] = _look_up(tables, core, presynaptic[here])
    offsets = run_starts(packets["synapses"])
    place, weight = np.empty(offsets[-1], np.uint64), np.empty(offsets[-1], np.int16)
    for core, here in enumerate(arrivals[:used]):
        lengths, synapses = packets["synapses"][here].astype(np.int64), tables.core_fields(core, Table.SYNAPSES)
        out, entry = expand_runs(offsets[here], lengths), expand_runs(first_synapse[here], lengths)
        place[out] = synapses["delay"][entry] * row + tables.addresses[core][synapses["slot"][entry]]
        weight[out] = synapses["weight"][entry]
    place = as_indices(place)
    return Wires(
        owner, packet_start.astype(np.uint64), packets, offsets[packet_start].astype(np.uint64), place, weight, row
    )


def _look_up(tables: Tables, core: int, presynaptic: Array) -> tuple[Array, Array]:
    """As the local topology block does: the first synapse and the number of them."""
    directory, sources = tables.core_fields(core, Table.DIRECTORY), tables.core_fields(core, Table.SOURCES)
    word, bit = np.divmod(presynaptic, DIRECTORY_SPAN)
    entry = directory["before"][word] + np.bitwise_count(directory["present"][word] & (1 << bit) - 1)
    return sources["start"][entry], sources["count"][entry]
