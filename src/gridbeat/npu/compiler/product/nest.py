"""The loop nest of a product: images, sets, filters, blocks of pixels, chunks of the window, and tiles of the block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.compiler.emitter import Axis
from gridbeat.npu.compiler.expression import ZERO, Expression, Value, Variable
from gridbeat.npu.compiler.job import Home, Job, Place, accumulator_ring, as_slots, local_ring, requantise_fields
from gridbeat.npu.compiler.product.plan import Chunk, Plan, Setting, outer_counts, patch_of, pieces, run_of
from gridbeat.npu.compiler.product.shape import Shape
from gridbeat.npu.compiler.product.weights import by_column, weight_slots
from gridbeat.npu.compiler.streams import Extent, Source, Target
from gridbeat.npu.graph import Array, Requantise
from gridbeat.npu.machine.geometry import SETTING_ENTRIES, ceil_div


@dataclass(frozen=True)
class Operands:
    input: Home
    output: Home
    weights: Home | Callable[[], Array]
    """The other activation, or the kernel as (filter, kernel row, tap, channel)."""
    settings: Callable[[], Array]
    """(filter, byte)"""
    requantise: Requantise
    input_zero: int
    weight_zero: int
    first_input_plane: int = 0
    first_output_plane: int = 0


class ProductNest:
    def __init__(self, shape: Shape, plan: Plan, setting: Setting, operands: Operands) -> None:
        self.shape, self.plan, self.setting, self.operands = shape, plan, setting, operands
        g = self.geometry = setting.geometry
        self.job = Job(g)
        self.code = self.job.code
        self.planes = ceil_div(shape.channels, g.slot_channels)
        self.all_tiles = ceil_div(shape.filters, g.cols)
        # An even split gives each processor one stretch of pixels. Otherwise neighbours take neighbouring tiles.
        self.stretches = setting.even and not (setting.input_streamed or setting.output_streamed)
        self.pace = plan.rows if self.stretches else plan.rows * plan.pixel_groups
        self._make_axes()
        self._make_weights()
        self._make_input()
        self._make_output()
        self._share_out()

    def _make_axes(self) -> None:
        shape, plan, g = self.shape, self.plan, self.geometry
        set_rounds, filter_rounds = outer_counts(shape, plan.filter_groups, plan.tiles, g)
        self.image, self.set, self.filter = Axis(shape.images), Axis(set_rounds), Axis(filter_rounds)
        together = max(plan.block, 1)
        blocks = ceil_div(plan.steps, together)
        height, width = shape.output_size
        self.output_row = Variable(highest=blocks * together * self.pace // width)
        self.output_column = Variable(width, self.output_row, width - 1)
        self.flat = height == 1 and shape.window.kernel == (1, 1) and shape.window.before == (0, 0)
        self.flat &= (width - 1) * shape.window.stride[1] < shape.input_size[1] and shape.window.stride[1] == 1
        cursor = None if self.flat or plan.steps == 1 else self.output_column
        self.block, self.member = Axis(blocks, cursor, together * self.pace), Axis(together, cursor, self.pace)
        self.plane = Axis(ceil_div(self.planes, plan.chunk.planes))
        self.kernel_row = Axis(ceil_div(shape.window.kernel[0], plan.chunk.kernel_rows))
        self.tap = Axis(ceil_div(shape.window.kernel[1], plan.chunk.taps))
        self.pixels_done = self.block * (together * self.pace) + self.member * self.pace
        self.row_index, self.column_index = (self.output_row * 1, self.output_column * 1) if cursor else (ZERO, ZERO)
        self.group_tiles = self.all_tiles if shape.sets > 1 else plan.tiles
        self.set_pace = plan.filter_groups * self.all_tiles
        self.filter_pace = plan.tiles if shape.sets > 1 else plan.tiles * plan.filter_groups
        self.code.count_done(self.pixels_done, self.set * self.set_pace + self.filter * self.filter_pace)

    def _make_weights(self) -> None:
        shape, plan, g, operands = self.shape, self.plan, self.geometry, self.operands
        sizes = pieces(shape, plan.chunk, g)
        self.chunks = sum(count for count, _ in sizes)
        self.round_entries = sum(count * self._entries(products) for count, products in sizes)
        fill_entries = self._entries(sizes[0][1]) if plan.block else self.round_entries
        self.position = Variable(highest=self.round_entries)
        self.entries_done = self.position * 1 if self.chunks > 1 else ZERO
        self.column_ring = local_ring(fill_entries, g.column_entries)
        self.setting_ring = local_ring(plan.tiles, SETTING_ENTRIES)
        self.round = self.set * self.filter.count + self.filter * 1
        rounds = self.set.count * self.filter.count
        group_settings = rounds * plan.tiles * g.setting_slots * g.slot_words
        group_weights = 0 if shape.two_activations else rounds * self.round_entries * g.slot_words

        def content() -> Array:
            parts = [as_slots(by_column(operands.settings(), shape, plan, g), g).reshape(-1)]
            if not isinstance(operands.weights, Home):
                parts.append(weight_slots(operands.weights(), shape, plan, g))
            return np.concatenate(parts)

        words = plan.filter_groups * (group_settings + group_weights)
        constants = self.job.add_constants(words, content, self.setting.settings_streamed)
        extents = Extent(plan.filter_groups, group_settings), Extent(plan.tiles * g.setting_slots, g.slot_words)
        self.settings = Source(self.job, constants, *extents)
        if isinstance(operands.weights, Home):
            place, group_stride = operands.weights.place, operands.weights.layout.plane_stride
            self.weights_start = self.image * (shape.channels * g.slot_words)
            self.weights_start += self.filter * (plan.filter_groups * group_stride)
        else:
            place = Place(constants.start + plan.filter_groups * group_settings, constants.streamed)
            group_stride = group_weights
            self.weights_start = self.round * (self.round_entries * g.slot_words)
        extents = Extent(plan.filter_groups, group_stride), Extent(fill_entries, g.slot_words)
        self.weights = Source(self.job, place, *extents)

    def _entries(self, products: int) -> int:
        """Of the column memories, for a chunk."""
        if self.shape.two_activations:
            return products
        return self.plan.tiles * ceil_div(products, self.geometry.tiles_per_slot)

    def _make_input(self) -> None:
        shape, plan, g, home = self.shape, self.plan, self.geometry, self.operands.input
        chunk, plane_stride = plan.chunk, home.layout.plane_stride
        self.row_ring = local_ring(chunk.planes * chunk.kernel_rows * chunk.taps, g.row_entries)
        self.kernel_row_stride = shape.window.dilation[0] * shape.input_size[1] * g.slot_words
        before, runs, length = patch_of(shape, self.pace, chunk)
        self.before = before * g.slot_words if home.streamed else 0
        self.input = Source(
            self.job,
            home.place,
            Extent(plan.filter_groups if shape.sets > 1 else 1, self.planes * plane_stride),
            Extent(chunk.planes, plane_stride),
            Extent(runs, self.kernel_row_stride),
            Extent(length, g.slot_words),
        )
        if runs > 1:
            self.kernel_row_stride = self.input.strides[2]

    def _make_output(self) -> None:
        shape, plan, g, home = self.shape, self.plan, self.geometry, self.operands.output
        self.sum_ring = accumulator_ring(self.member.count * plan.tiles * plan.rows, g)
        self.set_planes = ceil_div(self.all_tiles, g.tiles_per_slot)
        if shape.sets > 1:
            planes = Extent(plan.filter_groups, self.set_planes * home.layout.plane_stride)
        else:
            planes = Extent(ceil_div(self.filter_pace, g.tiles_per_slot), home.layout.plane_stride)
        pixels = min(self.member.count * self.pace, shape.pixels) * shape.spread
        self.output = Target(self.job, home.place, planes, Extent(pixels, g.slot_words))

    def _share_out(self) -> None:
        shape, plan, g = self.shape, self.plan, self.geometry
        stride_y, stride_x = shape.window.stride
        each, extra = divmod(shape.pixels, plan.pixel_groups)
        for filter_group in range(plan.filter_groups):
            tile = filter_group * self.group_tiles
            plane, tile_in_slot = (filter_group, 0) if shape.sets > 1 else divmod(tile, g.tiles_per_slot)
            for pixel_group in range(plan.pixel_groups):
                if self.stretches:
                    first, count = pixel_group * each + min(pixel_group, extra), each + (pixel_group < extra)
                else:
                    first = pixel_group * plan.rows
                    count = shape.pixels - first
                row, column = divmod(first, shape.output_size[1])
                window = (row * stride_y * shape.input_size[1] + column * stride_x) * g.slot_words
                self.job.assign(
                    rows=count,
                    tiles=shape.sets * self.all_tiles - tile,
                    x=0 if self.flat else column * stride_x,
                    y=row * stride_y,
                    source_0=window + (filter_group * self.input.strides[0] if shape.sets > 1 else 0),
                    source_1=filter_group * self.weights.strides[0],
                    source_2=filter_group * self.settings.strides[0],
                    target=plane * self.output.strides[0] + first * shape.spread * g.slot_words,
                    channel=tile_in_slot * g.cols,
                )

    def write(self) -> Job:
        code, shape, plan = self.code, self.shape, self.plan
        rounds_of_pixels = self.block.count * self.member.count
        with code.loop(self.image), code.loop(self.set), code.loop(self.filter):
            self._fill_settings(rounds_of_pixels)
            if not plan.block:
                self._fill_weights(0, self.round_entries, rounds_of_pixels * self.chunks)
            with code.loop(self.block):
                self._accumulate()
                self._store()
                code.advance(self.sum_ring.variable)
            code.advance(self.setting_ring.variable)
            if not plan.block:
                code.advance(self.column_ring.variable)
        self.output.flush()
        self.job.columns_used = min(shape.filters, self.geometry.cols)
        self.job.column_share = shape.filters / (self.all_tiles * self.geometry.cols)
        self.job.mapping = f"{plan.pixel_groups} pixel x {plan.filter_groups} filter groups"
        if shape.spread > 1:
            self.job.mapping += f", {shape.spread} pixels a row"
        return self.job

    def _fill_settings(self, readers: int) -> None:
        g, slots = self.geometry, self.plan.tiles * self.geometry.setting_slots
        self.code.emit(
            machine.Fill(
                source=self.code.operand(self.settings.bring(self.round * (slots * g.slot_words))),
                share=2,
                length=slots,
                step=g.slot_words,
                target=self.code.operand(self.setting_ring.start),
                into=machine.Memory.SETTINGS,
                waits=machine.Waits(dma=self.settings.dma_lag, store=self.setting_ring.lag(readers)),
            )
        )

    def _fill_weights(self, first: Value, entries: int, readers: int) -> None:
        words = self.geometry.slot_words
        self.code.emit(
            machine.Fill(
                source=self.code.operand(self.weights.bring(self.weights_start + first * words)),
                share=1,
                length=entries,
                step=words,
                target=self.code.operand(self.column_ring.start),
                waits=machine.Waits(dma=self.weights.dma_lag, compute=self.column_ring.lag(readers)),
            )
        )

    def _accumulate(self) -> None:
        code, shape, plan, g = self.code, self.shape, self.plan, self.geometry
        partial = shape.channels % g.slot_channels
        for planes, last in code.chunks(self.plane, self.planes, plan.chunk.planes, split_last=bool(partial)):
            for kernel_rows, _ in code.chunks(self.kernel_row, shape.window.kernel[0], plan.chunk.kernel_rows):
                for taps, _ in code.chunks(self.tap, shape.window.kernel[1], plan.chunk.taps):
                    last_channels = partial if last and partial else g.slot_channels
                    products = ((planes - 1) * g.slot_channels + last_channels) * kernel_rows * taps
                    if plan.block:
                        self._fill_weights(self.entries_done, self._entries(products), plan.block)
                    with code.loop(self.member):
                        self._gather(Chunk(planes, kernel_rows, taps))
                        self._multiply(planes, kernel_rows * taps, last_channels, products)
                        code.advance(self.row_ring.variable)
                    code.advance(self.position, self._entries(products))
                    if plan.block:
                        code.advance(self.column_ring.variable)
        code.advance(self.position, -self.round_entries)

    def _gather(self, chunk: Chunk) -> None:
        code, shape, plan, g, window = self.code, self.shape, self.plan, self.geometry, self.shape.window
        (height, width), (stride_y, stride_x) = shape.input_size, window.stride
        x = self.column_index * stride_x
        y = self.row_index * stride_y + self.kernel_row * (plan.chunk.kernel_rows * window.dilation[0])
        y -= window.before[0]
        left = self.tap * (plan.chunk.taps * window.dilation[1]) - window.before[1]
        pixel = self.image * (height * width) + (self.pixels_done if self.flat else y * width + x + left)
        plane = self.set * (plan.filter_groups * self.planes) + self.plane * plan.chunk.planes
        offset = (plane + self.operands.first_input_plane) * self.operands.input.layout.plane_stride
        source = self.input.bring(offset + pixel * g.slot_words - self.before) + self.before
        run = run_of(shape, plan.rows, plan.grain, chunk.taps, g)
        wraps = shape.output_size[0] > 1
        code.emit(
            machine.Gather(
                source=code.operand(source),
                target=code.operand(self.row_ring.start),
                rows=plan.rows,
                planes=chunk.planes,
                plane_stride=self.input.strides[1],
                kernel_rows=chunk.kernel_rows,
                kernel_row_stride=self.kernel_row_stride if chunk.kernel_rows > 1 else 0,
                taps=chunk.taps,
                x=code.operand(x),
                y=code.operand(y),
                left=code.operand(left),
                x_limit=plan.rows if self.flat else shape.output_size[1] * stride_x,
                width=plan.rows if self.flat else width,
                height=height,
                stride_x=stride_x,
                stride_y=stride_y,
                dilation_x=window.dilation[1],
                dilation_y=window.dilation[0],
                span=run.span,
                wrap_words=(shape.wrap_step - stride_x) * g.slot_words if wraps else 0,
                wrap_gap=run.wrap_gap if wraps else 1,
                skip=run.skip if wraps else 0,
                zero_point=self.operands.input_zero,
                waits=machine.Waits(dma=self.input.dma_lag, compute=self.row_ring.lag()),
            )
        )

    def _sums(self) -> Expression:
        return self.sum_ring.start + self.member * (self.plan.tiles * self.plan.rows)

    def _multiply(self, planes: int, taps: int, last_channels: int, products: int) -> None:
        code, plan, per_slot = self.code, self.plan, self.geometry.tiles_per_slot
        entry = self.column_ring.start + (0 if plan.block else self.entries_done)
        code.emit(
            machine.Multiply(
                row=code.operand(self.row_ring.start),
                planes=planes,
                taps=taps,
                last_channels=last_channels,
                column=code.operand(entry * per_slot),
                column_step=per_slot if self.shape.two_activations else 1,
                tiles=plan.tiles,
                tile_stride=1 if self.shape.two_activations else ceil_div(products, per_slot) * per_slot,
                rows=plan.rows,
                accumulator=code.operand(self._sums()),
                keep=code.operand(self.entries_done),
                row_zero=self.operands.input_zero,
                column_zero=self.operands.weight_zero,
                waits=machine.Waits(fill=0, store=self.sum_ring.lag(self.member.count)),
            )
        )

    def _store(self) -> None:
        code, shape, plan, g = self.code, self.shape, self.plan, self.geometry
        row_words = shape.spread * g.slot_words
        plane = self.set * (self.set_pace // g.tiles_per_slot) + self.filter * (self.filter_pace // g.tiles_per_slot)
        pixel = self.block * (self.member.count * self.pace)
        offset = (plane + self.operands.first_output_plane) * self.operands.output.layout.plane_stride
        offset += (self.image * shape.pixels + pixel) * row_words
        planes_left = shape.sets - self.set * plan.filter_groups if shape.sets > 1 else self.set_planes - plane
        start = self.output.open(offset, (planes_left, (shape.pixels - pixel) * shape.spread))
        with code.loop(self.member):
            code.emit(
                machine.Store(
                    accumulator=code.operand(self._sums()),
                    target=code.operand(start + self.member * (self.pace * row_words)),
                    planes=ceil_div(plan.tiles, g.tiles_per_slot),
                    plane_stride=self.output.strides[0],
                    groups=min(plan.tiles, g.tiles_per_slot),
                    rows=plan.rows,
                    row_stride=row_words,
                    inner=shape.spread,
                    inner_stride=g.slot_words,
                    spread=shape.spread > 1,
                    channel_high=shape.filters // shape.spread if shape.spread > 1 else g.slot_channels,
                    setting=code.operand(self.setting_ring.start),
                    waits=machine.Waits(dma=self.output.dma_lag, compute=0),
                    **requantise_fields(self.operands.requantise, per_channel=True),
                )
            )
