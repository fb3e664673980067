"""What the instructions share that run on the float units, one under each column, which `npu.wide` builds."""

import enum
from dataclasses import dataclass

from gridbeat.npu.graph.floats import FLOAT_BYTES, Join
from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Engine, Instruction, Operand, operand, positive, unsigned
from gridbeat.npu.machine.geometry import Geometry

TERM_STAGES = 11
"""From a step to its term: the memories, a sum's conversion, the product and the join."""


class Origin(enum.IntEnum):
    """Where a float unit takes a value from."""

    CONSTANT = 0
    """The operand itself, which is the bits of a tidy float."""
    SCRATCH = 1
    INBOX = 2
    SUMS = 3
    """An accumulator, as the nearest float. Only for `a`."""


@dataclass(kw_only=True, eq=False)
class Floating(Instruction):
    """Takes a step for each of `blocks` of `rows` of `tiles`, in which every column works out the term a * b `join` c.

    In step (k, r, t), a is entry `a` + k * `a_block` + r * `a_row` + t * `a_tile` of the column's memory `a_from`, and
    likewise b and c. No step may read what an earlier step of the same instruction wrote. With `channels` above zero,
    only that many columns count in a row's last tile.

    Every processor that is not gated takes all the steps, whatever its share has left.
    """

    __slots__ = ()  # so that an emit can be a `PortInstruction` too
    engine = Engine.STORE
    blocks: int = positive(10)
    rows: int = positive(10)
    tiles: int = positive(10)
    channels: int = unsigned(10)
    join: int = unsigned(2, Join.ADD)
    a: Operand = operand(32)
    a_from: int = unsigned(2, Origin.CONSTANT)
    a_block: int = unsigned(15)
    a_row: int = unsigned(15)
    a_tile: int = unsigned(15)
    b: Operand = operand(32)
    b_from: int = unsigned(2, Origin.CONSTANT)
    b_block: int = unsigned(10)
    b_row: int = unsigned(10)
    b_tile: int = unsigned(10)
    c: Operand = operand(32)
    c_from: int = unsigned(2, Origin.CONSTANT)
    c_block: int = unsigned(10)
    c_row: int = unsigned(10)
    c_tile: int = unsigned(10)

    @property
    def steps(self) -> int:
        return self.blocks * self.rows * self.tiles

    def terms(self, geometry: Geometry, activity: Activity) -> int:
        return activity.powered * self.steps * geometry.cols

    def term_events(self, geometry: Geometry, activity: Activity) -> Events:
        """The multiply that wrote an accumulator has counted its read."""
        terms = self.terms(geometry, activity)
        reads = sum(origin in (Origin.SCRATCH, Origin.INBOX) for origin in (self.a_from, self.b_from, self.c_from))
        return {"float_terms": terms, "float_read_bytes": reads * terms * FLOAT_BYTES}
