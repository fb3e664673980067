"""How tensors lie in the buffer and in DRAM, and the transfers between the two.

In the buffer, a tensor is planes of channels with one slot for each pixel. DRAM is dense: an input or output is a
channels-last array, and any other tensor has the buffer's planes without the unused bytes of its slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Any, NamedTuple

from gridbeat.npu.compiler.nest import ZERO, Area, Box, Expression, Region, Space, Value
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up


class Extent(NamedTuple):
    """One axis of what is moved: `size` slots whose addresses are `stride` apart."""

    size: int
    stride: int


@dataclass(slots=True)
class Layout:
    """A tensor as one job sees it. Addresses count words in the buffer, and bytes in DRAM."""

    area: Area
    start: Expression
    plane_stride: int
    pixel_stride: int
    width: int = 0
    """Bytes of a slot in DRAM."""
    plane: int = 0
    pixel: Expression = ZERO
    """Where in the area the job's first plane and pixel are."""

    @property
    def streamed(self) -> bool:
        """Whether it stays in DRAM, and passes through the buffer a tile at a time."""
        return self.area.space is Space.DRAM

    def address(self, plane: Value, pixel: Value) -> Expression:
        return self.start + plane * self.plane_stride + pixel * self.pixel_stride

    def moved(self, plane: int, pixel: Value = 0) -> "Layout":
        if not plane and not pixel:
            return self
        return replace(self, start=self.address(plane, pixel), plane=self.plane + plane, pixel=self.pixel + pixel)

    def narrowed(self, low: int, high: int) -> "Layout":
        """Only these channels of each slot in DRAM."""
        return replace(self, start=self.start + low * ELEMENT.bytes, width=(high - low) * ELEMENT.bytes)

    def region(self, plane: Expression, planes: int, pixel: Expression, pixels: int) -> Region:
        return Region(self.area, Box(plane + self.plane, planes, pixel + self.pixel, pixels))

    def slot_cycles(self, geometry: Geometry) -> float:
        """About what the DMA engine takes for each slot, or 0 in the buffer."""
        g, width = geometry, self.width
        if not self.streamed:
            return 0
        if width == self.pixel_stride == g.slot_words * g.word_bytes:
            return width / g.beat_bytes
        cycles = max(ceil_div(width, min(g.word_bytes, g.beat_bytes)), g.slot_words)
        return cycles + (width != self.pixel_stride and gcd(self.pixel_stride, g.beat_bytes) < min(width, g.beat_bytes))


def planes_of(channels: int, geometry: Geometry) -> int:
    return ceil_div(channels, geometry.slot_channels)


def plane_words(pixels: int, geometry: Geometry) -> int:
    """Whole rotations, so that a port which has moved a full tile goes on to the next plane without a wait."""
    words = pixels * geometry.slot_words
    return words if pixels < geometry.rows else round_up(words, geometry.rotation(geometry.processors))


def buffer_words(pixels: int, channels: int, geometry: Geometry) -> int:
    return planes_of(channels, geometry) * plane_words(pixels, geometry)


def in_buffer(area: Area, pixels: int, geometry: Geometry) -> Layout:
    return Layout(area, area.start, plane_words(pixels, geometry), geometry.slot_words)


def in_dram(name: str, pixels: int, channels: int, channels_last: bool, geometry: Geometry) -> Layout:
    width = min(channels, geometry.slot_channels) * ELEMENT.bytes
    if channels_last:
        # A lone pixel is saved as whole slots, which may end past its channels.
        area = Area(Space.DRAM, max(pixels * channels * ELEMENT.bytes, planes_of(channels, geometry) * width), name)
        return Layout(area, area.start, width, channels * ELEMENT.bytes, width)
    plane_stride = round_up(pixels * width, geometry.dram_alignment if pixels > 1 else 1)
    area = Area(Space.DRAM, planes_of(channels, geometry) * plane_stride, name)
    return Layout(area, area.start, plane_stride, width, width)


def levels_of(extents: Sequence[Extent], width: int) -> list[Extent]:
    """A transfer's loops, innermost first, with adjacent ones joined. The first is its run."""
    levels = [Extent(1, width)]
    for extent in reversed(extents):
        if extent.size > 1 and extent.stride:
            size, stride = levels[-1]
            if extent.stride == size * stride:
                levels[-1] = Extent(size * extent.size, stride)
            else:
                levels.append(extent)
    return levels


MOST_LEVELS = 4


def transfer_fields(
    layout: Layout, address: Expression, extents: Sequence[Extent], geometry: Geometry, block_words: int = 0
) -> dict[str, Any]:
    """With `block_words`, the first extent is planes, which lie that far apart in the buffer."""
    run, *outer = levels_of(extents[1:] if block_words else extents, layout.width)
    fields: dict[str, Any] = {"dram": address, "width": layout.width, "words": geometry.slot_words, "length": run.size}
    if block_words:
        blocks = extents[0]
    else:
        blocks = outer.pop() if len(outer) == MOST_LEVELS - 1 else Extent(1, 0)
        block_words = run.size * geometry.slot_words
        for size, _ in outer:
            block_words *= size
    if blocks.size > 1:
        fields.update(blocks=blocks.size, block_stride=blocks.stride, block_words=block_words)
    for loop, (size, stride) in zip(("line", "run"), reversed(outer), strict=False):
        fields[f"{loop}s"], fields[f"{loop}_stride"] = size, stride
    moves = [factor for variable, factor in address.factors.items() if variable is not layout.area.base]
    strides = [stride for size, stride in (*outer, blocks) if size > 1]
    fields["grain"] = gcd(geometry.dram_alignment, address.constant, *moves, *strides).bit_length() - 1
    return fields
