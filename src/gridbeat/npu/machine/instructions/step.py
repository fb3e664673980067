"""Changing registers."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import (
    REGISTER_BITS,
    Instruction,
    flag,
    several,
    signed,
    unsigned,
)
from gridbeat.npu.machine.latency import DISPATCH

UPDATES_PER_STEP = 6


@dataclass(slots=True, eq=False)
class Preset:
    """target = source + amount."""

    target: int = unsigned(REGISTER_BITS)
    source: int = unsigned(REGISTER_BITS)
    amount: int = signed(32)


@dataclass(slots=True, eq=False)
class Update(Preset):
    """target = source + amount. With a `limit`, carry = (that >= limit), and a carry takes `limit` off again.

    An update `on_carry` is skipped unless the last one with a limit carried.
    """

    limit: int = unsigned(31)
    on_carry: bool = flag()


@dataclass(slots=True, kw_only=True, eq=False)
class Step(Instruction):
    """Makes its updates of registers in order, one a cycle. If it `closes` a repeat, the next round then begins."""

    closes: bool = flag()
    updates: tuple[Update, ...] = several(Update, UPDATES_PER_STEP)

    def control_cycles(self) -> int:
        return DISPATCH + len(self.updates)
