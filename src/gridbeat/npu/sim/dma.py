"""The DMA engine: fetch, load and save."""

from gridbeat.npu.graph import Array
from gridbeat.npu.machine import INSTRUCTION_BYTES
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.journal import note
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel
from gridbeat.npu.sim.lanes import copy_bytes, set_bytes
from gridbeat.npu.sim.state import Sizes

UNSPECIFIED = 0x5A
"""What a load leaves beside its pieces, so that a program which relies on those bytes goes wrong here too."""


@kernel
def fetch(first: int, count: int, dram: Array, program: Array, fetched: Array) -> None:
    if (first | count) & 1:
        raise Fault("has an odd start or count")
    if (first + count) * INSTRUCTION_BYTES > len(dram):
        raise Fault("reads outside DRAM")
    for number in range(first, first + count):
        place = number % len(program)
        copy_bytes(program, place * INSTRUCTION_BYTES, dram, number * INSTRUCTION_BYTES, INSTRUCTION_BYTES)
        fetched[place] = number


@inlined
def _run_start(i: Fields, g: Sizes, dram: Array, block: int, line: int, run: int) -> int:
    """The first byte of a run, whose beats must lie in DRAM."""
    start = (i.dram + block * i.block_stride + line * i.line_stride + run * i.run_stride) & 0xFFFFFFFF
    if start & (1 << i.grain) - 1:
        raise Fault("has a run whose address is finer than its grain")
    last_byte = g.beat_bytes - min(1 << i.grain, g.beat_bytes) + i.length * i.width - 1
    if (start & -g.beat_bytes) + (last_byte | g.beat_bytes - 1) >= len(dram):
        raise Fault("reaches outside DRAM")
    return start


@inlined
def _piece_pitch(i: Fields, g: Sizes) -> int:
    """Bytes from one piece to the next in the buffer."""
    if i.width > i.words * g.word_bytes:
        raise Fault("has pieces that are wider than their words")
    return i.words * g.word_bytes


@kernel
def load(i: Fields, g: Sizes, dram: Array, buffer: Array) -> None:
    pitch = _piece_pitch(i, g)
    for block in range(i.blocks):
        to = (i.buffer + block * i.block_words) * g.word_bytes
        for line in range(i.lines):
            for run in range(i.runs):
                start = _run_start(i, g, dram, block, line, run)
                if not fits(to, i.length * pitch, len(buffer)):
                    raise Fault("writes outside the buffer")
                if i.width == pitch:
                    copy_bytes(buffer, to, dram, start, i.length * pitch)
                else:
                    set_bytes(buffer, to, UNSPECIFIED, i.length * pitch)
                    for piece in range(i.length):
                        copy_bytes(buffer, to + piece * pitch, dram, start + piece * i.width, i.width)
                to += i.length * pitch


@inlined
def _write(dram: Array, start: int, buffer: Array, at: int, count: int, journal: Array) -> None:
    low, high = max(at, 0), min(at + count, len(buffer))
    if low < high:
        copy_bytes(dram, start + low - at, buffer, low, high - low)
    note(journal, start, start + count)


@kernel
def save(i: Fields, g: Sizes, dram: Array, buffer: Array, journal: Array) -> None:
    pitch, pieces = _piece_pitch(i, g), min(i.length, i.length_left)
    for block in range(i.blocks):
        at = (i.buffer + block * i.block_words) * g.word_bytes
        kept = min(i.width, i.bytes_left - block * i.width)
        for line in range(i.lines):
            for run in range(i.runs):
                start = _run_start(i, g, dram, block, line, run)
                if (line < i.lines_left) & (pieces > 0) & (kept > 0):
                    if kept == pitch:
                        _write(dram, start, buffer, at, pieces * pitch, journal)
                    else:
                        for piece in range(pieces):
                            _write(dram, start + piece * i.width, buffer, at + piece * pitch, kept, journal)
                at += i.length * pitch
