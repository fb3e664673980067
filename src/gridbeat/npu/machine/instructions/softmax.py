"""Softmax, on the vector unit."""

from dataclasses import dataclass

from gridbeat.activation import Mode
from gridbeat.npu.machine.activity import Activity, Events, activation_events, sum_events
from gridbeat.npu.machine.base import (
    Engine,
    Instruction,
    Operand,
    flag,
    operand,
    positive,
    signed,
    unsigned,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.vector import ACTIVATION, VECTOR
from gridbeat.npu.machine.latency import Duration

SOFTMAX_GAP = ACTIVATION
"""Idle steps after each pass, in which its last result comes out of the activation unit."""


@dataclass(slots=True, kw_only=True, eq=False)
class Softmax(Instruction):
    """For each of `rows` pixels in turn, the chosen passes over its `channels`, a channel a cycle on one unit.

    Channel c of pixel r, in tile t = c // cols, is in column c % cols: at byte `source` + t // tiles_per_slot *
    `plane_stride` + r * tiles_per_slot + t % tiles_per_slot, and at entry `accumulator` + t * `rows` + r.
    Unless `keep` is above zero, each pixel starts with a maximum of -128 and a sum of 0.

    `find_maximum` raises the maximum. `exponentiate` writes the unit's numerator, at a maximum of 0, of
    max(rescale((x - maximum) << 20, `multiplier`, `shift`, twice), -32768), and with `add_up` adds it to the sum.
    `divide` replaces each entry with the unit's quotient of it and the sum.
    """

    engine = Engine.COMPUTE
    source: Operand = operand(18)
    plane_stride: int = unsigned(17)
    rows: int = positive(15)
    channels: int = positive(23)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    find_maximum: bool = flag()
    exponentiate: bool = flag()
    add_up: bool = flag()
    divide: bool = flag()
    multiplier: int = signed(32)
    shift: int = unsigned(6, 31)

    def duration(self, geometry: Geometry) -> Duration:
        passes = self.rows * (self.find_maximum + self.exponentiate + self.divide)
        return Duration(passes * (self.channels + SOFTMAX_GAP), VECTOR + ACTIVATION - SOFTMAX_GAP)

    def limits(self) -> tuple[int, int]:
        return self.rows, 1

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        values = activity.rows * self.channels
        reads = values * (self.find_maximum + self.exponentiate)
        modes = (Mode.SOFTMAX,) * self.exponentiate + (Mode.NORMALISE,) * self.divide
        return {
            "vector_operations": reads,
            "column_read_bytes": reads,
            **activation_events(modes, values),
            **sum_events(values * len(modes)),
        }
