"""What pooling and depthwise kernels share: a window, cut into passes that each read a patch of the input."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.compiler.columns.nest import ColumnNest
from gridbeat.npu.compiler.columns.work import Cost, Kernel, Tile, Work
from gridbeat.npu.compiler.emitter import Axis
from gridbeat.npu.compiler.expression import Expression
from gridbeat.npu.compiler.search import balanced
from gridbeat.npu.compiler.streams import Extent, Source, staged_words
from gridbeat.npu.graph import Pair, Pool, Window
from gridbeat.npu.machine import latency
from gridbeat.npu.machine.geometry import ceil_div


class WindowKernel(Kernel):
    """The work's one source walks the top left corners of the windows, padding included."""

    def __init__(self, window: Window, input_size: Pair, taps: Pair) -> None:
        self.window, self.input_size = window, input_size
        self.taps = taps
        """Of one pass."""

    @property
    def passes(self) -> Pair:
        return ceil_div(self.window.kernel[0], self.taps[0]), ceil_div(self.window.kernel[1], self.taps[1])

    def reach(self, axis: int, outputs: int, taps: int) -> int:
        return (outputs - 1) * self.window.stride[axis] + (taps - 1) * self.window.dilation[axis] + 1

    def shifted(self, columns: int) -> Kernel:
        kernel = copy(self)
        top, left = self.window.before
        kernel.window = replace(self.window, before=(top, left - columns * self.window.stride[1]))
        return kernel

    def _reads_whole_rows(self, work: Work, tile: Tile) -> bool:
        """Then the patch is one run, and the padding at its sides is never read."""
        full = tile.columns == work.counts[-1] and self.passes[1] == 1
        return full and self.input_size[1] <= self.reach(1, tile.columns, self.taps[1]) + work.geometry.banks // 2

    def _extents(self, work: Work, tile: Tile) -> tuple[Extent, Extent, Extent]:
        words, width = work.geometry.slot_words, self.input_size[1]
        pitch = width if self._reads_whole_rows(work, tile) else self.reach(1, tile.columns, self.taps[1])
        return (
            Extent(tile.planes, work.sources[0].home.layout.plane_stride),
            Extent(self.reach(0, tile.bands * tile.rows, self.taps[0]), width * words),
            Extent(pitch, words),
        )

    def window_cost(self, work: Work, tile: Tile, compute: int, weights: int = 0) -> Cost:
        g, stages = work.geometry, self.passes[0] * self.passes[1]
        extents = self._extents(work, tile)
        rows = self.reach(0, tile.rows, self.taps[0])
        fill = latency.port_cycles(g, g.banks, extents[2], (rows, extents[1].stride))
        if weights:
            fill += weights * g.slot_words + g.banks
        staged = staged_words(extents, g) if work.sources[0].home.streamed else 0
        return Cost(compute, stages * fill, stages, weights + rows * extents[2].size, staged, stages * staged)

    def prepare(self, nest: ColumnNest) -> None:
        extents = self._extents(nest.work, nest.tile)
        self._stream, self.pitch = Source(nest.job, nest.work.sources[0].home.place, *extents), extents[2].size
        nest.row_pace = self.window.stride[0]
        self._share = nest.share(self._stream.strides[0], nest.tile.rows * nest.row_pace * self._stream.strides[1])

    def first_entry(self, nest: ColumnNest) -> int:
        """Where the patch starts in its stage."""
        return 0

    def write(self, nest: ColumnNest) -> None:
        code, window, words = nest.code, self.window, nest.geometry.slot_words
        (height, width), entry = self.input_size, self.first_entry(nest)
        down, across = map(Axis, self.passes)
        y, x = down * (self.taps[0] * window.dilation[0]), across * (self.taps[1] * window.dilation[1])
        skipped = window.before[1] if self._reads_whole_rows(nest.work, nest.tile) else 0
        offset = nest.offset(nest.work.sources[0]) + (y * width + x + skipped) * words
        for rows, _ in code.chunks(down, window.kernel[0], self.taps[0]):
            for columns, _ in code.chunks(across, window.kernel[1], self.taps[1]):
                runs = Extent(self.reach(0, nest.tile.rows, rows), self._stream.strides[1])
                nest.fill(self._stream, offset, self._share, runs, Extent(self.pitch, words), entry)
                fields = {
                    "entry": entry - skipped,
                    "x": code.operand(nest.first_column * window.stride[1] + x - window.before[1]),
                    "y": code.operand(nest.first_row * window.stride[0] + y - window.before[0]),
                    "width": width,
                    "height": height,
                    "stride_x": window.stride[1],
                    "stride_y": window.stride[0],
                }
                self.write_pass(nest, down * across.count + across * 1, (rows, columns), fields)

    @abstractmethod
    def write_pass(self, nest: ColumnNest, index: Expression, taps: Pair, fields: dict[str, Any]) -> None: ...


def taps_that_fit(window: Window, entries: int) -> Pair:
    """The largest pass whose patch for one output takes at most `entries`."""
    columns = balanced(window.kernel[1], (entries - 1) // window.dilation[1] + 1)
    rows = entries // ((columns - 1) * window.dilation[1] + 1) if columns == window.kernel[1] else 1
    return balanced(window.kernel[0], (rows - 1) // window.dilation[0] + 1), columns


class PoolKernel(WindowKernel):
    def __init__(self, pool: Pool, window: Window, input_size: Pair, taps: Pair) -> None:
        super().__init__(window, input_size, taps)
        self.pool = pool

    def cost(self, work: Work, tile: Tile) -> Cost:
        taps = self.window.kernel[0] * self.window.kernel[1]
        return self.window_cost(work, tile, work.groups * tile.rows * tile.columns * taps + 10)

    def write_pass(self, nest: ColumnNest, index: Expression, taps: Pair, fields: dict[str, Any]) -> None:
        row_bytes, window = self.pitch * nest.geometry.tiles_per_slot, self.window
        nest.compute(
            machine.Pool,
            keep=index,
            zero_point=int(self.pool.zero_point),
            kernel_rows=taps[0],
            kernel_columns=taps[1],
            dilation_x=window.dilation[1],
            dilation_y=window.dilation[0],
            row_stride=row_bytes * window.stride[0] if nest.tile.rows > 1 else 0,
            kernel_row_stride=row_bytes * window.dilation[0] if taps[0] > 1 else 0,
            maximum=self.pool.maximum,
            **fields,
        )
