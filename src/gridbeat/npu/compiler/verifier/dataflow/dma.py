"""Loads and saves."""

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.compiler.verifier.dataflow.cells import grid
from gridbeat.npu.compiler.verifier.dataflow.rules import transfers
from gridbeat.npu.compiler.verifier.execution import Fields
from gridbeat.npu.compiler.verifier.memories import Memory
from gridbeat.npu.graph import Array
from gridbeat.npu.machine.geometry import Geometry


def _transfer_cells(i: Fields, g: Geometry) -> tuple[Array, Array]:
    """By block, line, run, piece and byte: those of the pieces in DRAM, and those of their whole words."""
    runs = grid(i.dram, (i.blocks, i.block_stride), (i.lines, i.line_stride), (i.runs, i.run_stride))
    blocks, shape = grid(i.buffer, (i.blocks, i.block_words)), (i.lines, i.runs, i.length, i.words * g.word_bytes)
    words = grid(blocks * g.word_bytes, (np.prod(shape), 1)).reshape(i.blocks, *shape)
    return grid(runs, (i.length, i.width), (i.width, 1)), words


@transfers(machine.Load)
def load(i: Fields, g: Geometry, dram: Memory, buffer: Memory) -> None:
    sources, targets = _transfer_cells(i, g)
    dram.read(sources[buffer.write(targets)[..., : i.width]])


@transfers(machine.Save)
def save(i: Fields, g: Geometry, dram: Memory, buffer: Memory) -> None:
    targets, words = _transfer_cells(i, g)
    block, line, _, piece, byte = np.ix_(*map(np.arange, targets.shape))
    left = (line < i.lines_left) & (piece < i.length_left) & (block * i.width + byte < i.bytes_left)
    left, sources = np.broadcast_to(left, targets.shape), words[..., : i.width]
    buffer.read(sources[left][dram.write(targets[left])])
