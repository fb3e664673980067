"""Writing tensors in DRAM."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import (
    Operand,
    operand,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import Transfer
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Save(Transfer):
    """The buffer to DRAM. It writes the first `length_left` words of `runs_left` runs of `blocks_left` blocks.

    Those three may be negative or past the counts. The other beats are sent with no byte enabled.
    """

    length_left: Operand = operand(32)
    runs_left: Operand = operand(32)
    blocks_left: Operand = operand(32)

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self._cycles(geometry) + 5, 1)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        size, words = self._moved(geometry, activity)
        return {"dram_write_bytes": size, "buffer_read_words": words}
