"""What pooling and depthwise kernels share: a window, cut into passes that each read a patch of the input."""

from abc import abstractmethod
from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import ZERO, Axis, Expression
from gridbeat.npu.compiler.plan.columns.builder import ColumnBuilder
from gridbeat.npu.compiler.plan.columns.kernel import Cost, Kernel
from gridbeat.npu.compiler.plan.columns.terms import STAGE_CYCLES
from gridbeat.npu.compiler.plan.columns.work import Tile, Work
from gridbeat.npu.compiler.plan.layouts import Extent
from gridbeat.npu.compiler.plan.search import balanced
from gridbeat.npu.compiler.plan.streams import Source, transfer_cycles
from gridbeat.npu.graph import Pair, Pool, Window
from gridbeat.npu.machine.geometry import ceil_div
from gridbeat.npu.machine.instructions.pool import row_taps, shareable_columns
from gridbeat.npu.machine.latency import port_cycles


class WindowKernel(Kernel):
    """The work's one source walks the top left corners of the windows, padding included."""

    def __init__(self, window: Window, input_size: Pair, taps: Pair) -> None:
        self.window, self.input_size = window, input_size
        self.taps = taps
        """Of one pass."""
        self.passes = ceil_div(window.kernel[0], taps[0]), ceil_div(window.kernel[1], taps[1])

    @property
    def key(self) -> Hashable:
        return type(self), self.window, self.input_size[1], self.taps

    def reach(self, axis: int, outputs: int, taps: int) -> int:
        return (outputs - 1) * self.window.stride[axis] + (taps - 1) * self.window.dilation[axis] + 1

    def shifted(self, columns: int) -> Kernel:
        kernel = copy(self)
        top, left = self.window.before
        kernel.window = replace(self.window, before=(top, left - columns * self.window.stride[1]))
        return kernel

    def _pitch(self, work: Work, tile: Tile, rotation: int) -> tuple[int, bool]:
        """Slots of a row of the patch, and whether those are whole rows, which make one run with no padding read."""
        reach, width = self.reach(1, tile.columns, self.taps[1]), self.input_size[1]
        whole = tile.columns == work.counts[-1] and self.passes[1] == 1 and width <= reach + rotation // 2
        return width if whole else reach, whole

    def window_cost(self, work: Work, tile: Tile, rotation: int, compute: int, weights: int = 0) -> Cost:
        g, stages, layout = work.geometry, self.passes[0] * self.passes[1], work.sources[0].layout
        pitch, rows = self._pitch(work, tile, rotation)[0], self.reach(0, tile.rows, self.taps[0])
        row_words = (pitch if layout.streamed else self.input_size[1]) * g.slot_words
        fill = port_cycles(g, rotation, (pitch, g.slot_words), (rows, row_words))
        if weights:
            fill += weights * g.slot_words + rotation
        staged = dram = 0
        if layout.streamed:
            staged = work.tile_planes(tile) * self.reach(0, tile.bands * tile.rows, self.taps[0]) * pitch
            dram = stages * transfer_cycles(staged, layout.slot_cycles(g), g)
        return Cost(compute, stages * fill, stages, weights + rows * pitch, staged, dram)

    def write(self, code: ColumnBuilder) -> None:
        window, tile, walk, band = self.window, code.tile, code.work.sources[0], code.context.band
        height, width = self.input_size
        pitch, whole = self._pitch(code.work, tile, 1 << code.rotation)
        layout, all_rows = walk.layout, self.reach(0, tile.bands * tile.rows, self.taps[0])
        rows_extent = Extent(all_rows, width * layout.pixel_stride)
        source = code.source(
            layout, Extent(code.planes, layout.plane_stride), rows_extent, Extent(pitch, layout.pixel_stride)
        )
        code.row_pace = window.stride[0]
        share = code.input_share(source.strides[0], tile.rows * code.row_pace * source.strides[1])
        down, across = map(Axis, self.passes)
        y, x = down * (self.taps[0] * window.dilation[0]), across * (self.taps[1] * window.dilation[1])
        skipped = window.before[1] if whole else 0
        address, region = code.locate(walk, (all_rows - 1) * width, pitch - 1, y * width + x + skipped)
        fields = {
            "x": code.first_column * window.stride[1] + x - window.before[1],
            "y": code.first_row * window.stride[0] + y - window.before[0] + (band.top if band else ZERO),
            "width": width,
            "height": band.height if band else height,
            "stride_x": window.stride[1],
            "stride_y": window.stride[0],
            "keep": down * across.count + across * 1,
        }
        weights = self.prepare(code)
        for rows, _ in code.chunks(down, window.kernel[0], self.taps[0]):
            for columns, _ in code.chunks(across, window.kernel[1], self.taps[1]):
                with code.stage(code.columns):
                    entry = self.fill_weights(code, weights, down * across.count + across * 1) if weights else 0
                    loops = {"runs": self.reach(0, tile.rows, rows), "run_stride": source.strides[1], "length": pitch}
                    code.fill(source, address, code.columns, region, entry, **share, **loops)
                    self.write_pass(code, (rows, columns), pitch, {**fields, "entry": entry - skipped})

    def prepare(self, code: ColumnBuilder) -> Source | None:
        """Makes what all passes share, and gives their weights if they have any."""
        return None

    def fill_weights(self, code: ColumnBuilder, source: Source, index: Expression) -> int:
        """Brings the weights of a pass to the start of its stage, and says how many entries they take."""
        return 0

    @abstractmethod
    def write_pass(self, code: ColumnBuilder, taps: Pair, pitch: int, fields: dict[str, Any]) -> None: ...


def taps_that_fit(window: Window, entries: int) -> Pair:
    """The largest pass whose patch for one output takes at most `entries`."""
    columns = balanced(window.kernel[1], (entries - 1) // window.dilation[1] + 1)
    rows = entries // ((columns - 1) * window.dilation[1] + 1) if columns == window.kernel[1] else 1
    return balanced(window.kernel[0], (rows - 1) // window.dilation[0] + 1), columns


def shared_columns(window: Window, taps: Pair) -> int:
    """Of a pool's pass over `taps`, those that a window takes from the one before it."""
    return shareable_columns(*taps, window.stride[1], window.dilation[1])


class PoolKernel(WindowKernel):
    def __init__(self, pool: Pool, window: Window, input_size: Pair, taps: Pair) -> None:
        super().__init__(window, input_size, taps)
        self.pool = pool
        self._shared = shared_columns(window, taps)

    def least_cycles(self, work: Work) -> int:
        return work.groups * self.window.kernel[0] * (self.window.kernel[1] - self._shared)

    def cost(self, work: Work, tile: Tile, rotation: int) -> Cost:
        taps = work.groups * tile.rows * row_taps(*self.window.kernel, self._shared, tile.columns)
        return self.window_cost(work, tile, rotation, taps + STAGE_CYCLES)

    def write_pass(self, code: ColumnBuilder, taps: Pair, pitch: int, fields: dict[str, Any]) -> None:
        row_bytes, window = pitch * code.geometry.tiles_per_slot, self.window
        code.compute(
            machine.Pool,
            zero_point=int(self.pool.zero_point),
            kernel_rows=taps[0],
            kernel_columns=taps[1],
            dilation_x=window.dilation[1],
            dilation_y=window.dilation[0],
            row_stride=row_bytes * window.stride[0] if code.tile.rows > 1 else 0,
            kernel_row_stride=row_bytes * window.dilation[0] if taps[0] > 1 else 0,
            maximum=self.pool.maximum,
            shared_columns=shared_columns(window, taps),
            **fields,
        )
