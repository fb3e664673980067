"""Reading tensors in DRAM."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import READ, Transfer
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Load(Transfer):
    """DRAM to the buffer. The rest of each piece's words is unspecified afterwards."""

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self._busy(geometry), geometry.dram_latency + READ)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        size, words = self._moved(geometry, activity)
        return {"dram_read_bytes": size, "buffer_write_words": words}
