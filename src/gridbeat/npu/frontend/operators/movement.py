"""Operators that only move values. Most become views, and cost cycles only if their reader needs them elsewhere."""

import itertools
import math

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.actions import Action, Concat, Pad, Permute, Rearrange, Reindexing, Reshape, Take
from gridbeat.npu.frontend.attributes import handles
from gridbeat.npu.frontend.network import Unsupported
from gridbeat.npu.frontend.operators.registry import Site, operator

VIEW = "a view, copied only if its reader needs that"
MINUS_INFINITY = -65504.0
"""Exporters pad for a max pooling with the lowest number of their type, and this is float16's."""


def _moved(site: Site, *reindexings: Reindexing) -> Action:
    return site.action(Rearrange, reindexings=reindexings)


@operator(
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Identity",
    on_chip=VIEW,
    integers=True,
    attributes=handles("axis", "axes", "allowzero"),
)
def _reshape(site: Site) -> Action:
    if math.prod(site.shape()) != math.prod(site.output_shape):
        raise ModelError(f"{site.node} cannot reshape {site.shape()} to {site.output_shape}; check the input's size")
    return _moved(site)


@operator("Dropout", on_chip="nothing", on_host="training mode; the mask output", attributes=handles("ratio", "seed"))
def _dropout(site: Site) -> Action:
    if site.parameter("training_mode", 2):
        raise Unsupported("it is in training mode")
    return _moved(site)


@operator(
    "Transpose",
    on_chip=f"{VIEW}; a channel shuffle is folded into the next weights",
    integers=True,
    attributes=handles("perm"),
)
def _transpose(site: Site) -> Action:
    return _moved(site, Permute(tuple(site.get("perm", range(site.rank)[::-1]))))


@operator(
    "Slice",
    on_chip=VIEW,
    on_host="bounds that are not constant",
    integers=True,
    attributes=handles("starts", "ends", "axes"),
)
def _slice(site: Site) -> Action:
    starts, ends = site.parameter("starts", 1), site.parameter("ends", 2)
    axes, strides = site.parameter("axes", 3, range(len(starts))), site.parameter("steps", 4, [1] * len(starts))
    reindexings = []
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        size = site.shape()[axis]
        reindexings.append(Take(axis % site.rank, np.arange(size)[max(start, -size) : end : stride]))
    return _moved(site, *reindexings)


@operator("Split", on_chip=VIEW, integers=True, attributes=handles("axis", "split", "num_outputs"))
def _split(site: Site) -> list[Action]:
    axis = site.get("axis", 0) % site.rank
    ends = list(itertools.accumulate(site.network.values[name].shape[axis] for name in site.node.outputs))
    return [
        site.action(Rearrange, output=name, reindexings=(Take(axis, np.arange(start, end)),))
        for name, start, end in zip(site.node.outputs, [0, *ends], ends, strict=False)
    ]


@operator("Gather", on_chip=VIEW, on_host="indices that are not constant", integers=True, attributes=handles("axis"))
def _gather(site: Site) -> Action:
    axis, indices = site.get("axis", 0) % site.rank, site.weights(1).data.ravel().astype(np.int64)
    size = site.shape()[axis]
    if indices.min() < -size or indices.max() >= size:
        raise ModelError(f"{site.node} has an index outside its axis of {size}; check the input's size")
    return _moved(site, Take(axis, indices % size))


@operator("Expand", "Tile", on_chip=VIEW, integers=True)
def _repeat(site: Site) -> Action:
    shape = (1,) * (len(site.output_shape) - site.rank) + site.shape()
    sizes = enumerate(zip(shape, site.output_shape, strict=True))
    return _moved(site, Reshape(shape), *(Take(axis, np.arange(new) % old) for axis, (old, new) in sizes if new != old))


@operator(
    "DepthToSpace", "SpaceToDepth", on_chip=VIEW, integers=True, attributes=handles("blocksize", mode=("DCR", "CRD"))
)
def _blocks(site: Site) -> Action:
    (batch, _, height, width), block = site.shape(), site.get("blocksize")
    channel_first = site.get("mode") == "CRD"
    if site.node.op == "SpaceToDepth":
        split = Reshape((*site.shape()[:2], height // block, block, width // block, block))
        return _moved(site, split, Permute((0, 1, 3, 5, 2, 4) if channel_first else (0, 3, 5, 1, 2, 4)))
    channels = site.output_shape[1]
    if channel_first:
        return _moved(site, Reshape((batch, channels, block, block, height, width)), Permute((0, 1, 4, 2, 5, 3)))
    return _moved(site, Reshape((batch, block, block, channels, height, width)), Permute((0, 3, 4, 1, 5, 2)))


@operator("Concat", on_chip="a strided copy, on any axis", integers=True, attributes=handles("axis"))
def _concat(site: Site) -> Action:
    return site.action(Concat, inputs=site.node.inputs, axis=site.get("axis") % len(site.output_shape))


@operator(
    "Pad",
    on_chip="zeros are folded into a convolution that follows; otherwise a strided copy, in any mode",
    on_host="amounts or a value that are not constant",
    integers=True,
    attributes=handles("pads", "value", mode=("constant", "reflect", "edge", "wrap")),
)
def _pad(site: Site) -> Action:
    pads, axes = site.parameter("pads", 1), site.parameter("axes", 3, range(site.rank))
    widths = np.zeros((site.rank, 2), np.int64)
    widths[list(axes)] = np.reshape(pads, (2, -1)).T
    if (site.shape() + np.minimum(widths, 0).sum(axis=1)).min(initial=1) < 1:
        raise Unsupported("it crops its whole input away")
    mode = site.get("mode", "constant")
    if mode == "constant":
        fill = float(np.ravel(site.parameter("value", 2, 0.0))[0])
        readers = [node.op for node in site.network.nodes if site.node.outputs[0] in node.reads] if fill < 0 else []
        if fill <= MINUS_INFINITY and readers == ["MaxPool"] and site.node.outputs[0] not in site.network.outputs:
            fill = -math.inf
        elif not math.isfinite(fill):
            raise Unsupported("it pads with infinity")
        return site.action(Pad, before=tuple(widths[:, 0].tolist()), after=tuple(widths[:, 1].tolist()), fill=fill)
    reindexings = []
    for axis, (size, (before, after)) in enumerate(zip(site.shape(), widths, strict=True)):
        kept = np.arange(max(-before, 0), size + min(after, 0))
        reindexings.append(Take(axis, np.pad(kept, (max(before, 0), max(after, 0)), mode)))
    return _moved(site, *reindexings)
