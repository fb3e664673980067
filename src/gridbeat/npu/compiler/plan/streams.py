"""Operands of a loop nest. One in the buffer is used where it lies; one in DRAM passes through a ring in the buffer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import ZERO, Builder, Expression, Job, Latch, Region, Ring, Space, Value, Variable
from gridbeat.npu.compiler.plan.layouts import Extent, Layout, transfer_fields
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry

STAGES = 2
"""The fewest that a stream has. Loads get more where there is room."""


def staged_slots(extents: Sequence[Extent]) -> int:
    return prod(size for size, stride in extents if stride)


def transfer_cycles(slots: int, slot_cycles: float, geometry: Geometry) -> int:
    """Of one in a run of loads. Roughly, for choosing between plans: `STAGES` of them share a latency."""
    return max(int(slots * slot_cycles) + geometry.dma_spacing, geometry.dram_latency // STAGES)


class Stream:
    """`extents` are what all processors together touch in a round."""

    def __init__(self, code: Builder, job: Job, geometry: Geometry, layout: Layout, extents: Sequence[Extent]) -> None:
        self._code, self._geometry, self.layout, self._extents = code, geometry, layout, extents
        self.strides = [stride for _, stride in extents]
        """As the processors see them."""
        self.ring: Ring | None = None
        if layout.streamed:
            words = geometry.slot_words
            self.ring = Ring(Space.BUFFER, staged_slots(extents) * words, STAGES)
            self.strides = [
                staged_slots(extents[index + 1 :]) * words if stride else 0 for index, stride in enumerate(self.strides)
            ]
            job.streams = True
            job.rings.append(self.ring)


class Source(Stream):
    def read(
        self,
        kind: type[machine.Instruction],
        address: Expression,
        filled: Ring,
        region: Region | None = None,
        skipped: int = 0,
        **fields: Any,
    ) -> None:
        """Emits a fill or a gather of the round at `address`, whose first `skipped` slots are before its source."""
        code, ring, writes = self._code, self.ring, (Region(filled),)
        skipped *= self._geometry.slot_words
        if ring is None:
            code.emit(kind, (region or Region(self.layout.area),), writes, source=address + skipped, **fields)
            return
        with code.stage(ring):
            transfer = transfer_fields(self.layout, address, self._extents, self._geometry)
            code.emit(machine.Load, (), (Region(ring),), buffer=ring.start, **transfer)
            code.emit(kind, (Region(ring),), writes, source=ring.start + skipped, **fields)


class Target(Stream):
    """Its extents are planes, rows and perhaps columns.

    A round is saved during the next one, after that one's loads, so that the DMA queue never waits for a store.
    """

    _save: dict[str, Any] | None = None

    @contextmanager
    def round(
        self, address: Expression, region: Region, channels_left: Value, rows_left: Value
    ) -> Iterator[tuple[Expression, Region]]:
        """Gives the address and the region for the stores of a round. The tensor ends where nothing is left."""
        if self.ring is None:
            yield address, region
            return
        with self._code.stage(self.ring):
            if self._save is None:
                self._prepare(address, channels_left, rows_left)
            self._emit_save()
            self._code.nodes += self._latches
            yield self.ring.start, Region(self.ring)

    def _prepare(self, address: Expression, channels_left: Value, rows_left: Value) -> None:
        assert self.ring is not None
        planes, rows = self._extents[:2]
        fields = transfer_fields(self.layout, address, self._extents, self._geometry, self.ring.size // planes.size)
        offset = address - self.layout.area.start
        low, high = offset.bounds({})
        moved, bytes_left = Variable(highest=high - low), Variable()
        # A latch starts at zero, so the first round's save writes nothing.
        self._latches = [Latch(moved, offset - low), Latch(bytes_left, ZERO + channels_left * ELEMENT.bytes)]
        fields.update(dram=self.layout.area.start + moved * 1 + low, bytes_left=bytes_left * 1)
        fields.update(length_left=fields["length"], lines_left=fields.get("lines", 1))
        if rows.size > 1:
            loop, left = "lines" if "lines" in fields else "length", Variable()
            self._latches.append(Latch(left, ZERO + rows_left * (fields[loop] // rows.size)))
            fields[f"{loop}_left"] = left * 1
        self._save = fields

    def _emit_save(self) -> None:
        assert self.ring is not None and self._save is not None
        self._code.emit(machine.Save, (Region(self.ring, age=1),), buffer=self.ring.next_start, **self._save)

    def flush(self) -> None:
        """Saves the last round."""
        if self.ring:
            with self._code.stage(self.ring):
                self._emit_save()
