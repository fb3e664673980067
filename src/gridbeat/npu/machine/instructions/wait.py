"""Holding the control processor."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import (
    Instruction,
    flag,
)


@dataclass(slots=True, kw_only=True, eq=False)
class Wait(Instruction):
    """Holds the control processor until its waits are met; the next instruction is read only after that.

    No other control instruction waits. `mark` ends a layer, and `halt` the program.
    """

    mark: bool = flag()
    halt: bool = flag()
