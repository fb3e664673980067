"""Times that all instructions share. The circuit is built from these numbers, and the timing model adds them up."""

from typing import NamedTuple

from gridbeat.npu.machine.geometry import Geometry

DISPATCH = 2
"""Cycles from one instruction's dispatch to the earliest of the next."""
QUEUE = 2
"""From an instruction's dispatch to its earliest start."""
ROOM = 1
"""From an instruction's start to the earliest dispatch into the place that it left in a full queue."""
BOOT = 2
"""From start to the start of the first fetch. Instruction 0 has its turn `DISPATCH` after that fetch's finish."""

BUFFER_READ = 3
"""From a port's request to its word: the way to the bank, the bank, and the way back."""


class Duration(NamedTuple):
    busy: int
    """From the instruction's start to the earliest start of the engine's next."""
    latency: int
    """From then to the earliest start of anything that waits for it. An engine's instructions finish in order."""


def hop(words: int, period: int) -> int:
    """Cycles from a port's access of one word to its access of the word that is `words` further."""
    return (words - 1) % period + 1


def port_cycles(geometry: Geometry, period: int, *loops: tuple[int, int]) -> int:
    """Cycles that a port takes over nested (count, stride) loops of slots, innermost first, in a rotation of `period`.

    A processor waits for the bank of its first word, and afterwards for the rest of a rotation, so that all
    processors finish together wherever their shares lie.
    """
    cycles, reach = geometry.slot_words - 1, geometry.slot_words - 1
    for count, stride in loops:
        cycles = cycles * count + (count - 1) * hop(stride - reach, period)
        reach += (count - 1) * stride
    return cycles + period
