"""Convolutions and matrix products, for the arrays."""

import math
from dataclasses import replace

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.actions import Convolve, Dense, Product
from gridbeat.npu.frontend.network import Constant, Shape
from gridbeat.npu.frontend.windows import Sliding, landing_taps
from gridbeat.npu.graph import ELEMENT, Array, Conv, MatMul, Pair, Tensor, Window
from gridbeat.npu.legalise.lowering.assembler import FEW_RUNS
from gridbeat.npu.legalise.lowering.scope import Scope
from gridbeat.npu.legalise.lowering.views import Arrangement, View, planes, rows
from gridbeat.npu.quantise.codes import quantise_filters
from gridbeat.report import LayerKind

Filters = tuple[Array | None, Array, int]
"""Codes with the filters first and the channels last, each filter's scale, and the zero point."""


def pair(sizes: Shape) -> Pair:
    return sizes[0], sizes[1]


def window_of(sliding: Sliding) -> Window:
    flat = sliding.flat()
    return Window(pair(flat.kernel), pair(flat.stride), pair(flat.dilation), pair(flat.before))


def image_of(scope: Scope, view: View) -> Tensor:
    """A channels-first value with one or two spatial axes."""
    tensor = scope.assembler.arranged(view, planes(len(view.shape)))
    return tensor.view(view.shape[0], math.prod(view.shape[2:-1]), view.shape[-1])


def _filters(scope: Scope, action: Convolve | Dense, weights: Constant) -> Filters:
    if not scope.with_weights:
        return None, np.full(len(weights.data), 1 / -ELEMENT.lowest), 0
    codes, scales, zero_point = quantise_filters(weights)
    if not all(np.isfinite(array).all() for array in (scales, action.gain, action.bias)):
        raise ModelError(f"{action.node} has NaN or infinite weights; train or export the model again")
    return codes, scales, zero_point


def _emit(
    scope: Scope,
    action: Convolve | Dense,
    kind: LayerKind,
    image: Tensor,
    window: Window,
    size: Pair,
    filters: Filters,
    macs: int,
) -> Tensor:
    codes, scales, zero_point = filters
    requantise = scope.requantise(action, image.scale * scales * action.gain, action.bias)
    weights = None if codes is None else np.ascontiguousarray(codes).reshape(len(scales), *window.kernel, -1)
    output = scope.result(action, (image.shape[0], *size, len(scales)))
    groups = action.groups if isinstance(action, Convolve) else 1
    return scope.emit(action, kind, [Conv(image, output, window, weights, requantise, groups, zero_point)], macs)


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
    if math.prod(widened.shape) != math.prod(view.tensor.shape) or not widened.is_arranged(
        view.nearest_arrangement([axis])
    ):
        return view, filters
    if codes is not None:
        spread = np.full((*codes.shape[:-1], width), zero_point, ELEMENT.dtype)
        spread[..., picked] = codes
        codes = spread
    return widened, (codes, scales, zero_point)


def _rows_times_filters(scope: Scope, action: Convolve | Dense, kind: LayerKind, axis: int, filters: Filters) -> View:
    view, filters = _as_stored(scope.views[action.inputs[0]], axis, filters)
    macs = math.prod(view.shape) * len(filters[1])
    view, filters = _over_all_channels(view, axis, filters)
    arrangement, depth, stored = view.nearest_arrangement([axis]), view.shape[axis], view.tensor
    count = math.prod(view.shape) // depth
    in_order = View.dense(stored, view.shape, arrangement)
    if view.whole and depth > stored.channels and depth % stored.channels == 0 and view.same_places(in_order):
        # Each row is several whole pixels, so the window takes them in.
        taps = depth // stored.channels
        kernel = pair(stored.shape[1:]) if math.prod(stored.shape[1:3]) == taps else (1, taps)
        image, window, size = stored.view(count, *kernel), Window(kernel), (1, 1)
    else:
        image, window = scope.assembler.arranged(view, arrangement), Window()
        size = pair(image.shape[1:])
    tensor = _emit(scope, action, kind, image, window, size, filters, macs)
    return scope.dense_result(
        action, tensor, (*view.shape[:axis], len(filters[1]), *view.shape[axis + 1 :]), arrangement
    )


def dense(scope: Scope, action: Dense) -> View:
    return _rows_times_filters(scope, action, "dense", action.summed_axis, _filters(scope, action, action.weights))


