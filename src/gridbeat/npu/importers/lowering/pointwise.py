"""Elementwise steps. They work in whatever layout their input already has."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gridbeat.fixedpoint import Rounding
from gridbeat.npu.graph import Array, Merge, Pointwise, Tensor
from gridbeat.npu.importers.lowering import functions
from gridbeat.npu.importers.lowering.context import Context
from gridbeat.npu.importers.lowering.functions import Terms, term
from gridbeat.npu.importers.lowering.views import Layout, View
from gridbeat.npu.importers.network import Constant, Shape
from gridbeat.npu.importers.quantisation import Quantisation, quantise_tensor, requantiser
from gridbeat.npu.importers.steps import Arithmetic, Combine, Function, Quantise, Scale
from gridbeat.report import LayerKind

BIAS_FRACTION = 256
"""A scaled operand is multiplied by this first, so that its bias can be a fraction of a step."""

Operand = View | tuple[Array, Quantisation]
"""An activation, or a constant's codes."""


def _aligned(
    context: Context, shape: Shape, operands: list[Operand], layout: Layout | None = None
) -> tuple[list[Tensor], View]:
    """The operands as tensors that broadcast against each other, and the places of their result in such a tensor."""
    views = [operand for operand in operands if isinstance(operand, View)]
    leader = max(views, key=lambda view: (math.prod(view.shape), view.whole)).broadcast(shape)
    if layout is None and len(views) == len(operands) and leader.whole and all(map(leader.same_places, views)):
        return [view.tensor.view(*leader.tensor.shape[:3]) for view in views], leader
    layout = layout or leader.nearest_layout()
    own = [(o.shape if isinstance(o, View) else o[0].shape) for o in operands]
    own = [(1,) * (len(shape) - len(each)) + each for each in own]
    groups = _pixel_groups(shape, own, layout)
    tensors = []
    for operand, each in zip(operands, own, strict=True):
        # The vector unit repeats pixels. Channels have to be repeated in memory.
        kept = tuple(
            size if groups is None or axis in layout.channel_axes else each[axis] for axis, size in enumerate(shape)
        )
        if isinstance(operand, View):
            tensor = context.emitter.arranged(operand.broadcast(kept), layout)
        else:
            codes = np.broadcast_to(operand[0], kept)
            tensor = context.emitter.constant(f"{context.emitter.reader}:constant", codes, layout, operand[1])
        tensors.append(
            tensor.view(*(math.prod(kept[axis] for axis in group) for group in groups)) if groups else tensor
        )
    size = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tensors, View.dense(replace(tensors[0], shape=(size[0], size[1], size[2], size[3])), shape, layout)


def _pixel_groups(shape: Shape, operands: list[Shape], layout: Layout) -> list[list[int]] | None:
    """The pixel axes in three groups, in each of which every operand is either whole or repeated.

    None is repeated in the first, since a batch multiplies that.
    """
    axes = [axis for axis in layout.pixel_axes if shape[axis] > 1]
    groups = [[axis] for axis in axes]
    if len(axes) > 2:
        groups = [list(run) for _, run in itertools.groupby(axes, lambda axis: [each[axis] == 1 for each in operands])]
    groups = [[]] * (3 - len(groups)) + groups
    return groups if len(groups) == 3 and all(each[axis] > 1 for axis in groups[0] for each in operands) else None


def _emit(
    context: Context,
    step: Arithmetic,
    kind: LayerKind,
    places: View,
    terms: Terms,
    gain: Array | float = 1.0,
    bias: Array | float = 0.0,
) -> View:
    output = context.result(step, places.tensor.shape)
    # LiteRT looks functions up in tables. Rounding twice would only push their results upward.
    requantise = context.requantise(step, terms[1] * gain, bias, Rounding.ONCE if isinstance(step, Function) else None)
    context.emit(step, kind, [Pointwise(tuple(terms[0]), output, requantise)])
    return replace(places, tensor=output)


def function(context: Context, step: Function) -> View:
    view = context.views[step.inputs[0]]
    (x,), places = _aligned(context, view.shape, [view])
    return _emit(context, step, "activation", places, functions.FUNCTIONS[step.name](x, step.alpha, step.beta))


def _add_mask(context: Context, step: Combine, result: Quantisation) -> View:
    """The mask is made little deeper than takes the best score to the result's lowest code."""
    finest = min((context.views[n].quantisation for n in step.inputs if n in context.views), key=lambda q: q.scale)
    depth = finest.range[1] + result.range[1] - result.range[0]
    operands = [context.views.get(name) or context.codes(name, floor=-depth) for name in step.inputs]
    tensors, places = _aligned(context, context.shape(step.output), operands)
    return _emit(context, step, "elementwise", places, functions.masked_sum(tensors, depth))


def combine(context: Context, step: Combine) -> View:
    if step.output in context.scales.masks.additions and (result := context.scales.of(step.output, context.ranges)):
        return _add_mask(context, step, result)
    operands = [context.views.get(name) or context.codes(name) for name in step.inputs]
    tensors, places = _aligned(context, context.shape(step.output), operands)
    kind: LayerKind = "activation" if step.how == "prelu" else "elementwise"
    return _emit(context, step, kind, places, functions.COMBINATIONS[step.how](tensors))


def scale(context: Context, step: Scale) -> View:
    view = context.views[step.inputs[0]]
    along = step.axis if step.axis is not None and view.shape[step.axis] > 1 else None
    layout = None if along is None else view.nearest_layout()
    if layout and along not in layout.channel_axes:
        return _scale_pixels(context, step, view)
    (x,), places = _aligned(context, view.shape, [view], layout)
    if step.only_clamps:
        terms = functions.relu(x) if step.low == 0 else ([term(x)], x.scale)
        return _emit(context, step, "activation", places, terms)

    def for_each_channel(values: Array) -> Array:
        if layout is None:
            return values
        sizes = [view.shape[axis] for axis in layout.channel_axes]
        return np.broadcast_to(values.reshape([-1 if a == along else 1 for a in layout.channel_axes]), sizes).ravel()

    terms = [term(x, BIAS_FRACTION)], x.scale / BIAS_FRACTION
    return _emit(context, step, "elementwise", places, terms, *map(for_each_channel, (step.gain, step.bias)))


def _scale_pixels(context: Context, step: Scale, view: View) -> View:
    """The requantiser's numbers go by channel, so a gain and a bias that go by pixel are tensors."""
    along = [-1 if axis == step.axis else 1 for axis in range(len(view.shape))]
    constants = [quantise_tensor(Constant(values.reshape(along)), "float32") for values in (step.gain, step.bias)]
    (x, gain, bias), places = _aligned(context, view.shape, [view, *constants])
    unit = max(x.scale * gain.scale / BIAS_FRACTION, bias.scale / 2**19)
    terms = [term(x, x.scale * gain.scale / unit), term(gain, merge=Merge.MULTIPLY), term(bias, bias.scale / unit)]
    return _emit(context, step, "elementwise", places, (terms, unit))


def quantise(context: Context, step: Quantise) -> View:
    """Usually the step before has already written these codes."""
    view = context.views[step.inputs[0]]
    if view.quantisation != step.quantisation:
        (x,), places = _aligned(context, view.shape, [view])
        output = context.emitter.tensor(step.output, x.shape, step.quantisation)
        requantise = requantiser(x.scale, step.quantisation, rounding=context.rounding)
        context.emitter.layer(step.node.name, "elementwise", [Pointwise((term(x),), output, requantise)])
        view = replace(places, tensor=output)
    return view.labelled(Quantisation.of_type(context.plan.network.values[step.output].dtype))
