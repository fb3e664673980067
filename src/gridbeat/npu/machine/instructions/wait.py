"""Holding the control processor."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import LAYER_BITS, Instruction, flag, unsigned


@dataclass(slots=True, kw_only=True, eq=False)
class Wait(Instruction):
    """Holds the control processor until its waits are met; the next instruction is read only after that.

    No other control instruction waits. `halt` ends the program, and with it the last `layers` layers.
    """

    halt: bool = flag()
    layers: int = unsigned(LAYER_BITS)
