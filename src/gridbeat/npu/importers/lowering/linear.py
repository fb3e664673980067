"""Convolutions and matrix products, for the arrays."""

import math
from dataclasses import replace

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.fixedpoint import Rounding
from gridbeat.npu.graph import Array, Conv, MatMul, Pair, Tensor, Window
from gridbeat.npu.importers.lowering.context import Context
from gridbeat.npu.importers.lowering.emitter import FEW_RUNS
from gridbeat.npu.importers.lowering.views import Layout, View, planes, rows
from gridbeat.npu.importers.network import Constant, Shape
from gridbeat.npu.importers.quantisation import quantise_filters
from gridbeat.npu.importers.steps import Convolve, Dense, Product
from gridbeat.npu.importers.windows import Geometry
from gridbeat.report import LayerKind

Filters = tuple[Array | None, Array, int]
"""Codes with the filters first and the channels last, each filter's scale, and the zero point."""


def pair(sizes: Shape) -> Pair:
    return sizes[0], sizes[1]


def window_of(geometry: Geometry) -> Window:
    flat = geometry.flat()
    return Window(pair(flat.kernel), pair(flat.stride), pair(flat.dilation), pair(flat.before))


def image_of(context: Context, view: View) -> Tensor:
    """A channels-first value with one or two spatial axes."""
    tensor = context.emitter.arranged(view, planes(len(view.shape)))
    return tensor.view(view.shape[0], math.prod(view.shape[2:-1]), view.shape[-1])


def _filters(context: Context, step: Convolve | Dense, weights: Constant) -> Filters:
    if not context.with_weights:
        return None, np.full(len(weights.data), 1 / 128), 0
    codes, scales, zero_point = quantise_filters(weights)
    if not all(np.isfinite(array).all() for array in (scales, step.gain, step.bias)):
        raise ModelError(f"{step.node} has NaN or infinite weights; train or export the model again")
    return codes, scales, zero_point


def _emit(
    context: Context,
    step: Convolve | Dense,
    kind: LayerKind,
    image: Tensor,
    window: Window,
    size: Pair,
    filters: Filters,
    macs: int,
) -> Tensor:
    codes, scales, zero_point = filters
    rounding = Rounding.ONCE if kind == "dense" else None
    requantise = context.requantise(step, image.scale * scales * step.gain, step.bias, rounding)
    weights = None if codes is None else np.ascontiguousarray(codes).reshape(len(scales), *window.kernel, -1)
    output = context.result(step, (image.shape[0], *size, len(scales)))
    groups = step.groups if isinstance(step, Convolve) else 1
    return context.emit(step, kind, [Conv(image, output, window, weights, requantise, groups, zero_point)], macs)


def _as_stored(view: View, axis: int, filters: Filters) -> tuple[View, Filters]:
    """A sum can go in any order. So the weights follow the order in storage, and a shuffle or flatten moves nothing."""
    if (np.diff(view.offsets[axis]) > 0).all():
        return view, filters
    order, (codes, scales, zero_point) = np.argsort(view.offsets[axis], kind="stable"), filters
    return view.taken(axis, order), (None if codes is None else codes[..., order], scales, zero_point)


def _over_all_channels(view: View, axis: int, filters: Filters) -> tuple[View, Filters]:
    """Scattered channels would take a pass through the arrays to pick. Zero weights for the others may take less."""
    (codes, scales, zero_point), width, depth = filters, view.tensor.channels, view.shape[axis]
    picked = view.base % width + view.offsets[axis]
    gaps = np.diff(picked)
    scattered = picked[-1] < width and gaps.all() and np.count_nonzero(gaps > 1) >= FEW_RUNS
    if not scattered or len(scales) * (width - depth) > width * depth:
        return view, filters
    offsets = (*view.offsets[:axis], np.arange(width), *view.offsets[axis + 1 :])
    widened = replace(view, offsets=offsets, base=view.base - int(picked[0]), whole=True)
    if math.prod(widened.shape) != math.prod(view.tensor.shape) or not widened.in_layout(view.nearest_layout([axis])):
        return view, filters
    if codes is not None:
        spread = np.full((*codes.shape[:-1], width), zero_point, np.int8)
        spread[..., picked] = codes
        codes = spread
    return widened, (codes, scales, zero_point)


def _rows_times_filters(context: Context, step: Convolve | Dense, kind: LayerKind, axis: int, filters: Filters) -> View:
    view, filters = _as_stored(context.views[step.inputs[0]], axis, filters)
    macs = math.prod(view.shape) * len(filters[1])
    view, filters = _over_all_channels(view, axis, filters)
    layout, depth, stored = view.nearest_layout([axis]), view.shape[axis], view.tensor
    count = math.prod(view.shape) // depth
    in_order = View.dense(stored, view.shape, layout)
    if view.whole and depth > stored.channels and depth % stored.channels == 0 and view.same_places(in_order):
        # Each row is several whole pixels, so the window takes them in.
        taps = depth // stored.channels
        kernel = pair(stored.shape[1:]) if math.prod(stored.shape[1:3]) == taps else (1, taps)
        image, window, size = stored.view(count, *kernel), Window(kernel), (1, 1)
    else:
        image, window = context.emitter.arranged(view, layout), Window()
        size = pair(image.shape[1:])
    tensor = _emit(context, step, kind, image, window, size, filters, macs)
    return context.dense_result(step, tensor, (*view.shape[:axis], len(filters[1]), *view.shape[axis + 1 :]), layout)


