"""From the buffer to the columns' memories."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import (
    Engine,
    Operand,
    flag,
    operand,
    positive,
    signed,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.port import PortInstruction
from gridbeat.npu.machine.latency import BUFFER_READ, Duration, port_cycles

FILL = BUFFER_READ
"""From the last step to the last write."""


@dataclass(slots=True, kw_only=True, eq=False)
class Fill(PortInstruction):
    """Copies `runs` of `length` slots into the column memories, from entry `target` on.

    Slot i of run r is at `source` + the share's source number `share` + r * `run_stride` + i * `step`.
    Column j takes byte t * cols + j of a slot as byte t of its entry. With `settings`, the bytes go to the
    requantisers' settings instead: every `setting_slots` slots make one, from setting `target` on.
    """

    engine = Engine.FILL
    source: Operand = operand(32)
    share: int = unsigned(2)
    runs: int = positive(17)
    run_stride: int = signed(32)
    length: int = positive(17)
    step: int = signed(32)
    target: Operand = operand(18)
    settings: bool = flag()

    def duration(self, geometry: Geometry) -> Duration:
        loops = (self.length, self.step), (self.runs, self.run_stride)
        return Duration(port_cycles(geometry, self.period(geometry), *loops), FILL)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        slots = activity.powered * self.runs * self.length
        return {"buffer_read_words": slots * geometry.slot_words, "column_write_bytes": slots * geometry.slot_channels}
