"""The spiking chip's AXI wrapper and C runtime, and a network as tables for it."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from gridbeat.spiking.bench.streams import heard_inputs, loads_of
from gridbeat.spiking.network import Network
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.tables import Tables
from gridbeat.toolchain.c_source import runtime_files

WRAPPER = Path(__file__).with_name("gridbeat_spiking_axi.v")


def c_runtime(network: Network, tables: Tables, volts: Array) -> dict[str, str]:
    """The text of each file. `volts` is what one count of each neuron's state is worth."""
    loads, entries, halves = loads_of(tables), [], []
    for part in np.split(loads, np.flatnonzero(loads["index"] == 0)[1:]):
        words, wide = part["word"], bool((part["word"] >> 32).any())
        entries.append((int(part["unit"][0]) << 16 | int(part["table"][0]), len(part), 1 + wide))
        halves += (np.stack([words >> 32, words & 0xFFFF_FFFF], 1).ravel() if wide else words).tolist()
    firing, read = network.output_addresses(spiking=True), network.output_addresses(spiking=False)
    bounds = [*np.flatnonzero(np.diff(firing, prepend=-2) != 1).tolist(), len(firing)]
    ends = [(each.name, each.shape, "the inputs", each.first - network.neuron_count) for each in network.inputs]
    for each in network.outputs:
        where, addresses = ("in `spikes`", firing) if each.spiking else ("in `voltages`", read)
        ends.append((each.name, each.shape, where, int(np.searchsorted(addresses, each.first))))
    return runtime_files(
        Path(__file__).parent,
        tables=entries,
        halves=map("{:#x}".format, halves),
        heard=np.packbits(heard_inputs(tables), bitorder="little").tolist(),
        runs=[(int(firing[first]), end - first, first) for first, end in pairwise(bounds)],
        input_count=network.address_count - network.neuron_count,
        spike_count=len(firing),
        volts=volts[read].tolist(),
        rest=network.rest[read].tolist(),
        ends=ends,
    )
