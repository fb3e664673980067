"""Seeded random loads and saves."""

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.machine import Operand

EVERYTHING = dict.fromkeys(["length_left", "lines_left", "bytes_left"], Operand(1 << 30))


def whole_words(kind, g, byte, length, **fields):
    """A run of words from an address that is a multiple of a word."""
    fields = {**(EVERYTHING if kind is machine.Save else {}), "grain": g.word_bytes.bit_length() - 1, **fields}
    return kind(dram=Operand(byte) if isinstance(byte, int) else byte, width=g.word_bytes, length=length, **fields)


def random_shape(rng, g):
    """Fields that say how pieces lie in the buffer: full, partly filled, or with words to spare."""
    words = int(rng.choice([1, 1, 2, 3, 4]))
    width = words * g.word_bytes if rng.random() < 0.4 else int(rng.integers(1, words * g.word_bytes + 1))
    length, runs, lines, blocks = (int(rng.choice(counts)) for counts in ([1, 2, 3, 7], [1, 1, 3], [1, 2], [1, 1, 3]))
    block_words = lines * runs * length * words + int(rng.integers(3))
    counts = {"length": length, "runs": runs, "lines": lines, "blocks": blocks}
    return {"width": width, "words": words, "block_words": block_words, **counts}


def random_transfer(rng, kind, shape, byte, **fields):
    """It starts a little before `byte`, with any grain, strides of either sign, and for a save any limits."""
    grain = int(rng.integers(9)) if rng.random() < 0.7 else 0
    places = {name: int(rng.integers(-150, 150)) >> grain << grain for name in ("run", "line", "block")}
    fields |= {f"{name}_stride": stride for name, stride in places.items()}
    if kind is machine.Save:
        counts = {"length": shape["length"], "lines": shape["lines"], "bytes": shape["blocks"] * shape["width"]}
        fields |= EVERYTHING
        for name, count in counts.items():
            if rng.random() < 0.4:
                fields[f"{name}_left"] = Operand(int(rng.integers(-1, count + 2)))
    return kind(dram=Operand(byte - int(rng.integers(60)) >> grain << grain), grain=grain, **shape, **fields)


def byte_pairs(i, g):
    """(block, line, piece, byte of the piece, DRAM address, buffer address) of each byte, by the definition."""
    for block, line, run, piece, byte in np.ndindex(i.blocks, i.lines, i.runs, i.length, i.width):
        start = i.dram.offset + block * i.block_stride + line * i.line_stride + run * i.run_stride
        word = i.buffer.offset + block * i.block_words + ((line * i.runs + run) * i.length + piece) * i.words
        yield block, line, piece, byte, start + piece * i.width + byte, word * g.word_bytes + byte
