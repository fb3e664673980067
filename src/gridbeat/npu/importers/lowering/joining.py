"""Concatenation and padding: copies into parts of a new tensor."""

from dataclasses import replace

import numpy as np

from gridbeat.npu.graph import Copy, Piece, Requantise
from gridbeat.npu.importers.lowering.context import Context
from gridbeat.npu.importers.lowering.emitter import FEW_RUNS
from gridbeat.npu.importers.lowering.pieces import find_pieces
from gridbeat.npu.importers.lowering.views import Layout, View
from gridbeat.npu.importers.network import Shape
from gridbeat.npu.importers.quantisation import Quantisation, requantiser
from gridbeat.npu.importers.steps import Concat, Pad


def _pieces(context: Context, source: View, target: View, layout: Layout) -> list[Piece]:
    requantise = Requantise(zero_point=target.tensor.zero_point)
    if source.quantisation != target.quantisation:
        requantise = requantiser(source.tensor.scale, target.quantisation)
    places, channels = target.places(layout), target.tensor.channels
    if pieces := find_pieces(source.tensor, source.places(layout), places, channels, requantise, FEW_RUNS):
        return pieces
    source = View.dense(context.emitter.arranged(source, layout), source.shape, layout)
    return find_pieces(source.tensor, source.places(layout), places, channels, requantise, channels) or []


def _layout(view: View, axis: int) -> Layout:
    layout = view.nearest_layout()
    # An axis of size 1 is in no place yet. Joined along it, single channels become channels.
    return view.nearest_layout([axis]) if view.shape[axis] == 1 and not layout.channel_axes else layout


def concat(context: Context, step: Concat) -> View:
    shape, quantisation = context.shape(step.output), context.quantisation(step)
    views = [context.views[name] for name in step.inputs if name in context.views]
    layout = _layout(max(views, key=lambda view: view.shape[step.axis]), step.axis)
    result = View.dense(context.result(step, layout.tensor_shape(shape)), shape, layout)
    pieces, start = [], 0
    for name in step.inputs:
        if constant := context.constant(name):
            codes = quantisation.codes(constant.values()) if context.with_weights else context.codes(name)[0]
            tensor = context.emitter.constant(name, codes, layout, quantisation)
            part = View.dense(tensor, context.shape(name), layout)
        else:
            part = context.views[name]
        size = part.shape[step.axis]
        pieces += _pieces(context, part, result.taken(step.axis, np.arange(start, start + size)), layout)
        start += size
    context.emit(step, "move", [Copy(tuple(pieces), result.tensor)])
    return result


def padded(
    context: Context, name: str, view: View, before: Shape, after: Shape, layout: Layout, quantisation: Quantisation
) -> tuple[Copy, View]:
    """With zeros. A negative amount crops."""
    shape = tuple(sum(sizes) for sizes in zip(before, view.shape, after, strict=True))
    target = result = View.dense(context.emitter.tensor(name, layout.tensor_shape(shape), quantisation), shape, layout)
    for axis, size in enumerate(view.shape):
        kept = np.arange(max(-before[axis], 0), size + min(after[axis], 0))
        view, target = view.taken(axis, kept), target.taken(axis, kept + before[axis])
    return Copy(tuple(_pieces(context, view, target, layout)), result.tensor, quantisation.zero_point), result


def pad(context: Context, step: Pad) -> View:
    view, quantisation = context.views[step.inputs[0]], context.quantisation(step)
    copy, result = padded(context, step.output, view, step.before, step.after, view.nearest_layout(), quantisation)
    background = int(quantisation.codes(np.array(step.fill)))
    context.emitter.layer(step.node.name, "move", [replace(copy, background=background)])
    return result
