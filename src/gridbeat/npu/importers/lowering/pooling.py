"""Pooling, reductions and softmax."""

import math
from dataclasses import replace

import numpy as np

from gridbeat.fixedpoint import MAX_SHIFT, Rounding
from gridbeat.npu.graph import Conv, Operation, Pool, Requantise, Softmax, Window, mean_factor
from gridbeat.npu.importers.lowering.context import Context
from gridbeat.npu.importers.lowering.functions import CODE, term_factor
from gridbeat.npu.importers.lowering.joining import padded
from gridbeat.npu.importers.lowering.linear import image_of, pair, window_of
from gridbeat.npu.importers.lowering.views import Layout, View, planes
from gridbeat.npu.importers.steps import Normalise, Pooling, Reduce


def pool(context: Context, step: Pooling) -> View:
    view, shape, geometry = context.views[step.inputs[0]], context.shape(step.output), step.geometry
    ends = zip(geometry.output, geometry.stride, geometry.extent, geometry.before, view.shape[2:], strict=True)
    past_end = [(count - 1) * stride + extent - before - size for count, stride, extent, before, size in ends]
    all_inside = max(*past_end, *geometry.before) <= 0
    operations: list[Operation] = []
    counts_all = step.counts_padding and all(
        past <= after for past, after in zip(past_end, geometry.after, strict=True)
    )
    if step.counts_padding and not counts_all and any((*geometry.before, *geometry.after)):
        # With ceil_mode, the padding counts and what hangs over it does not.
        before, after = (0, 0, *geometry.before), (0, 0, *geometry.after)
        copy, view = padded(
            context, f"{step.output}:padded", view, before, after, planes(len(shape)), view.quantisation
        )
        operations.append(copy)
        geometry = replace(geometry, before=(0,) * len(geometry.before))
    image = image_of(context, view)
    output = context.result(step, (shape[0], *pair(geometry.flat().output), shape[1]))
    zero_point, divide = image.zero_point, not (step.maximum or counts_all or all_inside)
    requantise = context.requantise(step, image.scale, rounding=Rounding.AWAY)
    if context.plan.network.tflite and view.quantisation == context.quantisation(step) and not step.maximum:
        # TFLite averages the stored numbers, so its halves round away from their zero and not from the real one.
        zero_point = -128 if _reads_unsigned(context, step) else 0
        requantise = replace(requantise, zero_point=zero_point)
    if not step.maximum and not divide:
        requantise = _divided(requantise, *mean_factor(*_factor(requantise), math.prod(geometry.kernel)))
    operations.append(Pool(image, output, window_of(geometry), step.maximum, zero_point, requantise, divide))
    return View.dense(context.emit(step, "pool", operations), shape, planes(len(shape)))


def _reads_unsigned(context: Context, step: Pooling) -> bool:
    network = context.plan.network
    stored = (network.values[node.inputs[0]].dtype for node in reversed(network.needed_for(step.inputs)))
    return next((dtype for dtype in stored if dtype in ("int8", "uint8")), None) == "uint8"


def _factor(requantise: Requantise) -> tuple[int, int]:
    return int(requantise.multiplier), int(requantise.shift)


def _divided(requantise: Requantise, multiplier: int, shift: int) -> Requantise:
    excess = max(shift - MAX_SHIFT, 0)
    return replace(requantise, multiplier=multiplier >> excess, shift=shift - excess)


def reduce(context: Context, step: Reduce) -> View:
    view = context.views[step.inputs[0]]
    nearest = view.nearest_layout()
    count = math.prod(view.shape[axis] for axis in step.axes)
    shape = tuple(1 if axis in step.axes else size for axis, size in enumerate(view.shape))
    requantise = context.requantise(step, view.tensor.scale)
    if step.how == "mean":
        # Rounded down, as in TFLite's MEAN.
        (multiplier, shift), extra = _factor(requantise), count.bit_length() - 1
        requantise = _divided(requantise, (multiplier << extra) // count, shift + extra)
    operation: Operation
    if step.how != "max" and count > 1 and {a for a in step.axes if view.shape[a] > 1} == set(nearest.channel_axes):
        layout, source = nearest, context.emitter.arranged(view, nearest)
        ones = np.ones((1, 1, 1, count), np.int8)
        operation = Conv(source, context.result(step, (*source.shape[:3], 1)), Window(), ones, requantise)
    else:
        reduced = tuple(axis for axis in nearest.order if axis in step.axes)
        kept = (tuple(a for a in axes if a not in reduced) for axes in (nearest.pixel_axes, nearest.channel_axes))
        layout = Layout(next(kept) + reduced, next(kept))
        source = context.emitter.arranged(view, layout)
        kernel = pair(source.shape[1:]) if math.prod(source.shape[1:3]) == count else (1, count)
        source = source.view(source.pixels // count, *kernel)
        output = context.result(step, (source.shape[0], 1, 1, source.channels))
        operation = Pool(source, output, Window(kernel), step.how == "max", source.zero_point, requantise)
    return context.dense_result(step, context.emit(step, "pool", [operation]), shape, layout)


def softmax(context: Context, step: Normalise) -> View:
    view = context.views[step.inputs[0]]
    layout = view.nearest_layout(step.axes)
    source = context.emitter.arranged(view, layout)
    multiplier, shift = term_factor(source.scale * step.gain / CODE)
    requantise = context.requantise(step, CODE, rounding=Rounding.ONCE)
    operation = Softmax(source, context.result(step, source.shape), multiplier, shift, requantise)
    return View.dense(context.emit(step, "softmax", [operation]), view.shape, layout)
