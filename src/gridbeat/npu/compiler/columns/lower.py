"""Depthwise, pooling, elementwise and copy operations as planned column work."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, product

import numpy as np

from gridbeat.errors import FitError
from gridbeat.npu.compiler.columns.chains import ChainKernel, choose_chaining
from gridbeat.npu.compiler.columns.plan import Planned, plan
from gridbeat.npu.compiler.columns.terms import TermKernel
from gridbeat.npu.compiler.columns.windows import PoolKernel, WindowKernel, taps_that_fit
from gridbeat.npu.compiler.columns.work import Walk, Work, simplify
from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.job import is_per_channel, no_room
from gridbeat.npu.compiler.search import halvings
from gridbeat.npu.graph import Conv, Copy, Pair, Piece, Pointwise, Pool, Requantise, Tensor, Term, Window, mean_factor


def _upright(operation: Conv | Pool) -> tuple[Window, Pair, Pair]:
    """The window, input size and output size. One row, or a whole image, becomes a column, which bands can share."""
    window, input_size, output_size = operation.window, operation.input.shape[1:3], operation.output.shape[1:3]
    if isinstance(operation, Pool) and window == Window(input_size, window.stride) and output_size == (1, 1):
        pixels = input_size[0] * input_size[1]
        return Window((pixels, 1)), (pixels, 1), output_size
    if input_size[0] == output_size[0] == window.kernel[0] == 1 and window.before[0] == 0:
        turned = Window((window.kernel[1], 1), (window.stride[1], 1), (window.dilation[1], 1), (window.before[1], 0))
        return turned, (input_size[1], 1), (output_size[1], 1)
    return window, input_size, output_size


def _plan_windows(
    operation: Conv | Pool,
    context: Context,
    make_kernel: Callable[[Window, int], WindowKernel],
    requantise: Requantise,
    rows: range,
    columns: range,
) -> list[Planned]:
    """Some of the outputs. Passes get smaller until the work fits."""
    g = context.geometry
    window, (height, width), (output_height, output_width) = _upright(operation)
    top, left = window.before[0] - rows.start * window.stride[0], window.before[1] - columns.start * window.stride[1]
    strides = height * width, window.stride[0] * width, window.stride[1]
    source = Walk(context.home(operation.input), strides, -top * width - left)
    strides = output_height * output_width, output_width, 1
    target = Walk(context.home(operation.output), strides, rows.start * output_width + columns.start)
    counts, channels = (operation.input.shape[0], len(rows), len(columns)), operation.output.channels
    per_channel = isinstance(operation, Conv) or is_per_channel(requantise)
    for entries in halvings(g.column_entries // 2):
        kernel = make_kernel(replace(window, before=(top, left)), entries)
        try:
            return plan(Work(g, counts, channels, kernel, (source,), target, requantise, per_channel), context.room)
        except FitError:
            continue
    raise no_room()


def plan_chains(conv: Conv, context: Context, interleaved: bool) -> list[Planned]:
    _, input_size, output_size = _upright(conv)

    def make_kernel(window: Window, entries: int) -> WindowKernel:
        chaining = choose_chaining(window, output_size, context.geometry, interleaved, entries)
        return ChainKernel(conv, window, input_size, chaining)

    return _plan_windows(conv, context, make_kernel, conv.requantise, range(output_size[0]), range(output_size[1]))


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


def plan_pool(pool: Pool, context: Context) -> list[Planned]:
    window, input_size, output_size = _upright(pool)

    def make_kernel(window: Window, entries: int) -> WindowKernel:
        return PoolKernel(pool, window, input_size, taps_that_fit(window, entries))

    if not pool.divide:
        return _plan_windows(pool, context, make_kernel, pool.requantise, range(output_size[0]), range(output_size[1]))
    planned = []
    runs = (_equal_taps(window, axis, input_size[axis], output_size[axis]) for axis in (0, 1))
    for (down, rows), (across, columns) in product(*runs):
        multiplier, shift = mean_factor(int(pool.requantise.multiplier), int(pool.requantise.shift), down * across)
        requantise = replace(pool.requantise, multiplier=multiplier, shift=shift)
        planned += _plan_windows(pool, context, make_kernel, requantise, rows, columns)
    return planned


def _whole(tensor: Tensor, context: Context) -> Walk:
    images, height, width, _ = tensor.shape
    strides = height * width * (images > 1), width * (height > 1), int(width > 1)
    return Walk(context.home(tensor), strides)


def plan_pointwise(layer: Pointwise, context: Context) -> list[Planned]:
    walks = [_whole(tensor, context) for tensor in (layer.output, *(term.input for term in layer.terms))]
    counts, (target, *sources) = simplify(layer.output.shape[:3], walks)
    kernel, per_channel = TermKernel(layer.terms), is_per_channel(layer.requantise)
    work = Work(
        context.geometry, counts, layer.output.channels, kernel, tuple(sources), target, layer.requantise, per_channel
    )
    return plan(work, context.room)


def _channel_runs(piece: Piece, all_channels: int, slot: int) -> Iterator[tuple[int, int, int, tuple[int, int, int]]]:
    """(source plane, target plane, planes, (shift, low, high)): planes whose channels all move in the same way."""
    runs: dict[tuple[int, int, int], list[tuple[int, int]]] = {}
    done = 0
    while done < piece.channels:
        source, source_channel = divmod(piece.source_channel + done, slot)
        target, low = divmod(piece.target_channel + done, slot)
        count = min(slot - source_channel, slot - low, piece.channels - done)
        done += count
        # Channels past the tensor's last may hold anything, and whole slots need no mask.
        high = slot if piece.target_channel + done == all_channels and source_channel == low else low + count
        runs.setdefault((low - source_channel, low, high), []).append((source, target))
    for placing, planes in runs.items():
        yield *planes[0], len(planes), placing


def plan_copy(copy: Copy, context: Context) -> list[Planned]:
    g, output = context.geometry, copy.output
    planned = []
    if copy.background is not None:
        counts, (target,) = simplify(output.shape[:3], [_whole(output, context)])
        constant = Requantise(multiplier=0, zero_point=copy.background)
        planned += plan(Work(g, counts, output.channels, TermKernel(()), (), target, constant), context.room)
    for piece in copy.pieces:
        walks = [
            Walk(context.home(piece.input), tuple(axis.source_stride for axis in piece.axes), piece.source_pixel),
            Walk(context.home(output), tuple(axis.target_stride for axis in piece.axes), piece.target_pixel),
        ]
        counts, (source, target) = simplify([axis.count for axis in piece.axes], walks)
        for source_plane, target_plane, planes, (shift, low, high) in _channel_runs(
            piece, output.channels, g.slot_channels
        ):
            last = min(
                piece.source_channel + piece.channels, (source_plane + planes - 1) * g.slot_channels + high - shift
            )
            masked = (shift, low, high) != (0, 0, g.slot_channels)
            work = Work(
                geometry=g,
                counts=counts,
                channels=last - source_plane * g.slot_channels,
                kernel=TermKernel((Term(piece.input, piece.input.zero_point),)),
                sources=(replace(source, first_plane=source_plane),),
                target=replace(target, first_plane=target_plane),
                requantise=piece.requantise,
                placing={"channel_shift": shift, "channel_low": low, "channel_high": high} if masked else {},
            )
            planned += plan(work, context.room)
    return planned
