"""Dealing out rows to the processors."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import Instruction, Operand, operand, positive, signed, unsigned
from gridbeat.npu.machine.latency import DISPATCH


@dataclass(slots=True, kw_only=True, eq=False)
class Share(Instruction):
    """Deals out `count` rows to the `processors` members of each group of the last `Begin`, a member a cycle.

    All processors run every fill, compute and store instruction dispatched from now on, each on its share. Member p
    takes `size` rows in a round, or one more if p < `longer`, and its first row is the sum of the sizes before it. Its
    rows left are min(its size, `count` - its first row - r1), and its tiles left are its group's less r2. With none
    left of either it is gated: it reads, computes and writes nothing.

    Its offsets are added to the addresses and coordinates of instructions. They start at its group's, and from member
    to member rise by `x`, `y`, `source_0`, `source_1`, `source_2` and `target`. After a longer member, in one more
    cycle, they also rise by `extra_x`, `extra_source` (source 0) and `extra_target`. Where either rise takes x to an
    `x_limit` other than 0, x falls by that, y rises by `wrap_y` and source 0 by `wrap_words`.
    """

    count: Operand = operand(32)
    processors: int = positive(9)
    size: int = unsigned(24)
    longer: int = unsigned(9)
    x: int = signed(24)
    y: int = signed(24)
    source_0: int = signed(32)
    source_1: int = signed(32)
    source_2: int = signed(32)
    target: int = signed(32)
    extra_x: int = signed(24)
    extra_source: int = signed(32)
    extra_target: int = signed(32)
    x_limit: int = unsigned(23)
    wrap_y: int = signed(24)
    wrap_words: int = signed(32)

    def control_cycles(self) -> int:
        return DISPATCH + self.processors + self.longer
