"""The NPU's instruction set. Each instruction is defined once, with its fields and its meaning."""

from gridbeat.npu.machine.base import (
    BOOT_INSTRUCTIONS,
    INSTRUCTION_BYTES,
    NO_WAIT,
    ROWS_DONE,
    TILES_DONE,
    Engine,
    Instruction,
    Operand,
    Waits,
)
from gridbeat.npu.machine.compute import Chain, Multiply, Pool, Softmax, Vector
from gridbeat.npu.machine.control import (
    UPDATES_PER_STEP,
    Assign,
    Fetch,
    Load,
    Repeat,
    Save,
    Step,
    Transfer,
    Update,
    Wait,
)
from gridbeat.npu.machine.encoding import KINDS, BitField, decode, decode_fields, encode, layout
from gridbeat.npu.machine.ports import Fill, Gather, Store

__all__ = [
    "BOOT_INSTRUCTIONS", "INSTRUCTION_BYTES", "KINDS", "NO_WAIT", "ROWS_DONE", "TILES_DONE", "UPDATES_PER_STEP",
    "Assign", "BitField", "Chain", "Engine", "Fetch", "Fill", "Gather", "Instruction", "Load", "Multiply", "Operand",
    "Pool", "Repeat", "Save", "Softmax", "Step", "Store", "Transfer", "Update", "Vector", "Wait", "Waits",
    "decode", "decode_fields", "encode", "layout",
]  # fmt: skip
