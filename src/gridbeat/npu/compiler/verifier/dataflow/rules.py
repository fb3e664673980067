"""The function that states each kind of instruction's dataflow."""

from collections.abc import Callable

from gridbeat.npu.compiler.verifier.execution import Fields, Processor
from gridbeat.npu.compiler.verifier.memories import Memories, Memory
from gridbeat.npu.machine import Instruction
from gridbeat.npu.machine.geometry import Geometry

TransferRule = Callable[[Fields, Geometry, Memory, Memory], None]
"""The memories are DRAM and the buffer."""
ProcessorRule = Callable[[Fields, Geometry, Processor, Memories], None]
"""Called for each processor that is not gated."""

TRANSFERS: dict[type[Instruction], TransferRule] = {}
ON_PROCESSORS: dict[type[Instruction], ProcessorRule] = {}


def transfers(kind: type[Instruction]) -> Callable[[TransferRule], TransferRule]:
    return lambda rule: TRANSFERS.setdefault(kind, rule)


def on_processors(kind: type[Instruction]) -> Callable[[ProcessorRule], ProcessorRule]:
    return lambda rule: ON_PROCESSORS.setdefault(kind, rule)
