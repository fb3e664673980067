"""How a matrix of weights lies in DRAM: tile after tile of outputs, each in the order that a column reads it."""

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gridbeat.errors import FitError
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.floats import GROUP, GROUP_BYTES, NIBBLE, tidy
from gridbeat.npu.graph.wide import Codes, Linear, Matrix, groups_of
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up

MOST_CHUNK = 384
"""Nothing is multiplied until a layer's first chunk has crossed DRAM and a port, so longer ones start late."""


def part_unit(geometry: Geometry, packed: bool) -> int:
    """Each part of a row of codes is padded to a multiple of this."""
    return math.lcm(geometry.cols, GROUP) if packed else geometry.cols


def part_starts(codes: Codes, unit: int) -> list[int]:
    """The first channel of each part on the chip, and then the end of the last."""
    return list(accumulate((round_up(part, unit) for part in codes.parts), initial=0))


def longest_chunk(g: Geometry) -> int:
    """Inputs of which the rows, the columns and the buffer each hold two stages."""
    in_buffer = g.buffer_words // 8 // g.slot_words * g.tiles_per_slot // g.processors
    return min(g.row_entries // 2 * g.cols, g.column_entries // 2 * g.tiles_per_slot, max(in_buffer, g.cols))


@dataclass(frozen=True)
class MatrixLayout:
    """A tile's inputs are cut into `chunks` of `chunk`, the same however many tokens a run has."""

    linear: Linear
    geometry: Geometry
    unit: int
    chunk: int
    chunks: int

    @classmethod
    def of(cls, linear: Linear, unit: int, geometry: Geometry) -> "MatrixLayout":
        units, most = part_starts(linear.input, unit)[-1] // unit, longest_chunk(geometry) // unit
        if not most:
            raise FitError(
                f"the memories do not hold two stages of {unit} weights; "
                "raise memory.row_kib, memory.column_kib or memory.buffer_kib"
            )
        fewest = ceil_div(units, max(min(most // 2, MOST_CHUNK // unit), 1))
        chunks = min(range(fewest, 2 * fewest + 1), key=lambda count: round_up(units, count))
        return cls(linear, geometry, unit, ceil_div(units, chunks) * unit, chunks)

    @property
    def packed(self) -> bool:
        return self.linear.bits == NIBBLE.bits

    @property
    def chunk_bytes(self) -> int:
        """In each column: whole entries."""
        size = self.chunk // GROUP * GROUP_BYTES if self.packed else self.chunk
        return round_up(size, self.geometry.tiles_per_slot)

    @property
    def tile_bytes(self) -> int:
        return self.chunks * self.chunk_bytes * self.geometry.cols

    @property
    def first_tiles(self) -> list[int]:
        """Of each output tensor, and then the end of the last. Every head starts a tile."""
        sizes = (tensor.heads * ceil_div(tensor.width, self.geometry.cols) for tensor in self.linear.outputs)
        return list(accumulate(sizes, initial=0))

    @property
    def tiles(self) -> int:
        return self.first_tiles[-1]

    def per_output(self, values: Array) -> Array:
        """Its last axis as the chip has it."""
        cols = self.geometry.cols
        places = [
            first * cols + head * round_up(tensor.width, cols) + np.arange(tensor.width)
            for tensor, first in zip(self.linear.outputs, self.first_tiles, strict=False)
            for head in range(tensor.heads)
        ]
        if self.tiles * cols == values.shape[-1]:
            return values
        padded = np.zeros((*values.shape[:-1], self.tiles * cols), values.dtype)
        padded[..., np.concatenate(places)] = values
        return padded

    def content(self, matrix: Matrix) -> Array:
        """The weights, and then the outputs' scales and biases."""
        parts, cols = self.linear.input.parts, self.geometry.cols
        starts = part_starts(self.linear.input, self.unit)
        places = np.concatenate([start + np.arange(part) for start, part in zip(starts, parts, strict=False)])
        lines: Array = np.zeros((self.chunks * self.chunk, self.tiles * cols), np.uint8)
        lines[places] = self.per_output(matrix.codes).view(np.uint8)
        if matrix.group_scales is not None:
            groups = np.zeros((len(lines) // GROUP, GROUP_BYTES, lines.shape[1]), np.uint8)
            groups[places // GROUP, 0] = self.per_output(matrix.group_scales)[groups_of(parts)]
            groups[:, 1:] = (lines[::2] % NIBBLE.count | lines[1::2] << NIBBLE.bits).reshape(groups[:, 1:].shape)
            lines = groups
        chunks = lines.reshape(self.chunks, -1, self.tiles, cols)
        weights = np.zeros((self.tiles, self.chunks, self.chunk_bytes, cols), np.uint8)
        weights[:, :, : chunks.shape[1]] = chunks.transpose(2, 0, 1, 3)
        vectors = [self.per_output(tidy(each)) for each in (matrix.scales, matrix.bias) if each is not None]
        return np.concatenate([each.reshape(-1).view(np.uint8) for each in (weights, *vectors)])
