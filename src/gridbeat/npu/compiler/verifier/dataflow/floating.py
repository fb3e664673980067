"""The instructions of the float units."""

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.npu import machine
from gridbeat.npu.compiler.verifier.dataflow.cells import across_columns, float_tile_bytes, grid
from gridbeat.npu.compiler.verifier.dataflow.rules import on_processors
from gridbeat.npu.compiler.verifier.execution import Fields, Processor
from gridbeat.npu.compiler.verifier.memories import Memories
from gridbeat.npu.machine import Origin
from gridbeat.npu.machine.geometry import Geometry


def _read_terms(i: Fields, g: Geometry, m: Memories, needed: ArrayLike) -> None:
    """`needed` has a flag for each block, row, tile and column, or one that stands for all along an axis."""
    needed = np.broadcast_to(needed, (i.blocks, i.rows, i.tiles, g.cols)).copy()
    needed[:, :, -1, i.channels or g.cols :] = False
    memories = {Origin.SCRATCH: m.scratch, Origin.INBOX: m.inbox, Origin.SUMS: m.sums}
    for name in "abc":
        first, origin, *strides = (getattr(i, name + part) for part in ("", "_from", "_block", "_row", "_tile"))
        if origin != Origin.CONSTANT:
            entries = grid(first, *zip((i.blocks, i.rows, i.tiles), strides, strict=True))
            memories[origin].read(across_columns(g, entries)[needed])
            if origin == Origin.SUMS:
                m.occupy(first, entries.max() - first + 1)


@on_processors(machine.Map)
def map_terms(i: Fields, g: Geometry, processor: Processor, m: Memories) -> None:
    entries = grid(i.target, (i.blocks, i.rows * i.tiles), (i.rows, i.tiles), (i.tiles, 1))
    _read_terms(i, g, m, m.scratch.write(across_columns(g, entries)))


@on_processors(machine.Reduce)
def reduce_terms(i: Fields, g: Geometry, processor: Processor, m: Memories) -> None:
    rows = grid(0, (i.blocks, i.rows), (i.rows, 1))
    needed = m.scratch.write(across_columns(g, i.target + rows)).any(axis=-1) | m.totals.write(i.total + rows)
    if i.keep > 0:
        m.totals.read(i.total + rows[needed])
    _read_terms(i, g, m, needed[..., None, None])


@on_processors(machine.Emit)
def emit(i: Fields, g: Geometry, processor: Processor, m: Memories) -> None:
    steps = (i.blocks, i.block_stride), (i.rows, i.row_stride), (i.tiles, i.tile_stride)
    starts, slot_bytes = grid(i.target + processor.share.target, *steps) * g.word_bytes, g.slot_words * g.word_bytes
    if i.digits:
        cells = grid(starts, (g.cols, 1), (i.digits, slot_bytes))
    else:
        cells = float_tile_bytes(g, grid(starts, (g.float_slots, slot_bytes)))
    _read_terms(i, g, m, m.buffer.write(cells).any(axis=-1))
