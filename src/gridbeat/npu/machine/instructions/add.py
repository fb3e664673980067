"""A residual addition on the store engine's requantisers."""

from dataclasses import dataclass

from gridbeat.npu.graph.arithmetic import ELEMENT, LEAST_TERM_SHIFT, MULTIPLIER, SHIFT_BITS
from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Operand, operand, positive, signed, unsigned
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.requantising import Requantising
from gridbeat.npu.machine.latency import Duration

ADD_PASSES = 3
"""Through a column's requantiser, for each entry: the sum, the addend, and the sum's value."""
ADD_TAIL = 8
"""From the last step to the last write. It counts as busy, so that the next instruction finds every result."""


@dataclass(slots=True, kw_only=True, eq=False)
class Add(Requantising):
    """Replaces accumulators with the sum of two terms: one from their own value, and one from an addend.

    For the tiles t and rows r that are left, a is the value of entry `accumulator` + t * `rows` + r. With
    u = t + the share's channel // cols, b is byte u % tiles_per_slot of the column's addend entry
    `addend` + u // tiles_per_slot * `rows` + r. The accumulator becomes
    `scale_operands`(a - `own_zero`, `own_multiplier`, `own_shift`) plus the same of b with the `other_` fields.
    """

    tiles: int = positive(15)
    addend: Operand = operand(10)
    own_zero: int = signed(ELEMENT.bits)
    own_multiplier: int = signed(MULTIPLIER.bits)
    own_shift: int = unsigned(SHIFT_BITS, LEAST_TERM_SHIFT)
    other_zero: int = signed(ELEMENT.bits)
    other_multiplier: int = signed(MULTIPLIER.bits)
    other_shift: int = unsigned(SHIFT_BITS, LEAST_TERM_SHIFT)

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(ADD_PASSES * self.tiles * self.rows + ADD_TAIL, 1)

    def limits(self) -> tuple[int, int]:
        return self.rows, self.tiles

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        values = activity.outputs(geometry)
        return {
            "accumulator_reads": values,
            "accumulator_writes": values,
            "addend_read_bytes": values,
            "requantisations": ADD_PASSES * values,
            "setting_read_bytes": self.setting_bytes(geometry, activity),
        }
