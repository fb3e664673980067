"""Depthwise, pooling, elementwise and copy operations as tiled column work."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, product

import numpy as np

from gridbeat.errors import FitError
from gridbeat.npu.compiler.plan.columns.chains import ChainKernel, choose_chaining
from gridbeat.npu.compiler.plan.columns.terms import TermKernel
from gridbeat.npu.compiler.plan.columns.tiling import Tiled, tile_work
from gridbeat.npu.compiler.plan.columns.windows import PoolKernel, WindowKernel, taps_that_fit
from gridbeat.npu.compiler.plan.columns.work import Mask, Walk, Work, simplify
from gridbeat.npu.compiler.plan.context import Context, no_room
from gridbeat.npu.compiler.plan.layouts import Layout
from gridbeat.npu.compiler.plan.search import halvings
from gridbeat.npu.graph import Conv, Copy, Pair, Piece, Pointwise, Pool, Requantise, Tensor, Term, Window, mean_factor


def _upright(operation: Conv | Pool, context: Context) -> tuple[Window, Pair, Pair]:
    """The window, input size and output size. One row, or a whole image, becomes a column, which bands can share."""
    window, input_size, output_size = operation.window, operation.input.shape[1:3], operation.output.shape[1:3]
    if context.band:
        return window, input_size, output_size
    if isinstance(operation, Pool) and window == Window(input_size, window.stride) and output_size == (1, 1):
        pixels = input_size[0] * input_size[1]
        return Window((pixels, 1)), (pixels, 1), output_size
    if input_size[0] == output_size[0] == window.kernel[0] == 1 and window.before[0] == 0:
        turned = Window((window.kernel[1], 1), (window.stride[1], 1), (window.dilation[1], 1), (window.before[1], 0))
        return turned, (input_size[1], 1), (output_size[1], 1)
    return window, input_size, output_size


def _tile_windows(
    operation: Conv | Pool,
    context: Context,
    make_kernel: Callable[[Window, int], WindowKernel],
    requantise: Requantise,
    rows: range,
    columns: range,
) -> list[Tiled]:
    """Some of the outputs. Passes get smaller until the work fits."""
    g = context.geometry
    window, (height, width), (output_height, output_width) = _upright(operation, context)
    top, left = window.before[0] - rows.start * window.stride[0], window.before[1] - columns.start * window.stride[1]
    strides = height * width, window.stride[0] * width, window.stride[1]
    source = Walk(context.layout(operation.input), strides, -top * width - left)
    strides = output_height * output_width, output_width, 1
    target = Walk(context.target, strides, rows.start * output_width + columns.start)
    counts, channels = (operation.input.shape[0], len(rows), len(columns)), operation.output.channels
    work = Work(g, counts, channels, (source,), target, requantise)
    for entries in halvings(g.column_entries // 2):
        kernel = make_kernel(replace(window, before=(top, left)), entries)
        try:
            return tile_work(work, kernel, context.room)
        except FitError:
            continue
    raise no_room()


def tile_chains(conv: Conv, context: Context, interleaved: bool) -> list[Tiled]:
    _, input_size, output_size = _upright(conv, context)

    def make_kernel(window: Window, entries: int) -> WindowKernel:
        chaining = choose_chaining(window, output_size, context.geometry, interleaved, entries)
        return ChainKernel(conv, window, input_size, chaining)

    return _tile_windows(conv, context, make_kernel, conv.requantise, range(output_size[0]), range(output_size[1]))


def _equal_taps(window: Window, axis: int, size: int, outputs: int) -> Iterator[tuple[int, range]]:
    """Runs of outputs along one axis that have the same number of taps inside the input."""
    first = np.arange(outputs) * window.stride[axis] - window.before[axis]
    step = window.dilation[axis]
    taps = np.minimum((size - 1 - first) // step + 1, window.kernel[axis]) - np.maximum(-(first // step), 0)
    start = 0
    for count, run in groupby(taps.tolist()):
        length = len(list(run))
        yield count, range(start, start + length)
        start += length


def tile_pool(pool: Pool, context: Context) -> list[Tiled]:
    window, input_size, output_size = _upright(pool, context)

    def make_kernel(window: Window, entries: int) -> WindowKernel:
        return PoolKernel(pool, window, input_size, taps_that_fit(window, entries))

    if not pool.divide:
        return _tile_windows(pool, context, make_kernel, pool.requantise, range(output_size[0]), range(output_size[1]))
    parts = []
    runs = (_equal_taps(window, axis, input_size[axis], output_size[axis]) for axis in (0, 1))
    for (down, rows), (across, columns) in product(*runs):
        multiplier, shift = mean_factor(int(pool.requantise.multiplier), int(pool.requantise.shift), down * across)
        requantise = replace(pool.requantise, multiplier=multiplier, shift=shift)
        parts += _tile_windows(pool, context, make_kernel, requantise, rows, columns)
    return parts


def _whole(tensor: Tensor, layout: Layout) -> Walk:
    images, height, width, _ = tensor.shape
    return Walk(layout, (height * width * (images > 1), width * (height > 1), int(width > 1)))


def tile_pointwise(layer: Pointwise, context: Context) -> list[Tiled]:
    walks = [_whole(layer.output, context.target), *(_whole(t.input, context.layout(t.input)) for t in layer.terms)]
    counts, (target, *sources) = simplify(layer.output.shape[:3], walks)
    work = Work(context.geometry, counts, layer.output.channels, tuple(sources), target, layer.requantise)
    return tile_work(work, TermKernel(layer.terms), context.room)


def _channel_runs(piece: Piece, all_channels: int, slot: int) -> Iterator[tuple[int, int, int, Mask]]:
    """(source plane, target plane, planes, mask): planes whose channels all move in the same way."""
    runs: dict[Mask, list[tuple[int, int]]] = {}
    done = 0
    while done < piece.channels:
        source, source_channel = divmod(piece.source_channel + done, slot)
        target, low = divmod(piece.target_channel + done, slot)
        count = min(slot - source_channel, slot - low, piece.channels - done)
        done += count
        # Channels past the tensor's last are never read, so its last slot needs no mask.
        high = slot if piece.target_channel + done == all_channels and source_channel == low == 0 else low + count
        runs.setdefault(Mask(low - source_channel, low, high), []).append((source, target))
    for mask, planes in runs.items():
        yield *planes[0], len(planes), mask


def tile_copy(copy: Copy, context: Context) -> list[Tiled]:
    g, output, slot = context.geometry, copy.output, context.geometry.slot_channels
    parts = []
    if copy.background is not None:
        counts, (target,) = simplify(output.shape[:3], [_whole(output, context.target)])
        constant = Requantise(multiplier=0, zero_point=copy.background)
        parts += tile_work(Work(g, counts, output.channels, (), target, constant), TermKernel(()), context.room)
    for piece in copy.pieces:
        walks = [
            Walk(context.layout(piece.input), tuple(axis.source_stride for axis in piece.axes), piece.source_pixel),
            Walk(context.target, tuple(axis.target_stride for axis in piece.axes), piece.target_pixel),
        ]
        counts, (source, target) = simplify([axis.count for axis in piece.axes], walks)
        kernel = TermKernel((Term(piece.input, piece.input.zero_point),))
        for source_plane, target_plane, planes, mask in _channel_runs(piece, output.channels, slot):
            last = min(
                piece.source_channel + piece.channels, (source_plane + planes - 1) * slot + mask.high - mask.shift
            )
            work = Work(
                geometry=g,
                counts=counts,
                channels=last - source_plane * slot,
                sources=(replace(source, layout=source.layout.moved(source_plane)),),
                target=replace(target, layout=target.layout.moved(target_plane)),
                requantise=piece.requantise,
                mask=None if mask == (0, 0, slot) else mask,
            )
            parts += tile_work(work, kernel, context.room)
    return parts
