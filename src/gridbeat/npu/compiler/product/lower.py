"""A convolution or matrix product as jobs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.job import Job, no_room, setting_bytes
from gridbeat.npu.compiler.product import shape as shapes
from gridbeat.npu.compiler.product.nest import Operands, ProductNest
from gridbeat.npu.compiler.product.plan import Plan, Setting
from gridbeat.npu.compiler.product.planner import best_plan
from gridbeat.npu.compiler.product.shape import Shape
from gridbeat.npu.graph import Array, Conv, MatMul
from gridbeat.npu.layout import Fold, Layout
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up

MAX_SLICES = 16
"""Weights that would need more jobs than this are streamed, so that the program does not grow with the layer."""
FEW_SETS = 4


@dataclass(frozen=True)
class Part:
    """Some adjacent filters of a convolution, as one job."""

    shape: Shape
    first_filter: int = 0
    first_channel: int = 0


@dataclass(frozen=True)
class Mapped:
    part: Part
    shape: Shape
    """After the rewrites."""
    plan: Plan
    setting: Setting


def _sets(conv: Conv, geometry: Geometry) -> Iterator[Part]:
    whole = shapes.conv_shape(conv)
    together = shapes.groups_per_set(conv, geometry)
    if together >= conv.groups:
        yield Part(whole)
        return
    channels, filters = whole.channels // conv.groups, whole.filters // conv.groups
    sets, rest = divmod(conv.groups, together)
    one = replace(whole, channels=together * channels, filters=together * filters)
    if sets <= FEW_SETS and one.channels > geometry.slot_channels:
        yield from (Part(one, index * one.filters, index * one.channels) for index in range(sets))
    else:
        yield Part(replace(one, sets=sets))
    if rest:
        yield Part(
            replace(one, channels=rest * channels, filters=rest * filters), sets * one.filters, sets * one.channels
        )


def _slices(part: Part, context: Context) -> list[Part]:
    """Large weights come in slices, which are prefetched and freed one by one."""
    g, shape = context.geometry, part.shape
    most = min(context.room // 2, g.buffer_words // 8) // (shape.products * g.slot_words) * g.slot_channels
    if shape.sets > 1 or shape.filters <= most:
        return [part]
    grain = round_up(g.processors * g.cols, g.slot_channels)
    size = max(most // grain, 1) * grain
    if (
        ceil_div(shape.filters, size) > MAX_SLICES
        or size // g.slot_channels * shape.products * g.slot_words > context.room
    ):
        return [part]
    return [
        Part(replace(shape, filters=min(size, shape.filters - first)), part.first_filter + first, part.first_channel)
        for first in range(0, shape.filters, size)
    ]


def _map(part: Part, fold: Fold | None, setting: Setting, may_spread: bool) -> Mapped | None:
    """The best of the rewrites, with prefetched constants if they fit and streamed ones if not."""
    g = setting.geometry
    rewritten = [
        shapes.joined(shapes.folded_shape(shape, fold))
        for copies in (shapes.spreads(part.shape, g) if may_spread else [1])
        if shapes.can_fold(shape := shapes.spread_shape(part.shape, copies), fold.size if fold else (1, 1))
    ]
    weights_streamed = setting.weights_streamed or not part.shape.two_activations
    for tried in (setting, setting._replace(weights_streamed=weights_streamed, settings_streamed=True)):
        planned = [Mapped(part, shape, plan, tried) for shape in rewritten if (plan := best_plan(shape, tried))]
        # Giving up rows or processors to keep the constants in the buffer would be a bad trade.
        full = [mapped for mapped in planned if not mapped.plan.reduced]
        if full or (planned and tried.settings_streamed):
            return min(full or planned, key=lambda m: (m.plan.cycles, m.plan.processors, -m.shape.spread))
    return None


def map_conv(conv: Conv, context: Context) -> list[Mapped]:
    """One mapping for each job, or none at all if it does not fit."""
    source, target = context.home(conv.input), context.home(conv.output)
    even = context.options.allocation == "even"
    setting = Setting(context.geometry, context.room, even, source.streamed, output_streamed=target.streamed)
    parts = [piece for part in _sets(conv, context.geometry) for piece in _slices(part, context)]
    mapped = [_map(part, source.layout.fold, setting, not even and part.shape.sets == 1) for part in parts]
    return [each for each in mapped if each] if all(mapped) else []


def choose_fold(conv: Conv, geometry: Geometry, even: bool) -> Fold | None:
    """The layout of a model's input that gets its only reader done soonest, its load from DRAM included."""
    whole = shapes.conv_shape(conv)
    axes = zip(conv.window.stride, conv.window.kernel, whole.output_size, strict=True)
    stride_y, stride_x = (stride if outputs > 1 else kernel for stride, kernel, outputs in axes)
    copies = [1] if even else shapes.spreads(whole, geometry)
    if conv.groups > 1 or (copies == [1] and whole.channels * 2 > geometry.slot_channels):
        return None
    paces = [count * stride_x for count in copies]
    widths = {size for pace in paces for size in (*range(1, 33), pace) if pace % size == 0}
    setting = Setting(geometry, geometry.buffer_words // 4, even)
    costs: dict[Fold | None, int] = {}
    for size in sorted((down, across) for down in {1, stride_y} for across in widths):
        fold = None if size == (1, 1) else shapes.fold_for(whole, size, conv.input.zero_point)
        if mapped := _map(Part(whole), fold, setting, not even):
            weights = ceil_div(mapped.shape.filters, geometry.cols) * mapped.shape.products // geometry.tiles_per_slot
            words = Layout(geometry, conv.input.shape, fold).words + weights * geometry.slot_words
            costs[fold] = mapped.plan.cycles + geometry.beats(words)
    return min(costs, key=costs.__getitem__, default=None)


def _kernel(conv: Conv, mapped: Mapped, fold: Fold | None) -> Array:
    assert conv.weights is not None
    part, zero = mapped.part, conv.weight_zero_point
    group_channels, group_filters = conv.weights.shape[3], conv.output.channels // conv.groups
    groups = part.shape.channels // group_channels
    start = part.first_channel // group_channels * group_filters
    sets = np.split(conv.weights[start : start + part.shape.sets * groups * group_filters], part.shape.sets)
    kernel = np.concatenate([shapes.block_diagonal(weights, groups, zero) for weights in sets])
    kernel = kernel[part.first_filter - start :][: part.shape.sets * part.shape.filters]
    return shapes.folded_kernel(shapes.spread_kernel(kernel, conv.window, mapped.shape.spread, zero), fold, zero)


def _settings(operation: Conv | MatMul, mapped: Mapped) -> Array:
    part = mapped.part
    every = setting_bytes(operation.requantise, operation.output.channels, mapped.setting.geometry)
    return np.tile(every[part.first_filter :][: part.shape.sets * part.shape.filters], (mapped.shape.spread, 1))


def conv_jobs(conv: Conv, context: Context, mappings: list[Mapped]) -> list[Job]:
    if not mappings:
        raise no_room()
    source, slot = context.home(conv.input), context.geometry.slot_channels
    jobs = []
    for mapped in mappings:
        kernel: Callable[[], Array] = partial(_kernel, conv, mapped, source.layout.fold)
        operands = Operands(
            input=source,
            output=context.home(conv.output),
            weights=kernel,
            settings=partial(_settings, conv, mapped),
            requantise=conv.requantise,
            input_zero=int(conv.input.zero_point),
            weight_zero=int(conv.weight_zero_point),
            first_input_plane=mapped.part.first_channel // slot,
            first_output_plane=mapped.part.first_filter // slot,
        )
        jobs.append(ProductNest(mapped.shape, mapped.plan, mapped.setting, operands).write())
    return jobs


def matmul_jobs(product: MatMul, context: Context) -> list[Job]:
    left, right, target = (context.home(tensor) for tensor in (product.left, product.right, product.output))
    even = context.options.allocation == "even"
    setting = Setting(context.geometry, context.room, even, left.streamed, right.streamed, target.streamed)
    mapped = _map(Part(shapes.matmul_shape(product)), None, setting, may_spread=False)
    if mapped is None:
        raise no_room()
    zeros = int(product.left.zero_point), int(product.right.zero_point)
    operands = Operands(left, target, right, partial(_settings, product, mapped), product.requantise, *zeros)
    return [ProductNest(mapped.shape, mapped.plan, mapped.setting, operands).write()]
