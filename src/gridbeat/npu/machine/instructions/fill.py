"""From the buffer to the columns' memories."""

import enum
from dataclasses import dataclass

from gridbeat.npu.graph.floats import FLOAT_BYTES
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


class Offset(enum.IntEnum):
    """Which of its share's offsets a processor adds to a fill's source."""

    SOURCE_0 = 0
    SOURCE_1 = 1
    SOURCE_2 = 2
    TARGET = 3
    NONE = 4


class Memory(enum.IntEnum):
    """What a fill writes."""

    COLUMNS = 0
    SETTINGS = 1
    """Every `setting_slots` slots make one of the requantisers' settings, from setting `target` on."""
    BIASES = 2
    """The same with only the first `bias_slots` slots of each setting."""
    TABLES = 3
    """All columns take a slot's first `table_step` bytes as their next entries, from the start of table `target` on."""
    ADDENDS = 4
    """Those of `Add`, which have entries like a column's memory."""
    INBOX = 5
    """The float units'. Every `float_slots` slots of a run are a float tile, and each column takes its own, tidied."""


_WRITES: dict[int, str] = {
    Memory.COLUMNS: "column_write_bytes",
    Memory.SETTINGS: "setting_write_bytes",
    Memory.BIASES: "setting_write_bytes",
    Memory.TABLES: "table_write_bytes",
    Memory.ADDENDS: "addend_write_bytes",
    Memory.INBOX: "float_write_bytes",
}


@dataclass(slots=True, kw_only=True, eq=False)
class Fill(PortInstruction):
    """Copies `runs` of `length` slots `into` a memory of the columns, from entry `target` on.

    Slot i of run r is at `source` + the share's offset that `share` names + r * `run_stride` + i * `step`.
    Column j takes byte t * cols + j of a slot as byte t of its entry. With `own_tile`, the slot is first turned by
    whole tiles, until the one that has the share's channel is its first.

    With `transpose`, which is for `Memory.COLUMNS` and at most `cols` slots, column n takes all of the nth slot, as
    `cols` entries. Columns past the last slot keep their bytes.
    """

    engine = Engine.FILL
    source: Operand = operand(32)
    share: int = unsigned(3)
    runs: int = positive(17)
    run_stride: int = signed(32)
    length: int = positive(17)
    step: int = signed(32)
    target: Operand = operand(18)
    into: int = unsigned(3, Memory.COLUMNS)
    transpose: bool = flag()
    own_tile: bool = flag()

    def duration(self, geometry: Geometry) -> Duration:
        loops = (self.length, self.step), (self.runs, self.run_stride)
        return Duration(port_cycles(geometry, self.period(geometry), *loops) + self.transpose * geometry.cols, FILL)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        slots = activity.powered * self.runs * self.length
        size = geometry.table_step * geometry.cols if self.into == Memory.TABLES else geometry.slot_channels
        if self.into == Memory.INBOX:
            size = FLOAT_BYTES * geometry.cols // geometry.float_slots
        return {
            "buffer_read_words": slots * geometry.slot_words,
            _WRITES[self.into]: slots * size,
            "transposed_bytes": self.transpose * slots * size,
        }
