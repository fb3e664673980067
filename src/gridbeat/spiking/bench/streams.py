"""What a host sends to the chip: table writes, then commands."""

import numpy as np

from gridbeat.spiking.formats import CODE_AT, Command, Table
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.tables import Tables

LOAD = np.dtype([("unit", np.uint16), ("table", np.uint16), ("index", np.uint32), ("word", np.uint64)])
COMMAND = np.dtype([("kind", np.uint32), ("data", np.uint32)])


def loads_of(tables: Tables) -> Array:
    unused = {Table.LEVELS: np.zeros_like(tables.cores[0][Table.LEVELS])}
    units = [
        *tables.cores,
        *[unused] * (tables.formats.chip.cores - len(tables.cores)),
        tables.host | tables.lanes[0],
        *tables.lanes[1:],
    ]
    parts = []
    for unit, images in enumerate(units):
        for table, words in images.items():
            part = np.empty(len(words), LOAD)
            part["unit"], part["table"], part["index"], part["word"] = unit, table, np.arange(len(words)), words
            parts.append(part)
    return np.concatenate(parts)


def heard_inputs(tables: Tables) -> Array:
    """Whether each input has a synapse."""
    return np.any([tables.lane_fields(lane, Table.RUNS)["count"] for lane in range(len(tables.lanes))], axis=0)


def events_of(tables: Tables, stimulus: Stimulus) -> Array:
    """The data of each event's command."""
    return stimulus.addresses - tables.neuron_count | stimulus.codes.view(np.uint8).astype(np.int64) << CODE_AT


def commands_of(tables: Tables, stimulus: Stimulus) -> Array:
    """One sample. The host keeps back the events of inputs that have no synapse."""
    heard = heard_inputs(tables)[stimulus.addresses - tables.neuron_count]
    steps = stimulus.event_steps[heard]
    commands = np.zeros(1 + len(steps) + stimulus.steps, COMMAND)
    commands["kind"] = Command.STEP
    commands[0] = Command.START_FRACTIONAL if stimulus.fraction_bits else Command.START, stimulus.fraction_bits
    at = 1 + np.arange(len(steps)) + steps
    commands["kind"][at], commands["data"][at] = Command.SPIKE, events_of(tables, stimulus)[heard]
    return commands


def patience(tables: Tables, stimulus: Stimulus) -> int:
    """More cycles than any step can take, even if nothing on the chip overlapped. A longer step is a hang."""
    cores = range(len(tables.cores))
    words = sum(len(image) for images in (*tables.cores, tables.host) for image in images.values())
    synapses = [tables.source_synapses(core)[0] for core in cores]
    spikes = max(int(tables.core_fields(core, Table.RESETS)["most_spikes"].max()) for core in cores)
    inputs = int(np.diff(stimulus.starts).max()) * sum(int(each.max(initial=0)) + 8 for each in synapses)
    clearing = max(map(len, tables.addresses)) * 2 * (tables.formats.chip.max_delay + 1)
    return 1000 + spikes * (16 * words + sum(int(each.sum()) for each in synapses)) + inputs + clearing
