"""Proves that overlapping a binary's instructions cannot change its outputs, from its waits alone.

The proof uses no cycle count and no queue depth: only that each engine starts and finishes its instructions in order,
that waits are met, and that a `Wait` holds up what follows it. Data that never reaches an output may race.
"""

from types import SimpleNamespace

import numpy as np
from support.dataflow import ON_PROCESSORS, TRANSFERS
from support.expansion import expand

from gridbeat.npu import machine
from gridbeat.npu.machine.geometry import ACCUMULATOR_BANKS, ADDEND_ENTRIES, SETTING_ENTRIES, TABLE_COUNT, TABLE_ENTRIES

DMA, FILL, COMPUTE, STORE = machine.Engine


class Walk:
    """Executions from the last to the first. Each is known by its age: 1 for the last, so 0 can mean none."""

    def __init__(self, binary, executions):
        self.binary, self.by_age, self.age = binary, [None, *reversed(executions)], 0
        self.findings = {}

    @property
    def now(self):
        return self.by_age[self.age]

    def complain(self, what, *executions):
        self.findings[f"{what}: {' then '.join(map(self._name, executions))}"] = None

    def _name(self, execution):
        layer = self.binary.layer_names[self.binary.layer_of[execution.index]]
        return f"{type(execution.instruction).__name__} {execution.index} ({layer})"

    def require_before(self, ages, what):
        """`ages` are of one engine, which starts them in order, so the oldest decides."""
        age = ages.max(initial=0)
        if age and not self.now.precedes(self.by_age[age]):
            self.complain(what, self.now, self.by_age[age])


class Memory:
    """For each cell and engine, the next execution that needs the cell, that writes it, and that writes it usefully."""

    def __init__(self, walk, name, size, readers, writers, shared=False):
        self.walk, self.name, self.size = walk, name, size
        self.needs = {engine: np.zeros(size, np.int32) for engine in readers}
        self.writes = {engine: np.zeros(size, np.int32) for engine in writers}
        self.useful_writes = {engine: np.zeros(size, np.int32) for engine in writers if shared}

    def complain(self, what):
        self.walk.complain(f"{self.name}: {what}", self.walk.now)

    def read(self, cells):
        if cells.size and not 0 <= cells.min() <= cells.max() < self.size:
            self.complain("data from outside it is used")
            return
        engine = self.walk.now.instruction.engine
        for writer, ages in self.writes.items():
            if writer != engine:
                self.walk.require_before(ages[cells], f"{self.name}: write after read")
        self.needs[engine][cells] = self.walk.age

    def write(self, cells):
        engine, needed = self.walk.now.instruction.engine, np.zeros(cells.shape, bool)
        for ages in self.needs.values():
            readers = ages[cells]
            self.walk.require_before(readers, f"{self.name}: read after write")
            needed |= readers > 0
            ages[cells] = 0
        for ages in self.useful_writes.values():
            writers = ages[cells]
            self.walk.require_before(writers, f"{self.name}: write after write")
            if (writers == self.walk.age).any():
                self.complain("two processors write one byte")
        self.writes[engine][cells] = self.walk.age
        if self.useful_writes:
            self.useful_writes[engine][cells[needed]] = self.walk.age
        return needed


def _local_memories(walk, g, buffer):
    setting_bytes = g.setting_slots * g.slot_channels
    return SimpleNamespace(
        buffer=buffer,
        rows=Memory(walk, "row memory", g.rows * g.row_entries * g.slot_channels, [COMPUTE], [FILL]),
        columns=Memory(walk, "column memory", g.column_bytes * g.cols, [COMPUTE], [FILL]),
        settings=Memory(walk, "settings", SETTING_ENTRIES * setting_bytes, [STORE], [FILL]),
        tables=Memory(walk, "tables", TABLE_COUNT * TABLE_ENTRIES, [STORE], [FILL]),
        addends=Memory(walk, "addends", ADDEND_ENTRIES * g.slot_channels, [STORE], [FILL]),
        sums=Memory(walk, "accumulators", g.accumulator_entries * g.cols, [COMPUTE, STORE], [COMPUTE, STORE]),
        banks={engine: np.zeros(ACCUMULATOR_BANKS, int) for engine in (COMPUTE, STORE)},
    )


def _accumulator_banks(execution, g):
    """All that the instruction spans, whatever the share has left."""
    i = execution.fields
    match execution.instruction:
        case machine.Store():
            entries = i.planes * i.groups * i.rows * (1 if i.spread else i.inner)
        case machine.Multiply():
            entries = (i.tiles * i.rows - 1) * i.spacing + 1
        case machine.Add():
            entries = i.tiles * i.rows
        case machine.Softmax():
            entries = -(-i.channels // g.cols) * i.rows * (i.exponentiate or i.divide)
        case _:
            entries = i.groups * i.rows * i.columns
    size = g.accumulator_entries // ACCUMULATOR_BANKS
    return slice(i.accumulator // size, (i.accumulator + entries - 1) // size + 1 if entries else 0)


def _check_program_memory(walk, executions):
    entries = walk.binary.geometry.program_entries
    ring, finished = {}, (1, 0, 0, 0)
    for execution in executions:
        i = execution.instruction
        if execution.index >= 0:
            number, fetch = ring.get(execution.index % entries, (None, None))
            if number != execution.index:
                walk.complain("program memory: missing, or overwritten early", execution)
            elif finished[DMA] <= fetch.turn:
                walk.complain("program memory: read after write", fetch, execution)
        if isinstance(i, machine.Fetch):
            for number in range(i.first, i.first + i.count):
                # Fetching an instruction over itself changes nothing.
                if ring.get(number % entries, (None,))[0] != number:
                    ring[number % entries] = number, execution
        elif isinstance(i, machine.Wait):
            finished = execution.finished
    for last in {execution.instruction.engine: execution for execution in executions}.values():
        if not last.precedes(executions[-1]):
            walk.complain("the program halts early", last, executions[-1])


def _mark_outputs(binary, dram):
    for placed in binary.outputs.values():
        dram.needs[DMA][placed.address : placed.address + placed.size] = 1


def _check_constants(walk, dram):
    """The next sample needs them again."""
    for region in walk.binary.sections:
        age = dram.writes[DMA][region.address :][: region.size].max(initial=0)
        if age and region.content is not None:
            walk.complain(f"DRAM: {region.name} is overwritten", walk.by_age[age])


def find_hazards(binary):
    """Each distinct hazard in words, naming instructions by index. The simulator must accept the binary."""
    g, executions = binary.geometry, list(expand(binary))
    walk = Walk(binary, executions)
    _check_program_memory(walk, executions)
    dram = Memory(walk, "DRAM", binary.dram_bytes, [DMA], [DMA])
    buffer = Memory(walk, "buffer", g.buffer_words * g.word_bytes, [DMA, FILL], [DMA, STORE], shared=True)
    local = [_local_memories(walk, g, buffer) for _ in range(g.processors)]
    _mark_outputs(binary, dram)
    for execution in reversed(executions):
        walk.age += 1
        kind = type(execution.instruction)
        if kind in TRANSFERS:
            TRANSFERS[kind](execution.fields, g, dram, buffer)
        for processor in execution.processors:
            memories = local[processor.number]
            ON_PROCESSORS[kind](execution.fields, g, processor, memories)
            if kind.engine != FILL:
                banks, other = _accumulator_banks(execution, g), COMPUTE if kind.engine == STORE else STORE
                walk.require_before(memories.banks[other][banks], "accumulators: a bank is shared")
                memories.banks[kind.engine][banks] = walk.age
    _check_constants(walk, dram)
    return list(walk.findings)
