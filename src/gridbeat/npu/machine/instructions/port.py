"""What the instructions share that use a processor's ports to the buffer: one that reads, and one that writes."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import (
    Instruction,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry


@dataclass(slots=True, kw_only=True, eq=False)
class PortInstruction(Instruction):
    """The ports rotate among 2 ** `rotation` places, or with 0 among as many as there are banks.

    In a rotation of R, the port at place q may use any bank b with (b - t - q) % R == 0 in cycle t. Only processors
    whose place is below R may be ungated.
    """

    rotation: int = unsigned(4)

    def period(self, geometry: Geometry) -> int:
        """Cycles between a port's turns at a bank."""
        return 1 << self.rotation if self.rotation else geometry.banks
