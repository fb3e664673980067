"""Counting the layers that have ended."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import LAYER_BITS, Engine, Instruction, positive
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Mark(Instruction):
    """Ends `layers` layers as it starts, which is when all earlier stores have finished. It stands in no repeat."""

    engine = Engine.STORE
    layers: int = positive(LAYER_BITS)

    @classmethod
    def follows_closely(cls, previous: type[Instruction]) -> bool:
        return False

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(1, 1)
