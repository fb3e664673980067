"""From the float units to the buffer."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Operand, operand, signed, unsigned
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.floating import TERM_STAGES, Floating
from gridbeat.npu.machine.instructions.port import PortInstruction
from gridbeat.npu.machine.latency import Duration, port_cycles

EMIT_TAIL = TERM_STAGES + 4
"""From the last word's turn to its write. It counts as busy, so that a store's words cannot meet it at the port."""


@dataclass(slots=True, kw_only=True, eq=False)
class Emit(PortInstruction, Floating):
    """Writes each step's terms to adjacent slots of the buffer. Columns that do not count give zero.

    Those of step (k, r, t) start at `target` + the share's target + k * `block_stride` + r * `row_stride` +
    t * `tile_stride`. With `digits` 0 they are a float tile. Otherwise a term becomes the nearest code of 1 or 2
    digits, and each digit, highest first, has a slot in which column j writes byte j.
    """

    target: Operand = operand(32)
    block_stride: int = signed(32)
    row_stride: int = signed(32)
    tile_stride: int = signed(32)
    digits: int = unsigned(2)

    def slots(self, geometry: Geometry) -> int:
        """Of a step."""
        return self.digits or geometry.float_slots

    def duration(self, geometry: Geometry) -> Duration:
        in_row = (self.slots(geometry), geometry.slot_words), (self.tiles, self.tile_stride)
        rows = (self.rows, self.row_stride), (self.blocks, self.block_stride)
        return Duration(port_cycles(geometry, self.period(geometry), *in_row, *rows) + EMIT_TAIL, 1)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        words = activity.powered * self.steps * self.slots(geometry) * geometry.slot_words
        return self.term_events(geometry, activity) | {"buffer_write_words": words}
