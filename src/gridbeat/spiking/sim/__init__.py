"""The cycle-exact simulator, which runs from the cores' tables."""

from typing import NamedTuple

import numpy as np

from gridbeat.spiking.formats import Table
from gridbeat.spiking.network import Array, run_starts
from gridbeat.spiking.sim.decode import PACKET, decode_constants, decode_wires
from gridbeat.spiking.sim.kernel import FIFO_SLOT, NEVER, UNIT, run_steps
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.tables import Tables
from gridbeat.spiking.trace import COUNTERS, Trace, select, step_blocks


class LoadedChip(NamedTuple):
    constants: Array
    level_sizes: Array
    """[level, unit]. Level 0 is the inputs', and has no neurons."""
    level_ends: Array
    readouts: Array
    top: int
    decay_bits: int
    depth: int
    lanes: int


class State(NamedTuple):
    neurons: Array
    """[current or voltage, address]"""
    sums: Array
    fired: Array
    units: Array
    fifos: Array
    queues: Array
    senders: Array
    registers: Array
    """The cycle, and the unit that the router granted last."""


class Sample(NamedTuple):
    starts: Array
    events: Array
    voltages: Array
    step_ends: Array


class Simulator:
    def __init__(self, tables: Tables) -> None:
        chip, used = tables.formats.chip, len(tables.cores)
        settings = {name: int(value[0]) for name, value in tables.host_fields(Table.SETTINGS).items()}
        self.ring_steps = settings["ring_mask"] + 1
        self.clearing_cycles = 1 + (settings["last_slot"] + 1) * self.ring_steps
        self.wires = decode_wires(tables)

        sizes = np.zeros((settings["last_level"] + 2, used + 1), np.int64)
        for core in range(used):
            sizes[1:, core] = np.diff(tables.core_fields(core, Table.LEVELS)["end"], prepend=0)
        read = tables.host_fields(Table.READOUTS)
        first_slots = run_starts(sizes.sum(axis=0))
        self.chip = LoadedChip(
            constants=decode_constants(tables),
            level_sizes=sizes,
            level_ends=np.cumsum(sizes.sum(axis=1)),
            readouts=np.concatenate(tables.addresses)[first_slots[read["core"]] + read["slot"]],
            top=(1 << chip.state_bits - 1) - 1,
            decay_bits=chip.decay_bits,
            depth=chip.fifo_depth,
            lanes=chip.router_lanes,
        )
        self.neurons = tables.neuron_count
        self.fanout: Array = np.diff(self.wires.packet_start.astype(np.int64))
        self.queue_starts = run_starts(np.array([len(images[Table.FANOUT]) for images in tables.cores]))
        self.to_host = np.repeat(np.arange(len(self.fanout)), self.fanout)[self.wires.packets["destination"] == used]

    def run(self, stimulus: Stimulus) -> Trace:
        state = self._cleared(stimulus)
        voltages = np.empty((stimulus.steps, len(self.chip.readouts)), np.int64)
        sample = Sample(stimulus.starts, stimulus.addresses, voltages, np.empty(stimulus.steps, np.int64))
        blocks = []
        for first, end in step_blocks(stimulus.steps, self.neurons):
            spikes = np.empty((end - first) * self.neurons, np.int64)
            blocks.append(spikes[: run_steps(self.chip, self.wires, state, sample, first, end, spikes)].copy())
        every = np.concatenate(blocks)
        counters = np.stack([state.units[name] for name in COUNTERS], axis=1)
        return Trace(every, select(every, self.to_host, self.neurons), voltages, sample.step_ends, counters)

    def _cleared(self, stimulus: Stimulus) -> State:
        units = np.zeros(len(self.queue_starts), UNIT)
        units["queue"], units["local_due"] = self.queue_starts, NEVER
        most_input_packets = np.diff(run_starts(self.fanout[stimulus.addresses])[stimulus.starts]).max()
        return State(
            neurons=np.zeros((2, self.neurons), np.int32),
            sums=np.zeros(self.ring_steps * self.wires.row, np.int32),
            fired=np.zeros(-(-self.neurons // 8) * 8, np.uint8),
            units=units,
            fifos=np.zeros((len(units), 1 << self.chip.depth.bit_length()), FIFO_SLOT),
            queues=np.empty(self.queue_starts[-1] + most_input_packets, PACKET),
            senders=np.empty(len(units), np.int64),
            registers=np.array([self.clearing_cycles, -1]),
        )
