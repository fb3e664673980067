"""Loops of instructions."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import (
    Instruction,
    positive,
)


@dataclass(slots=True, kw_only=True, eq=False)
class Repeat(Instruction):
    """Runs the instructions up to the step that closes it `count` times."""

    count: int = positive(32)
