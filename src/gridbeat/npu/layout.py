"""How a tensor lies in the buffer or in DRAM: planes of channels, one slot a pixel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridbeat.npu.graph import Array, Pair
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up


@dataclass(frozen=True)
class Fold:
    """Blocks of `size` pixels as the channels of one, so that an image of few channels fills its slots.

    The first block starts `before` the image; what a block covers outside the image holds `zero_point`.
    """

    size: Pair
    before: Pair
    zero_point: int

    def shape(self, shape: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
        height, width = (ceil_div(shape[axis + 1] + self.before[axis], self.size[axis]) for axis in (0, 1))
        return shape[0], height, width, self.size[0] * self.size[1] * shape[3]

    def apply(self, values: Array) -> Array:
        batch, height, width, channels = values.shape
        _, rows, columns, _ = self.shape(values.shape)
        padded = np.full((batch, rows * self.size[0], columns * self.size[1], channels), self.zero_point, np.int8)
        padded[:, self.before[0] : self.before[0] + height, self.before[1] : self.before[1] + width] = values
        return padded.reshape(batch, rows, self.size[0], columns, -1).transpose(0, 1, 3, 2, 4)


@dataclass(frozen=True)
class Layout:
    geometry: Geometry
    shape: tuple[int, int, int, int]
    fold: Fold | None = None
    """Only a model's input is folded."""

    @cached_property
    def stored_shape(self) -> tuple[int, int, int, int]:
        return self.fold.shape(self.shape) if self.fold else self.shape

    @cached_property
    def pixels(self) -> int:
        return self.stored_shape[0] * self.stored_shape[1] * self.stored_shape[2]

    @cached_property
    def planes(self) -> int:
        return ceil_div(self.stored_shape[3], self.geometry.slot_channels)

    @cached_property
    def plane_stride(self) -> int:
        """Whole rotations, so that a port which has moved a full tile goes on to the next plane without a wait."""
        words = self.pixels * self.geometry.slot_words
        return words if self.pixels < self.geometry.rows else round_up(words, self.geometry.banks)

    @property
    def words(self) -> int:
        return self.planes * self.plane_stride

    def _slots(self, memory: Array) -> Array:
        """`memory` as (plane, pixel, channel)."""
        slot_bytes = self.geometry.slot_words * self.geometry.word_bytes
        planes = memory.reshape(self.planes, -1)[:, : self.pixels * slot_bytes]
        return planes.reshape(self.planes, self.pixels, slot_bytes)[:, :, : self.geometry.slot_channels]

    def pack(self, values: Array, memory: Array) -> Array:
        """Writes int8 `values` into the int8 bytes `memory`, and returns that."""
        values = values.reshape(self.shape)
        pixels = (self.fold.apply(values) if self.fold else values).reshape(self.pixels, -1)
        for plane, slots in enumerate(self._slots(memory)):
            part = pixels[:, plane * slots.shape[1] : (plane + 1) * slots.shape[1]]
            slots[:, : part.shape[1]] = part
        return memory

    def unpack(self, memory: Array) -> Array:
        pixels = self._slots(memory).transpose(1, 0, 2).reshape(self.pixels, -1)
        return pixels[:, : self.shape[3]].reshape(self.shape).copy()
