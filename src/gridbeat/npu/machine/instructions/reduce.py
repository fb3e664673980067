"""Sums and maxima over rows, on the float units."""

from dataclasses import dataclass

from gridbeat.npu.graph.floats import FLOAT_BYTES, Reduction
from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Operand, operand, unsigned
from gridbeat.npu.machine.geometry import TOTAL_ENTRIES, Geometry
from gridbeat.npu.machine.instructions.floating import TERM_STAGES, Floating
from gridbeat.npu.machine.latency import Duration


def reduce_tail(geometry: Geometry) -> int:
    """From the last step to the last write, with a tree over the columns. It counts as busy, as a map's does."""
    return TERM_STAGES + 8 + (geometry.cols - 1).bit_length()


@dataclass(slots=True, kw_only=True, eq=False)
class Reduce(Floating):
    """Takes the `reduction` of each row's terms, over its tiles and the columns that count.

    The nth row's result replaces the processor's total number `total` + n, or with `keep` above zero joins it, exactly.
    Then every column gets that total, as the nearest float, in entry `target` + n of its scratch. A sum can join only
    a sum, and a maximum only a maximum.
    """

    target: Operand = operand(10)
    reduction: int = unsigned(2, Reduction.SUM)
    total: int = unsigned((TOTAL_ENTRIES - 1).bit_length())
    keep: Operand = operand(8)

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self.steps + reduce_tail(geometry), 1)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        results = activity.powered * self.blocks * self.rows * geometry.cols
        return self.term_events(geometry, activity) | {"float_write_bytes": results * FLOAT_BYTES}
