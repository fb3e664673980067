"""Operands of a loop nest. One in the buffer is used where it lies; one in DRAM passes through a ring in the buffer."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.compiler.emitter import Ring
from gridbeat.npu.compiler.expression import ZERO, Expression, Value
from gridbeat.npu.compiler.job import Job, Place
from gridbeat.npu.machine.geometry import Geometry

STAGES = 2


class Extent(NamedTuple):
    """One axis of what all processors together touch in a round: `size` slots that are `stride` words apart."""

    size: int
    stride: int


def staged_words(extents: Sequence[Extent], geometry: Geometry) -> int:
    return prod(size for size, stride in extents if stride) * geometry.slot_words


def _levels(extents: Sequence[Extent], geometry: Geometry, joins: bool = True) -> list[tuple[int, int, int]]:
    """A transfer's (count, stride, index of the outermost extent in it), innermost first.

    Adjacent runs are joined. Without `joins` the first extent stays apart, so that the next can end early too.
    """
    levels = [(geometry.slot_words, 1, -1)]
    for index in reversed(range(len(extents))):
        size, stride = extents[index]
        if size > 1 and stride:
            count, inner_stride, _ = levels[-1]
            if stride == count * inner_stride and (joins or index):
                levels[-1] = (count * size, inner_stride, index)
            else:
                levels.append((size, stride, index))
    return levels


def is_transferable(extents: Sequence[Extent], geometry: Geometry) -> bool:
    return len(_levels(extents, geometry, joins=False)) <= 3


def transfer_cycles(words: int, geometry: Geometry) -> int:
    """Roughly, for choosing between plans."""
    return geometry.beats(words) + geometry.dram_latency + geometry.banks


class Stream:
    _joins = True

    def __init__(self, job: Job, place: Place, *extents: Extent) -> None:
        self._job, self._place, self._extents = job, place, extents
        self.strides = [stride for _, stride in extents]
        """As the processors see them."""
        if place.streamed:
            job.streams = True
            words = staged_words(extents, job.geometry)
            self._ring = Ring(STAGES, words)
            self._stage = job.reserve(STAGES * words) + self._ring.start
            self._levels = [*_levels(extents, job.geometry, self._joins), (1, 0, -1), (1, 0, -1)][:3]
            self.strides = [
                staged_words(extents[index + 1 :], job.geometry) if stride else 0
                for index, stride in enumerate(self.strides)
            ]

    def _shape(self) -> dict[str, Any]:
        (length, _, _), (runs, run_stride, _), (blocks, block_stride, _) = self._levels
        word = self._job.geometry.word_bytes
        lines = {"lines": runs, "line_stride": run_stride * word}
        shape = {"blocks": blocks, "block_stride": block_stride * word, "block_words": runs * length}
        return {"width": word, "grain": word.bit_length() - 1, "length": length, **lines, **shape}

    def _touch(self, offset: Value) -> Expression:
        reaches = [(count - 1) * stride for count, stride, _ in self._levels]
        start = self._place.start + offset
        self._job.reaches.append((start, sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)))
        return start * self._job.geometry.word_bytes

    def _load(self, offset: Value, waits: machine.Waits) -> None:
        code = self._job.code
        dram, buffer = code.operand(self._touch(offset)), code.operand(self._stage)
        code.emit(machine.Load(dram=dram, buffer=buffer, waits=waits, **self._shape()))


class Source(Stream):
    def bring(self, offset: Value) -> Expression:
        """The buffer address of the round that starts `offset` words in. Exactly one fill must then read it."""
        if not self._place.streamed:
            return self._place.start + offset
        self._job.code.advance(self._ring.variable)
        self._load(offset, machine.Waits(fill=self._ring.lag()))
        return self._stage

    @property
    def dma_lag(self) -> int:
        """What that fill waits for."""
        return 0 if self._place.streamed else machine.NO_WAIT


class Target(Stream):
    """A round is saved during the next one, after that one's loads, so that the DMA queue never waits for a store."""

    _joins = False

    def __init__(self, job: Job, place: Place, *extents: Extent) -> None:
        super().__init__(job, place, *extents)
        self._operands: list[machine.Operand] = []

    def open(self, offset: Value, left: Sequence[Value | None], partly_written: bool = False) -> Expression:
        """The buffer address for the stores of a round. `left` says, for each extent that can end early, where."""
        if not self._place.streamed:
            return self._place.start + offset
        code = self._job.code
        code.advance(self._ring.variable)
        if partly_written:
            self._load(offset, machine.Waits())
        word = self._job.geometry.word_bytes
        limits: list[Value] = []
        for count, _, index in self._levels:
            limit = left[index] if index >= 0 else None
            limits.append(count if limit is None else limit * (count // self._extents[index].size))
        # The first save must write nothing, so one limit always comes from a register, which starts at zero.
        values = [self._touch(offset), self._stage, ZERO + limits[0], limits[1], limits[2] * word]
        self._operands = self._operands or [
            machine.Operand(value) if isinstance(value, int) else machine.Operand(0, code.spare_register())
            for value in values
        ]
        self.flush()
        for operand, value in zip(self._operands, values, strict=True):
            if operand.register:
                code.latch(operand.register, value)
        return self._stage

    def flush(self) -> None:
        """Saves the round that was opened last."""
        if self._place.streamed:
            dram, buffer, length, runs, blocks = self._operands
            limits: dict[str, Any] = {"length_left": length, "lines_left": runs, "bytes_left": blocks}
            self._job.code.emit(
                machine.Save(dram=dram, buffer=buffer, waits=machine.Waits(store=0), **limits, **self._shape())
            )

    @property
    def dma_lag(self) -> int:
        """What the stores wait for: all but the save of the round before."""
        return 1 if self._place.streamed else machine.NO_WAIT