def dense(context: Context, step: Dense) -> View:
    return _rows_times_filters(context, step, "dense", step.summed_axis, _filters(context, step, step.weights))


def convolve(context: Context, step: Convolve) -> View:
    if step.transposed:
        return _convolve_transposed(context, step)
    view, shape = context.views[step.inputs[0]], context.shape(step.output)
    filters = _filters(context, step, step.weights.rearranged(lambda array: np.moveaxis(array, 1, -1)))
    window = window_of(step.geometry)
    if step.groups == 1:
        if window == Window() and shape[2:] == view.shape[2:]:
            return _rows_times_filters(context, step, "conv", 1, filters)
        view, filters = _as_stored(view, 1, filters)
    kind: LayerKind = "depthwise" if step.groups == view.shape[1] > 1 else "conv"
    macs = math.prod(shape) * math.prod(step.weights.data.shape[1:])
    size = pair(step.geometry.flat().output)
    tensor = _emit(context, step, kind, image_of(context, view), window, size, filters, macs)
    return View.dense(tensor, shape, planes(len(shape)))


def _convolve_transposed(context: Context, step: Convolve) -> View:
    """Outputs a stride apart use the same taps. Each such phase is a filter of one plain convolution."""
    view, shape, geometry = context.views[step.inputs[0]], context.shape(step.output), step.geometry.flat()
    groups, strides, per_group = step.groups, geometry.stride, shape[1] // step.groups

    def filters_first(array: Array) -> Array:
        grouped = array.reshape(groups, -1, per_group, *geometry.kernel)
        return grouped.transpose(0, 2, 3, 4, 1).reshape(shape[1], *geometry.kernel, -1)

    codes, scales, zero_point = _filters(context, step, step.weights.rearranged(filters_first))
    taps = pair(tuple(-(-extent // stride) for extent, stride in zip(geometry.extent, strides, strict=True)))
    if codes is not None:
        spread = np.full((shape[1], taps[0] * strides[0], taps[1] * strides[1], codes.shape[3]), zero_point, np.int8)
        spread[:, : geometry.extent[0] : geometry.dilation[0], : geometry.extent[1] : geometry.dilation[1]] = codes
        phased = spread.reshape(groups, per_group, taps[0], strides[0], taps[1], strides[1], -1)[:, :, ::-1, :, ::-1]
        codes = phased.transpose(0, 3, 5, 1, 2, 4, 6)

    def for_each_phase(values: Array) -> Array:
        grouped = np.broadcast_to(values, shape[1]).reshape(groups, 1, per_group)
        return np.repeat(grouped, math.prod(strides), axis=1).ravel()

    (down, row_phase), (across, column_phase) = (
        np.divmod(np.arange(size) + before, stride)
        for size, before, stride in zip(geometry.output, geometry.before, strides, strict=True)
    )
    window = Window(taps, before=(taps[0] - 1 - int(down[0]), taps[1] - 1 - int(across[0])))
    size = int(down[-1] - down[0]) + 1, int(across[-1] - across[0]) + 1
    phases = replace(step, gain=for_each_phase(step.gain), bias=for_each_phase(step.bias))
    filters, macs = (
        (codes, for_each_phase(scales), zero_point),
        math.prod(view.shape) * per_group * math.prod(geometry.kernel),
    )
    tensor = _emit(context, phases, "conv", image_of(context, view), window, size, filters, macs)
    group, member = np.divmod(np.arange(shape[1]), per_group)
    offsets = (
        np.arange(shape[0]) * math.prod(tensor.shape[1:]),
        group * math.prod(strides) * per_group + member,
        (down - down[0]) * size[1] * tensor.channels + row_phase * strides[1] * per_group,
        (across - across[0]) * tensor.channels + column_phase * per_group,
    )
    base, whole = sum(int(axis[0]) for axis in offsets), math.prod(shape) == math.prod(tensor.shape)
    interleaved = View(tensor, tuple(axis - axis[0] for axis in offsets), base, whole, f"{step.node.name}:phases")
    return context.emitter.reshaped(interleaved, shape)


def product(context: Context, step: Product) -> View:
    left, right = (context.shape(name) for name in step.inputs)
    left, right = left if len(left) > 1 else (1, *left), right if len(right) > 1 else (*right, 1)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    layout: Layout = rows(len(batch) + 2)
    operands = []
    for name, shape in zip(step.inputs, (left, right), strict=True):
        if context.constant(name):
            codes, quantisation = context.codes(name)
            spread = np.broadcast_to(codes.reshape(shape), (*batch, *shape[-2:]))
            tensor = context.emitter.constant(name, spread, layout, quantisation)
        else:
            view = context.emitter.reshaped(context.views[name], shape).broadcast((*batch, *shape[-2:]))
            tensor = context.emitter.arranged(view, layout)
        operands.append(tensor.view(math.prod(batch), 1, shape[-2]))
    shape = (*batch, left[-2], right[-1])
    output = context.result(step, (math.prod(batch), 1, left[-2], right[-1]))
    requantise = context.requantise(step, operands[0].scale * operands[1].scale * step.gain, step.bias)
    context.emit(step, "dense", [MatMul(operands[0], operands[1], output, requantise)], math.prod(shape) * left[-1])
    return context.dense_result(step, output, shape, layout)
