"""The loop nest of a column layer: planes, outer axes, bands of rows, and columns."""

from typing import Any

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.compiler.columns.plan import Planned, constant_slots
from gridbeat.npu.compiler.columns.work import Walk
from gridbeat.npu.compiler.emitter import Axis
from gridbeat.npu.compiler.expression import Expression, Value
from gridbeat.npu.compiler.job import (
    Job,
    Place,
    accumulator_ring,
    as_slots,
    local_ring,
    requantise_fields,
    setting_bytes,
)
from gridbeat.npu.compiler.streams import Extent, Source, Target
from gridbeat.npu.graph import Array
from gridbeat.npu.machine.geometry import SETTING_ENTRIES, ceil_div

SOURCES = 3
"""Offsets in a processor's share."""


class ColumnNest:
    def __init__(self, planned: Planned) -> None:
        _, work, tile, self.constants_streamed = planned
        self.work, self.tile = work, tile
        g = self.geometry = work.geometry
        self.job = Job(g)
        self.code = self.job.code
        *outer, rows, columns = work.counts
        self.outer = [Axis(count) for count in (1, 1, *outer)[-2:]]
        self.plane = Axis(ceil_div(work.planes, tile.planes))
        self.band, self.strip = Axis(ceil_div(rows, tile.bands * tile.rows)), Axis(columns // tile.columns)
        self.first_plane = self.plane * tile.planes
        self.first_row, self.first_column = self.band * (tile.bands * tile.rows), self.strip * tile.columns
        self.code.count_done(self.first_row, self.first_plane * g.tiles_per_slot)
        cost = work.kernel.cost(work, tile)
        assert cost is not None
        self.column_ring = local_ring(cost.entries, g.column_entries)
        self.sum_ring = accumulator_ring(work.groups * tile.rows * tile.columns, g)
        self.setting_ring = local_ring(work.groups, SETTING_ENTRIES)
        self.row_pace = 0
        """Input rows for each output row, for a kernel that checks bounds."""
        self._shares: list[tuple[int, int]] = []
        self._make_constants()
        work.kernel.prepare(self)
        self.target = Target(self.job, work.target.home.place, *work.extents(work.target, tile))

    def _make_constants(self) -> None:
        work, g = self.work, self.geometry
        self.setting_slots, self.weight_slots = constant_slots(work)
        if not self.setting_slots + self.weight_slots:
            return

        def content() -> Array:
            parts = []
            if work.per_channel:
                settings = setting_bytes(work.requantise, work.channels, g)
                padded = np.zeros((work.planes * work.groups * g.cols, settings.shape[1]), np.int8)
                padded[: work.channels] = settings
                parts.append(as_slots(padded, g))
            if weights := work.kernel.weights(work):
                parts.append(weights[1]())
            return np.concatenate(parts)

        words = self.setting_slots * g.slot_words
        total = work.planes * (words + self.weight_slots * g.slot_words)
        place = self.job.add_constants(total, content, self.constants_streamed)
        self.weight_place = Place(place.start + work.planes * words, place.streamed)
        if work.per_channel:
            extents = Extent(self.tile.planes, words), Extent(self.setting_slots, g.slot_words)
            self.settings = Source(self.job, place, *extents)
            self.setting_share = self.share(self.settings.strides[0], 0)

    def share(self, plane_stride: int, band_stride: int) -> int:
        """The number of the offset that is these strides times a processor's place in the grid."""
        strides = plane_stride * (self.tile.planes > 1), band_stride * (self.tile.bands > 1)
        if strides not in self._shares:
            self._shares.append(strides)
        assert len(self._shares) <= SOURCES
        return self._shares.index(strides)

    def offset(self, walk: Walk) -> Expression:
        """In words, of the pixel that goes with the first processor's first output."""
        *outer, row_stride, column_stride = (0, 0, *walk.strides)[-4:]
        pixel = self.first_row * row_stride + self.first_column * column_stride + walk.first_pixel
        for axis, stride in zip(self.outer, outer, strict=True):
            pixel += axis * stride
        return (self.first_plane + walk.first_plane) * walk.home.layout.plane_stride + pixel * self.geometry.slot_words

    def fill(self, source: Source, offset: Value, share: int, runs: Extent, run: Extent, entry: int = 0) -> None:
        """Brings slots into the stage's part of the column memories, from its `entry` on."""
        self.code.emit(
            machine.Fill(
                source=self.code.operand(source.bring(offset)),
                share=share,
                runs=runs.size,
                run_stride=runs.stride,
                length=run.size,
                step=run.stride,
                target=self.code.operand(self.column_ring.start + entry),
                waits=machine.Waits(dma=source.dma_lag, compute=self.column_ring.lag()),
            )
        )

    def column_address(self, entry: int = 0) -> machine.Operand:
        return self.code.operand((self.column_ring.start + entry) * self.geometry.tiles_per_slot)

    def compute(self, kind: type[machine.Instruction], keep: Value, entry: int = 0, **fields: Any) -> None:
        """Ends a stage with the one instruction that reads it."""
        fields.update(
            source=self.column_address(entry),
            groups=self.work.groups,
            rows=self.tile.rows,
            columns=self.tile.columns,
            accumulator=self.code.operand(self.sum_ring.start),
            keep=self.code.operand(keep),
        )
        self.code.emit(kind(waits=machine.Waits(fill=0, store=self.sum_ring.lag()), **fields))
        self.code.advance(self.column_ring.variable)

    def write(self) -> Job:
        code, work, g = self.code, self.work, self.geometry
        with code.loop(self.plane):
            if work.per_channel:
                self._fill_settings()
            with code.loop(self.outer[0]), code.loop(self.outer[1]), code.loop(self.band), code.loop(self.strip):
                work.kernel.write(self)
                self._store()
                code.advance(self.sum_ring.variable)
            code.advance(self.setting_ring.variable)
        self.target.flush()
        self._share_out()
        self.job.columns_used = min(work.channels, g.cols)
        self.job.column_share = work.channels / (ceil_div(work.channels, g.cols) * g.cols)
        self.job.mapping = (
            f"{self.job.mapping or 'vector unit'}, {self.tile.planes} channel x {self.tile.bands} row groups"
        )
        return self.job

    def _fill_settings(self) -> None:
        readers = self.outer[0].count * self.outer[1].count * self.band.count * self.strip.count
        words = self.geometry.slot_words
        self.code.emit(
            machine.Fill(
                source=self.code.operand(self.settings.bring(self.first_plane * (self.setting_slots * words))),
                share=self.setting_share,
                length=self.setting_slots,
                step=words,
                target=self.code.operand(self.setting_ring.start),
                into=machine.Memory.SETTINGS,
                waits=machine.Waits(dma=self.settings.dma_lag, store=self.setting_ring.lag(readers)),
            )
        )

    def _store(self) -> None:
        code, work, tile = self.code, self.work, self.tile
        left = work.planes - self.first_plane, work.counts[-2] - self.first_row, None
        start = self.target.open(self.offset(work.target), left, partly_written=bool(work.placing))
        code.emit(
            machine.Store(
                accumulator=code.operand(self.sum_ring.start),
                target=code.operand(start),
                groups=work.groups,
                rows=tile.rows,
                row_stride=self.target.strides[1],
                inner=tile.columns,
                inner_stride=self.target.strides[2],
                setting=code.operand(self.setting_ring.start if work.per_channel else 0),
                waits=machine.Waits(dma=self.target.dma_lag, compute=0),
                **{"channel_high": self.geometry.slot_channels, **work.placing},
                **requantise_fields(work.requantise, work.per_channel),
            )
        )

    def _share_out(self) -> None:
        work, tile, g = self.work, self.tile, self.geometry
        for plane in range(tile.planes):
            for band in range(tile.bands):
                offsets = (plane * across + band * down for across, down in self._shares)
                self.job.assign(
                    rows=work.counts[-2] - band * tile.rows,
                    tiles=ceil_div(work.channels, g.cols) - plane * g.tiles_per_slot,
                    y=band * tile.rows * self.row_pace,
                    target=plane * self.target.strides[0] + band * tile.rows * self.target.strides[1],
                    **{f"source_{index}": offset for index, offset in enumerate(offsets)},
                )
