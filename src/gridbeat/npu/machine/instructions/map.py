"""Elementwise work on the float units."""

from dataclasses import dataclass

from gridbeat.npu.graph.floats import FLOAT_BYTES, Function
from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Operand, operand, unsigned
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.floating import TERM_STAGES, Floating
from gridbeat.npu.machine.latency import Duration

MAP_TAIL = TERM_STAGES + 6
"""From the last step to the last write. It counts as busy, so that the next instruction finds every result."""


@dataclass(slots=True, kw_only=True, eq=False)
class Map(Floating):
    """Writes `function` of each term to the scratch, to one entry after another from `target` on.

    Columns that do not count write zero.
    """

    target: Operand = operand(10)
    function: int = unsigned(3, Function.NONE)

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self.steps + MAP_TAIL, 1)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        terms = self.terms(geometry, activity)
        own = {"float_write_bytes": terms * FLOAT_BYTES, "float_functions": terms * (self.function != Function.NONE)}
        return self.term_events(geometry, activity) | own
