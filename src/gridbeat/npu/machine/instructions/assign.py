"""Setting a processor's share."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import (
    Instruction,
    signed,
    unsigned,
)


@dataclass(slots=True, kw_only=True, eq=False)
class Assign(Instruction):
    """Sets one processor's share of the work, for the instructions dispatched from now on.

    All processors run every fill, compute and store instruction, each on its share. One with no rows left
    (`rows` - r1) or no tiles left (`tiles` - r2) is gated: it reads, computes and writes nothing.
    The other fields are added to the addresses and coordinates of instructions.
    """

    processor: int = unsigned(8)
    rows: int = signed(32)
    tiles: int = signed(32)
    x: int = signed(24)
    y: int = signed(24)
    source_0: int = signed(32)
    source_1: int = signed(32)
    source_2: int = signed(32)
    target: int = signed(32)
    channel: int = unsigned(10)
