"""The registers behind the AXI4-Lite port. The circuit, the C header and the manual are made from this table."""

import enum
from typing import NamedTuple

ADDRESS_BITS = 8
CYCLE_BITS = 48
DRAM_ALIGNMENT = 4096


class Status(enum.IntFlag):
    BUSY = 1
    DONE = 2
    DRAM_ERROR = 4


class Register(NamedTuple):
    name: str
    offset: int
    access: str
    description: str


REGISTERS = (
    Register("control", 0x00, "write", "bit 0 starts the program, unless it is running"),
    Register("status", 0x04, "read", "bit 0 busy, bit 1 done, bit 2 a DRAM error stopped the run"),
    Register(
        "dram_base", 0x08, "read, write", "byte address of the memory image, a multiple of 4096; fixed while busy"
    ),
    Register("cycles_low", 0x0C, "read", "cycles since the start, bits 0 to 31; it stops at done"),
    Register("cycles_high", 0x10, "read", "the same, bits 32 to 47"),
    Register("layers", 0x14, "read", "layers that have ended"),
    Register("mark_low", 0x18, "read", "the cycle in which the last of them ended, bits 0 to 31"),
    Register("mark_high", 0x1C, "read", "the same, bits 32 to 47"),
    Register("instruction", 0x20, "read", "index of the instruction dispatched last"),
)
