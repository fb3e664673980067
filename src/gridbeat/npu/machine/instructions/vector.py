"""Elementwise terms, on the vector unit."""

from dataclasses import dataclass

from gridbeat import activation
from gridbeat.activation import Mode
from gridbeat.npu.machine.activity import Activity, Events, activation_events, sum_events
from gridbeat.npu.machine.base import (
    flag,
    signed,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.columnwise import Columnwise
from gridbeat.npu.machine.latency import Duration

VECTOR = 6
"""From the last step to the last write."""
ACTIVATION = activation.LATENCY
"""What an activation unit adds to that."""


@dataclass(slots=True, kw_only=True, eq=False)
class Vector(Columnwise):
    """One term of an elementwise layer, from the byte at r * `row_stride` + c * `column_stride`.

    The term is clamp(rescale((x - `zero_point`) << 20, `multiplier`, `shift`, twice) + `offset`, `low`, `high`), with
    a shift of 31 or more. With `activate` it then goes through the activation unit in `mode`, and takes
    `activation_steps` cycles and not one. `keep` joins it by `merge`: add, subtract, maximum, or multiply, which
    takes the low 18 bits of each factor as signed.
    """

    row_stride: int = unsigned(17)
    column_stride: int = unsigned(17)
    multiplier: int = signed(32)
    shift: int = unsigned(6, 31)
    offset: int = signed(30)
    low: int = signed(30)
    high: int = signed(30)
    activate: bool = flag()
    mode: int = unsigned(3)
    alpha: int = signed(18)
    merge: int = unsigned(2)

    def duration(self, geometry: Geometry) -> Duration:
        steps = geometry.activation_steps if self.activate else 1
        return Duration(self.groups * self.rows * self.columns * steps, VECTOR + (ACTIVATION if self.activate else 0))

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        values = activity.outputs(geometry) * self.columns
        stages = activation_events((Mode(self.mode),), values) if self.activate else {}
        return {"vector_operations": values, "column_read_bytes": values, **stages, **sum_events(values)}
