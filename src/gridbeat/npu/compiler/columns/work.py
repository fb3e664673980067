"""What a column layer is to the tiler: a grid of outputs, how each tensor follows it, and a kernel for one tile."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gridbeat.npu.compiler.job import Home
from gridbeat.npu.compiler.streams import Extent
from gridbeat.npu.graph import Array, Requantise
from gridbeat.npu.machine.geometry import Geometry

if TYPE_CHECKING:
    from gridbeat.npu.compiler.columns.nest import ColumnNest


@dataclass(frozen=True)
class Walk:
    """Where a tensor's pixel is for each output. Strides count pixels: outer axes first, then rows and columns."""

    home: Home
    strides: tuple[int, ...]
    first_pixel: int = 0
    first_plane: int = 0


class Tile(NamedTuple):
    """Each processor takes `rows` x `columns` outputs of one plane at a time. They form a grid of planes and bands."""

    planes: int
    bands: int
    rows: int
    columns: int

    @property
    def processors(self) -> int:
        return self.planes * self.bands


class Cost(NamedTuple):
    """Of one tile, roughly, for choosing between tiles."""

    compute: int
    fill: int
    stages: int
    """Rounds of fill and compute."""
    entries: int
    """Of the column memories, for one stage."""
    staged: int = 0
    """Words of the buffer for one stage of each stream."""
    loaded: int = 0
    """Words from DRAM."""


class Kernel(ABC):
    @abstractmethod
    def cost(self, work: "Work", tile: Tile) -> Cost | None:
        """None if the tile cannot be done."""

    @abstractmethod
    def prepare(self, nest: "ColumnNest") -> None:
        """Makes its streams, outside the loops."""

    @abstractmethod
    def write(self, nest: "ColumnNest") -> None:
        """Emits what brings one tile into the accumulators."""

    def weights(self, work: "Work") -> tuple[int, Callable[[], Array]] | None:
        """Slots of weights for each plane, and what gives them."""
        return None

    def shifted(self, columns: int) -> "Kernel":
        """The kernel of the work that starts `columns` further."""
        return self


@dataclass(frozen=True)
class Work:
    geometry: Geometry
    counts: tuple[int, ...]
    """Up to two outer axes, then rows and columns."""
    channels: int
    kernel: Kernel
    sources: tuple[Walk, ...]
    target: Walk
    requantise: Requantise
    per_channel: bool = False
    placing: dict[str, Any] = field(default_factory=dict)
    """`Store` fields that move and mask channels, where not all of a slot is written."""

    @property
    def planes(self) -> int:
        return -(-self.channels // self.geometry.slot_channels)

    @property
    def groups(self) -> int:
        return min(-(-self.channels // self.geometry.cols), self.geometry.tiles_per_slot)

    def extents(self, walk: Walk, tile: Tile) -> tuple[Extent, Extent, Extent]:
        """Of a tensor that has one pixel for each output."""
        words = self.geometry.slot_words
        return (
            Extent(tile.planes, walk.home.layout.plane_stride),
            Extent(min(tile.bands * tile.rows, self.counts[-2]), walk.strides[-2] * words),
            Extent(tile.columns, walk.strides[-1] * words),
        )

    def cropped(self, first: int, columns: int) -> "Work":
        def moved(walk: Walk) -> Walk:
            return replace(walk, first_pixel=walk.first_pixel + first * walk.strides[-1])

        return replace(
            self,
            counts=(*self.counts[:-1], columns),
            kernel=self.kernel.shifted(first),
            sources=tuple(map(moved, self.sources)),
            target=moved(self.target),
        )


def simplify(counts: Sequence[int], walks: Sequence[Walk]) -> tuple[tuple[int, ...], list[Walk]]:
    """The same pixels with as few axes as can be, and the two longest as rows and columns."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for count, strides in zip(counts, zip(*(walk.strides for walk in walks), strict=True), strict=True):
        if count > 1:
            if axes and axes[-1][1] == tuple(stride * count for stride in strides):
                count *= axes.pop()[0]
            axes.append((count, strides))
    longest = sorted(range(len(axes)), key=lambda index: axes[index][0])[-2:]
    axes = [axes[index] for index in sorted(range(len(axes)), key=lambda index: index in longest)]
    while len(axes) < 2:
        axes.append((1, (1,) * len(walks)))
    simple = [replace(walk, strides=tuple(own[index] for _, own in axes)) for index, walk in enumerate(walks)]
    return tuple(count for count, _ in axes), simple
