"""Addresses of cells, as arrays."""

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.npu.graph import Array
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.machine.geometry import Geometry


def grid(start: ArrayLike, *loops: tuple[int, int]) -> Array:
    """Addresses of nested (count, stride) loops, outermost first."""
    addresses = np.asarray(start)
    for count, stride in loops:
        addresses = addresses[..., None] + np.arange(count) * stride
    return addresses


def inside(places: Array, size: int) -> Array:
    return (places >= 0) & (places < size)


def across_columns(g: Geometry, places: Array) -> Array:
    """Every column's cell at some bytes or entries."""
    return grid(places * g.cols, (g.cols, 1))


def row_cells(g: Geometry, rows: int, first: int, entries: int) -> Array:
    return grid(first * g.slot_channels, (rows, g.row_entries * g.slot_channels), (entries * g.slot_channels, 1))


def float_tile_bytes(g: Geometry, slots: Array) -> Array:
    """The last axis has the first byte of each slot of a float tile. It becomes two: the columns, and their bytes."""
    slot, channel = np.divmod(grid(0, (g.cols, FLOAT_BYTES), (FLOAT_BYTES, 1)), g.slot_channels)
    return slots[..., slot] + channel
