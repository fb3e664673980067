"""Softmax, on the vector unit."""

from dataclasses import dataclass

from gridbeat.activation import Mode
from gridbeat.npu.graph.arithmetic import LEAST_TERM_SHIFT, MULTIPLIER, SHIFT_BITS
from gridbeat.npu.machine.activity import Activity, Events, activation_events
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
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up
from gridbeat.npu.machine.instructions.vector import ACTIVATION, VECTOR
from gridbeat.npu.machine.latency import Duration

SOFTMAX_ROWS = 32
"""Pixels for which a processor keeps a maximum and a sum."""
COMPARISONS_A_CYCLE = 2
"""Levels of the tree that finds the maximum of a tile."""


def maximum_latency(geometry: Geometry) -> int:
    """Of that tree."""
    return ceil_div((geometry.cols - 1).bit_length(), COMPARISONS_A_CYCLE)


def maximum_rest(geometry: Geometry) -> int:
    """Idle steps after the search for maxima, in which the last leaves the tree and is stored."""
    return maximum_latency(geometry) + 1


@dataclass(slots=True, kw_only=True, eq=False)
class Softmax(Instruction):
    """The chosen passes, at least one, each over all `channels` of up to `SOFTMAX_ROWS` pixels, which are its `rows`.

    Channel c of pixel r, in tile t = c // cols, is in column c % cols: at byte `source` + t // tiles_per_slot *
    `plane_stride` + r * tiles_per_slot + t % tiles_per_slot, and at entry `accumulator` + t * `rows` + r.
    Unless `keep` is above zero, all pixels first get the lowest maximum and a sum of 0.

    `find_maximum` raises each pixel's maximum, a tile a cycle. The other passes take `activation_lanes` columns of a
    tile a cycle. `exponentiate` writes the unit's numerator of rescale((x - maximum) << TERM_SHIFT, `multiplier`,
    `shift`, twice), clamped to the codes up to 0, and with `add_up` adds it to the pixel's sum. `divide` replaces
    each entry with the unit's quotient of it and the sum.
    """

    engine = Engine.COMPUTE
    source: Operand = operand(18)
    plane_stride: int = unsigned(17)
    rows: int = positive(SOFTMAX_ROWS.bit_length())
    channels: int = positive(23)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    find_maximum: bool = flag()
    exponentiate: bool = flag()
    add_up: bool = flag()
    divide: bool = flag()
    multiplier: int = signed(MULTIPLIER.bits)
    shift: int = unsigned(SHIFT_BITS, LEAST_TERM_SHIFT)

    def duration(self, geometry: Geometry) -> Duration:
        g, (whole_tiles, rest) = geometry, divmod(self.channels, geometry.cols)
        search = self.rows * ceil_div(self.channels, g.cols) + maximum_rest(g)
        trip = self.rows * (whole_tiles * g.activation_steps + ceil_div(rest, g.activation_lanes)) + ACTIVATION
        return Duration(self.find_maximum * search + (self.exponentiate + self.divide) * trip, VECTOR)

    def limits(self) -> tuple[int, int]:
        return self.rows, 1

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        values = activity.rows * self.channels
        reads = values * (self.find_maximum + self.exponentiate)
        modes = (Mode.SOFTMAX,) * self.exponentiate + (Mode.NORMALISE,) * self.divide
        # Only quotients are stored, and a store reads all the columns of their tiles.
        stored = activity.rows * round_up(self.channels, geometry.cols)
        return {
            "vector_operations": reads,
            "column_read_bytes": reads,
            **activation_events(modes, values),
            "accumulator_writes": values * len(modes),
            "accumulator_reads": self.divide * (values + stored),
        }
