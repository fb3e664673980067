"""Hand-written programs, and views of the simulator's memories by the instruction set's own addresses."""

from dataclasses import replace

import numpy as np

from gridbeat.chip import load_chip
from gridbeat.npu import machine
from gridbeat.npu.binary import Binary, DramRange
from gridbeat.npu.machine.geometry import TABLE_COUNT, geometry_of, round_up
from gridbeat.npu.sim import Simulator

DRAM_BYTES = 1 << 16
DATA_BYTE = 1 << 14
"""DRAM from here on is free of instructions."""


def geometry(processors=1, rows=16, cols=16, port_bytes=16, dram_bytes=16, lanes=1, dram_latency=8, wide=False):
    settings = {"npu.processors": processors, "npu.rows": rows, "npu.cols": cols, "npu.activation_lanes": lanes}
    settings |= {"memory.port_bytes": port_bytes, "memory.dram_bytes": dram_bytes, "memory.buffer_kib": 64}
    return geometry_of(load_chip("tiny", {**settings, "memory.dram_latency": dram_latency, "npu.wide": wide}))


GEOMETRIES = {
    "one tile a word": geometry(2),
    "four tiles a word": geometry(2, rows=19, cols=7, port_bytes=32, dram_bytes=8),
    "five words a tile": geometry(2, rows=17, cols=37, port_bytes=8, dram_bytes=32),
}
WIDE_GEOMETRIES = {
    "one tile a word": geometry(3, rows=3, cols=4, port_bytes=4, dram_bytes=4, wide=True),
    "two tiles a word": geometry(4, rows=4, cols=6, port_bytes=16, dram_bytes=8, wide=True),
    "eight tiles a word": replace(geometry(1, rows=40, cols=8, port_bytes=64, wide=True), rows=2),
    "three words a tile": geometry(2, rows=2, cols=5, port_bytes=2, dram_bytes=4, wide=True),
}


PLENTY = 1 << 14


def share(rows=PLENTY, tiles=PLENTY):
    """Gives processor 0 a share, which has no offsets."""
    return machine.Begin(tiles=tiles), machine.Share(count=machine.Operand(rows), size=rows)


def second_member(rows=PLENTY, **offsets):
    """Gives processor 1 a share with these offsets of `Share`, and processor 0 as many rows."""
    begin = machine.Begin(every=2, tiles=PLENTY)
    return begin, machine.Share(count=machine.Operand(2 * rows), processors=2, size=rows, **offsets)


def second_group(rows=PLENTY, tiles=PLENTY, **offsets):
    """Gives processor 1 a share with these offsets of `Begin`, and gates processor 0."""
    return machine.Begin(groups=2, tile_step=-tiles, **offsets), share(rows)[1]


def raw_binary(g, instructions, dram_bytes=DRAM_BYTES):
    code = np.frombuffer(machine.encode(instructions), np.uint8)
    program = DramRange("program", 0, code.size, lambda: code)
    return Binary(g, tuple(instructions), (0,) * len(instructions), ("only",), (program,), {}, {}, dram_bytes)


def assemble(g, *body):
    """The body starts at instruction 2."""
    fetch = machine.Fetch(first=2, count=round_up(len(body) + 1, 2))
    halt = machine.Wait(waits=machine.Waits(0, 0, 0, 0), halt=True, layers=1)
    return raw_binary(g, [fetch, machine.Wait(waits=machine.Waits(dma=0)), *body, halt])


class Bench:
    """A simulator whose memories hold noise. Its views are live, and have the processor as their first axis."""

    def __init__(self, g, *body):
        self.simulator = Simulator(assemble(g, *body), scramble=1)
        state = self.simulator.state
        self.dram = state.dram
        self.dram[DATA_BYTE:] = np.random.default_rng(2).integers(-128, 128, DRAM_BYTES - DATA_BYTE)
        self.buffer = state.buffer.reshape(-1, g.word_bytes)
        rows = state.rows.reshape(g.processors, g.rows, -1)[:, :, : g.row_entries * g.slot_channels]
        self.rows = rows.reshape(g.processors, g.rows, g.row_entries, g.slot_channels)
        self.columns = state.columns.reshape(g.processors, g.column_bytes, g.cols)
        self.settings = state.settings.reshape(g.processors, -1, g.setting_slots * g.tiles_per_slot, g.cols)
        self.addends = state.addends.reshape(g.processors, -1, g.tiles_per_slot, g.cols)
        self.tables = state.tables.reshape(g.processors, TABLE_COUNT, -1)
        self.sums = state.accumulators.reshape(g.processors, g.accumulator_entries, -1)[:, :, : g.cols]
        self.scratch, self.inbox = state.scratch, state.inbox
        self.registers = state.registers
        self._g = g

    def slot(self, address):
        return self.buffer[address : address + self._g.slot_words].reshape(-1)[: self._g.slot_channels]

    def run(self):
        self.simulator.run({})
        return self
