"""Sums and maxima of windows, on the vector unit."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events, sum_events
from gridbeat.npu.machine.base import Instruction, flag, unsigned
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.columnwise import WINDOW, Windowed
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Pool(Windowed):
    """The sum or `maximum` of x - `zero_point` over each window, one tap a cycle; `keep` joins in the same way.

    Taps are `dilation_x` entries and `dilation_y` rows apart. In bytes, output rows are `row_stride` apart and kernel
    rows `kernel_row_stride`. The maximum of no taps is `EMPTY_MAXIMUM`. The running value stays in a register,
    so a window takes one write of its accumulator.
    """

    dilation_x: int = unsigned(13, 1)
    dilation_y: int = unsigned(13, 1)
    row_stride: int = unsigned(17)
    kernel_row_stride: int = unsigned(17)
    maximum: bool = flag()

    @classmethod
    def follows_closely(cls, previous: type[Instruction]) -> bool:
        return previous is cls

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self.groups * self.rows * self.columns * self.kernel_rows * self.kernel_columns, WINDOW)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        outputs = activity.outputs(geometry) * self.columns
        taps = outputs * self.kernel_rows * self.kernel_columns
        return {"vector_operations": taps, "column_read_bytes": taps, **sum_events(outputs)}
