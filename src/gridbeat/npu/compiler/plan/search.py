"""Candidates for cutting a loop."""

from collections.abc import Iterator
from functools import lru_cache

from gridbeat.npu.machine import INSTRUCTION_BYTES
from gridbeat.npu.machine.geometry import Geometry, ceil_div

CONTROL_CYCLES = 14
"""About what dispatching a fill and its compute instruction, or a store, takes with its steps."""


def fetch_cycles(instructions: int, geometry: Geometry) -> int:
    """A short program waits for DRAM to bring each of its instructions."""
    return instructions * INSTRUCTION_BYTES // geometry.beat_bytes


def balanced(total: int, most: int) -> int:
    """The smallest piece that covers `total` in as few pieces as `most` does."""
    return ceil_div(total, ceil_div(total, most))


def halvings(size: int) -> Iterator[int]:
    while size > 1:
        yield size
        size = ceil_div(size, 2)
    yield 1


@lru_cache(maxsize=4096)
def splits(processors: int, first: int, second: int) -> list[tuple[int, int]]:
    """Grids of processors over two loops, without any processor that would not shorten its loop."""
    grids = {(processors // across, across) for across in {processors // down for down in range(1, processors + 1)}}
    return sorted({(balanced(first, down), balanced(second, across)) for down, across in grids})


@lru_cache(maxsize=64)
def processor_counts(geometry: Geometry) -> list[int]:
    """Those worth trying, most first. Fewer processors have a shorter rotation, which can make a small job quicker."""
    fullest = {geometry.rotation(count): count for count in range(1, geometry.processors + 1)}
    return sorted({*fullest.values(), *halvings(geometry.processors)}, reverse=True)
