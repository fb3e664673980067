"""Depthwise convolution on the array."""

from dataclasses import dataclass

from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.activity import Activity, Events, sum_events
from gridbeat.npu.machine.base import (
    Instruction,
    Operand,
    flag,
    operand,
    positive,
    signed,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.columnwise import WINDOW, Windowed
from gridbeat.npu.machine.latency import Duration


@dataclass(slots=True, kw_only=True, eq=False)
class Chain(Windowed):
    """Depthwise convolution with each column as a chain of `length` PEs. Input rows are `pitch` bytes apart.

    For each group, `length` weights from byte `weights` + g * `length` go in first, less `weight_zero`: kernel rows
    padded to `strip_width`. Then `strips` strips of `strip_rows` x `strip_width` inputs, less `zero_point`, go in row
    by row, one in two cycles. Strip s starts at output column s * `strip_outputs`, which is input column
    s * `strip_inputs`. A sum is an output if its window lies in its strip, on the strides, and inside `rows` x
    `columns`.

    If `interleaved`, the other cycles carry a twin of each strip, `twin_rows` and `twin_columns` outputs further:
    that is `twin_y` and `twin_x` inputs, `twin_source` bytes and `twin_accumulator` entries. Every output comes
    once. Rows past those left give no output, but their inputs still go through the chain.
    """

    pitch: int = unsigned(17)
    weights: Operand = operand(18)
    weight_zero: int = signed(ELEMENT.bits)
    length: int = positive(10)
    strips: int = positive(15)
    strip_rows: int = positive(16)
    strip_width: int = positive(16)
    strip_outputs: int = unsigned(15, 1)
    strip_inputs: int = unsigned(16, 1)
    interleaved: bool = flag()
    twin_rows: int = unsigned(14)
    twin_columns: int = unsigned(14)
    twin_y: int = unsigned(16)
    twin_x: int = unsigned(16)
    twin_source: int = unsigned(16)
    twin_accumulator: int = unsigned(14)

    @classmethod
    def follows_closely(cls, previous: type[Instruction]) -> bool:
        return previous is cls

    def duration(self, geometry: Geometry) -> Duration:
        return Duration(self.groups * (self.length + 2 * self.strips * self.strip_rows * self.strip_width), WINDOW)

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        chains, length = sum(activity.tiles) * geometry.cols, self.length
        inputs = self.strips * self.strip_rows * self.strip_width * (1 + self.interleaved)
        # When the stream ends, the inputs of its last n cycles have not reached PE n.
        late = length * (length - 1) // 2 if self.interleaved else (length - 1) ** 2 // 4
        products = inputs * length - late
        return {
            "macs": chains * products,
            "link_hops": chains * (2 * products + length * (length + 1) // 2),
            "column_read_bytes": chains * (inputs + length),
            **sum_events(activity.outputs(geometry) * self.columns),
        }