def convolve(scope: Scope, action: Convolve) -> View:
    if action.transposed:
        return _convolve_transposed(scope, action)
    view, shape = scope.views[action.inputs[0]], scope.shape(action.output)
    filters = _filters(scope, action, action.weights.rearranged(lambda array: np.moveaxis(array, 1, -1)))
    window = window_of(action.sliding)
    if action.groups == 1:
        if window == Window() and shape[2:] == view.shape[2:]:
            return _rows_times_filters(scope, action, "conv", 1, filters)
        view, filters = _as_stored(view, 1, filters)
    kind: LayerKind = "depthwise" if action.groups == view.shape[1] > 1 else "conv"
    macs = math.prod(shape) * math.prod(action.weights.data.shape[1:])
    size = pair(action.sliding.flat().output)
    tensor = _emit(scope, action, kind, image_of(scope, view), window, size, filters, macs)
    return View.dense(tensor, shape, planes(len(shape)))


def _convolve_transposed(scope: Scope, action: Convolve) -> View:
    """Outputs a stride apart use the same taps. Each such phase is a filter of one plain convolution."""
    view, shape, sliding = scope.views[action.inputs[0]], scope.shape(action.output), action.sliding.flat()
    groups, strides, per_group = action.groups, sliding.stride, shape[1] // action.groups

    def filters_first(array: Array) -> Array:
        grouped = array.reshape(groups, -1, per_group, *sliding.kernel)
        return grouped.transpose(0, 2, 3, 4, 1).reshape(shape[1], *sliding.kernel, -1)

    codes, scales, zero_point = _filters(scope, action, action.weights.rearranged(filters_first))
    taps = pair(tuple(-(-extent // stride) for extent, stride in zip(sliding.extent, strides, strict=True)))
    if codes is not None:
        spread = np.full(
            (shape[1], taps[0] * strides[0], taps[1] * strides[1], codes.shape[3]), zero_point, ELEMENT.dtype
        )
        spread[:, : sliding.extent[0] : sliding.dilation[0], : sliding.extent[1] : sliding.dilation[1]] = codes
        phased = spread.reshape(groups, per_group, taps[0], strides[0], taps[1], strides[1], -1)[:, :, ::-1, :, ::-1]
        codes = phased.transpose(0, 3, 5, 1, 2, 4, 6)

    def for_each_phase(values: Array) -> Array:
        grouped = np.broadcast_to(values, shape[1]).reshape(groups, 1, per_group)
        return np.repeat(grouped, math.prod(strides), axis=1).ravel()

    (down, row_phase), (across, column_phase) = (
        np.divmod(np.arange(size) + before, stride)
        for size, before, stride in zip(sliding.output, sliding.before, strides, strict=True)
    )
    window = Window(taps, before=(taps[0] - 1 - int(down[0]), taps[1] - 1 - int(across[0])))
    size = int(down[-1] - down[0]) + 1, int(across[-1] - across[0]) + 1
    phases = replace(action, gain=for_each_phase(action.gain), bias=for_each_phase(action.bias))
    filters = codes, for_each_phase(scales), zero_point
    macs = math.prod(view.shape[:2]) * per_group * landing_taps(action.sliding, view.shape[2:])
    tensor = _emit(scope, phases, "conv", image_of(scope, view), window, size, filters, macs)
    group, member = np.divmod(np.arange(shape[1]), per_group)
    offsets = (
        np.arange(shape[0]) * math.prod(tensor.shape[1:]),
        group * math.prod(strides) * per_group + member,
        (down - down[0]) * size[1] * tensor.channels + row_phase * strides[1] * per_group,
        (across - across[0]) * tensor.channels + column_phase * per_group,
    )
    base, whole = sum(int(axis[0]) for axis in offsets), math.prod(shape) == math.prod(tensor.shape)
    interleaved = View(tensor, tuple(axis - axis[0] for axis in offsets), base, whole, f"{action.node.name}:phases")
    return scope.assembler.reshaped(interleaved, shape)


def product(scope: Scope, action: Product) -> View:
    left, right = (scope.shape(name) for name in action.inputs)
    left, right = left if len(left) > 1 else (1, *left), right if len(right) > 1 else (*right, 1)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    arrangement: Arrangement = rows(len(batch) + 2)
    operands = []
    for name, shape in zip(action.inputs, (left, right), strict=True):
        if scope.constant(name):
            codes, quantisation = scope.codes(name)
            spread = np.broadcast_to(codes.reshape(shape), (*batch, *shape[-2:]))
            tensor = scope.assembler.constant(name, spread, arrangement, quantisation)
        else:
            view = scope.assembler.reshaped(scope.views[name], shape).broadcast((*batch, *shape[-2:]))
            tensor = scope.assembler.arranged(view, arrangement)
        operands.append(tensor.view(math.prod(batch), 1, shape[-2]))
    shape = (*batch, left[-2], right[-1])
    output = scope.result(action, (math.prod(batch), 1, left[-2], right[-1]))
    requantise = scope.requantise(action, operands[0].scale * operands[1].scale * action.gain, action.bias)
    scope.emit(action, "dense", [MatMul(operands[0], operands[1], output, requantise)], math.prod(shape) * left[-1])
    return scope.dense_result(action, output, shape, arrangement)
