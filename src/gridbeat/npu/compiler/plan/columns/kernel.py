"""What differs between column layers: how one tile gets into the accumulators."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

from gridbeat.npu.compiler.plan.columns.builder import ColumnBuilder
from gridbeat.npu.compiler.plan.columns.work import Tile, Work


class Cost(NamedTuple):
    """Of one tile, roughly, for choosing between tiles."""

    compute: int
    fill: int
    stages: int
    """Rounds of fill and compute."""
    entries: int
    """Of the column memories, for one stage."""
    staged: int = 0
    """Slots of the buffer for one stage of each stream."""
    dram: int = 0
    """Cycles of the streams' loads."""


class Kernel(ABC):
    @abstractmethod
    def cost(self, work: Work, tile: Tile, rotation: int) -> Cost | None:
        """None if the tile cannot be done."""

    @abstractmethod
    def least_cycles(self, work: Work) -> int:
        """For each output of a part, however it is tiled."""

    @abstractmethod
    def write(self, code: ColumnBuilder) -> None:
        """Emits what brings one tile into the accumulators."""

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """Kernels with equal keys have equal costs."""

    def weight_slots(self, work: Work) -> int:
        """For each part."""
        return 0

    def shifted(self, columns: int) -> "Kernel":
        """The kernel of the work that starts `columns` further."""
        return self
