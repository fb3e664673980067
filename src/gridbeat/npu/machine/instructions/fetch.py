"""Bringing instructions from DRAM."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import INSTRUCTION_BYTES, positive, unsigned
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import READ, DmaInstruction, block_gap
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Fetch(DmaInstruction):
    """Copies `count` instructions from the start of DRAM into the program memory, which is a ring. Both are even."""

    first: int = unsigned(24)
    count: int = positive(17, 2)

    def duration(self, geometry: Geometry) -> Duration:
        beats = self.count * INSTRUCTION_BYTES // geometry.beat_bytes
        return Duration(beats + block_gap(geometry), geometry.dram_latency + READ)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        return {"dram_read_bytes": activity.runs * self.count * INSTRUCTION_BYTES}
