"""Proves that overlapping a binary's instructions cannot change its outputs, from its waits alone.

The proof uses no cycle count and no queue depth: only that each engine starts and finishes its instructions in order,
that waits are met, and that a `Wait` holds up what follows it. Data that never reaches an output may race.
"""

from collections.abc import Sequence
from itertools import islice

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler.verifier.dataflow import ON_PROCESSORS, TRANSFERS
from gridbeat.npu.compiler.verifier.execution import BOOTED, Execution, executions
from gridbeat.npu.compiler.verifier.memories import DMA, FILL, STORE, Inspection, Memories, Memory

MOST_BYTES = 32 << 20
MOST_EXECUTIONS = 200_000
"""Of DRAM and the buffer together, and of instructions on processors, in a binary that `is_quick_to_check`."""


def find_hazards(binary: Binary) -> list[str]:
    """Each distinct hazard in words, naming instructions by position. The simulator must accept the binary."""
    g, executed = binary.geometry, list(executions(binary))
    inspection = Inspection(binary, executed)
    _check_program_memory(inspection, executed)
    _check_halt(inspection, executed)
    dram = Memory(inspection, "DRAM", binary.dram_bytes, [DMA], [DMA])
    buffer = Memory(inspection, "buffer", g.buffer_words * g.word_bytes, [DMA, FILL], [DMA, STORE], shared=True)
    local = [Memories(inspection, buffer) for _ in range(g.processors)]
    _need_outputs(binary, dram)
    for inspection.age, execution in enumerate(reversed(executed), 1):
        kind = type(execution.instruction)
        if issubclass(kind, machine.Transfer):
            TRANSFERS[kind](execution.fields, g, dram, buffer)
        for processor in execution.processors:
            ON_PROCESSORS[kind](execution.fields, g, processor, local[processor.number])
    _check_constants(inspection, dram)
    return list(inspection.findings)


def is_quick_to_check(binary: Binary) -> bool:
    """The proof follows every byte, and keeps some tens of bytes for each one."""
    g = binary.geometry
    if binary.dram_bytes + g.buffer_words * g.word_bytes > MOST_BYTES:
        return False
    return not any(islice(executions(binary), MOST_EXECUTIONS // g.processors, None))


def _check_program_memory(inspection: Inspection, executed: Sequence[Execution]) -> None:
    entries, finished = inspection.binary.geometry.program_entries, BOOTED
    ring: dict[int, tuple[int, Execution]] = {}
    for execution in executed:
        i = execution.instruction
        if execution.position >= 0:
            held = ring.get(execution.position % entries)
            if held is None or held[0] != execution.position:
                inspection.complain("program memory: missing, or overwritten early", execution)
            elif finished[DMA] <= held[1].turn:
                inspection.complain("program memory: read after write", held[1], execution)
        if isinstance(i, machine.Fetch):
            for position in range(i.first, i.first + i.count):
                # Fetching an instruction over itself changes nothing.
                if ring.get(position % entries, (None,))[0] != position:
                    ring[position % entries] = position, execution
        elif isinstance(i, machine.Wait):
            finished = execution.finished


def _check_halt(inspection: Inspection, executed: Sequence[Execution]) -> None:
    for last in {execution.instruction.engine: execution for execution in executed}.values():
        if not last.precedes(executed[-1]):
            inspection.complain("the program halts early", last, executed[-1])


def _need_outputs(binary: Binary, dram: Memory) -> None:
    for placed in binary.outputs.values():
        dram.needs[DMA][placed.address : placed.address + placed.size] = 1


def _check_constants(inspection: Inspection, dram: Memory) -> None:
    """The next sample needs them again."""
    for section in inspection.binary.ranges:
        age = dram.writes[DMA][section.address : section.address + section.size].max(initial=0)
        if age and section.content is not None:
            inspection.complain(f"DRAM: {section.name} is overwritten", inspection.of_age(age))
