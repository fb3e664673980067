"""The DMA engine: fetch, load and save."""

from gridbeat.npu.graph import Array
from gridbeat.npu.machine import INSTRUCTION_BYTES
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.journal import note
from gridbeat.npu.sim.kernel import Fault, fits, kernel
from gridbeat.npu.sim.lanes import copy_bytes
from gridbeat.npu.sim.state import Sizes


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


@kernel
def _run_start(address: int, length: int, beats: int, g: Sizes, dram_bytes: int) -> int:
    """The first byte of a run, whose beats must cover it and lie in DRAM."""
    start = (address & 0xFFFFFFFF) * g.word_bytes
    first_beat = start & -g.beat_bytes
    if start + length * g.word_bytes > first_beat + beats * g.beat_bytes:
        raise Fault("has too few beats for a run")
    if first_beat + beats * g.beat_bytes > dram_bytes:
        raise Fault("reaches outside DRAM")
    return start


@kernel
def load(i: Fields, g: Sizes, dram: Array, buffer: Array) -> None:
    run_bytes, to = i.length * g.word_bytes, i.buffer * g.word_bytes
    for block in range(i.blocks):
        for run in range(i.runs):
            start = _run_start(i.dram + block * i.block_stride + run * i.run_stride, i.length, i.beats, g, len(dram))
            if not fits(to, run_bytes, len(buffer)):
                raise Fault("writes outside the buffer")
            copy_bytes(buffer, to, dram, start, run_bytes)
            to += run_bytes


@kernel
def save(i: Fields, g: Sizes, dram: Array, buffer: Array, journal: Array) -> None:
    count = min(i.length, i.length_left) * g.word_bytes
    at = i.buffer * g.word_bytes
    for block in range(i.blocks):
        for run in range(i.runs):
            start = _run_start(i.dram + block * i.block_stride + run * i.run_stride, i.length, i.beats, g, len(dram))
            if (block < i.blocks_left) & (run < i.runs_left) & (count > 0):
                low, high = max(at, 0), min(at + count, len(buffer))
                if low < high:
                    copy_bytes(dram, start + low - at, buffer, low, high - low)
                note(journal, start, start + count)
            at += i.length * g.word_bytes
