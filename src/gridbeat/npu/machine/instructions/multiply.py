"""Matrix products on the array."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events, sum_events
from gridbeat.npu.machine.base import (
    Engine,
    Instruction,
    Operand,
    operand,
    positive,
    signed,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import Duration


def drain_cycles(geometry: Geometry) -> int:
    """From a tile's last step to its last sum: along the columns, out to the far row, and back on the link."""
    return 2 * geometry.rows + geometry.cols + 2


@dataclass(slots=True, kw_only=True, eq=False)
class Multiply(Instruction):
    """Output-stationary tiles: each of `tiles` takes max(K, array rows) cycles, and drains under the next.

    A row's K operands are its entries from `row` on: `planes` times `taps` entries, all bytes of each but only
    `last_channels` in the last plane. Operand k of a column in tile t is at `column` + t * `tile_stride` +
    k * `column_step`. Row r's sum of (row - `row_zero`) * (column - `column_zero`) is added to entry
    `accumulator` + t * `rows` + r, for r below `rows`.
    """

    engine = Engine.COMPUTE
    row: Operand = operand(18)
    planes: int = positive(12)
    taps: int = positive(17)
    last_channels: int = positive(10)
    column: Operand = operand(18)
    column_step: int = unsigned(4, 1)
    tiles: int = positive(15)
    tile_stride: int = unsigned(17)
    rows: int = positive(10)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    row_zero: int = signed(8)
    column_zero: int = signed(8)

    def products(self, slot_channels: int) -> int:
        """K."""
        return ((self.planes - 1) * slot_channels + self.last_channels) * self.taps

    @classmethod
    def follows_closely(cls, previous: type[Instruction]) -> bool:
        return previous is cls

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self.tiles * max(self.products(geometry.slot_channels), geometry.rows), drain_cycles(geometry))

    def limits(self) -> tuple[int, int]:
        return self.rows, self.tiles

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        outputs, products = activity.outputs(geometry), self.products(geometry.slot_channels)
        return {
            "macs": outputs * products,
            # Two operands reach each PE, and a result drains through half the rows on average.
            "link_hops": 2 * outputs * products + outputs * (self.rows + 1) // 2,
            "row_read_bytes": sum(activity.row_tiles) * products,
            "column_read_bytes": sum(activity.tiles) * geometry.cols * products,
            **sum_events(outputs),
        }
