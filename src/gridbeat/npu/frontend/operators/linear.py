"""Convolutions, matrix products, pooling and reductions."""

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.actions import Action, Convolve, Dense, Pooling, Product, Reduce
from gridbeat.npu.frontend.attributes import FLAG, WINDOW, handles
from gridbeat.npu.frontend.network import Unsupported
from gridbeat.npu.frontend.operators.registry import Site, operator
from gridbeat.npu.frontend.windows import Sliding, sliding_of, transposed_sliding_of


def _one_or_two_axes(site: Site) -> None:
    if site.rank not in (3, 4):
        raise Unsupported(f"it has {site.rank - 2} spatial axes")


def _check_reach(site: Site, sliding: Sliding) -> None:
    """Padding, strides and dilations make tensors on the way that no shape in the file shows."""
    axes = zip(site.shape()[2:], sliding.before, sliding.after, sliding.extent, sliding.stride, strict=True)
    spread = site.node.op == "ConvTranspose"
    sizes = [
        max(size * stride, size + before, extent) if spread else max(stride, size + before + after, extent)
        for size, before, after, extent, stride in axes
    ]
    limits.check_shape(f"{site.node.inputs[0]} as padded", (*site.shape()[:2], *sizes), limits.CONSTANT_VALUES)


@operator(
    "Conv",
    "ConvTranspose",
    on_chip="the arrays: 1-D or 2-D, with any groups, stride, dilation and padding",
    on_host="3-D; weights that are not constant",
    attributes=handles("group", "output_padding", "output_shape") | WINDOW,
)
def _convolution(site: Site) -> Action:
    _one_or_two_axes(site)
    weights, groups, transposed = site.weights(1), site.get("group", 1), site.node.op == "ConvTranspose"
    shape = weights.data.shape
    bias = site.reals(2).ravel() if site.node.input(2) else np.zeros(1)
    channels = shape[0] if transposed else shape[1] * groups
    fits = groups > 0 and channels == site.shape()[1] and tuple(site.get("kernel_shape", shape[2:])) == shape[2:]
    if (
        not fits
        or len(site.output_shape) != site.rank
        or shape[0] % groups
        or bias.size not in (1, site.output_shape[1])
    ):
        raise ModelError(
            f"{site.node} has weights of shape {shape} in {groups} groups and {bias.size} biases, "
            f"which do not suit its input of shape {site.shape()}; check the input's size, or export again"
        )
    if transposed:
        sliding = transposed_sliding_of(site.node.attributes, site.shape()[2:], shape[2:], site.output_shape[2:])
    else:
        sliding = sliding_of(site.node.attributes, site.shape()[2:], shape[2:])
    _check_reach(site, sliding)
    return site.action(
        Convolve, weights=weights, sliding=sliding, groups=groups, transposed=transposed, bias=bias, axis=1
    )


@operator("MatMul", on_chip="the arrays; either operand or both may be activations")
def _product(site: Site) -> Action:
    left, right, rank = site.constant(0), site.constant(1), len(site.output_shape)
    if right and right.data.ndim <= 2:
        weights = right.rearranged(lambda array: np.atleast_2d(array.T))
        axis = rank - 1 if right.data.ndim == 2 else None
        return site.action(Dense, weights=weights, summed_axis=site.rank - 1, axis=axis)
    if left and left.data.ndim <= 2:
        summed = max(len(site.shape(1)) - 2, 0)
        weights, axis = left.rearranged(np.atleast_2d), summed if left.data.ndim == 2 else None
        return site.action(Dense, inputs=site.node.inputs[1:], weights=weights, summed_axis=summed, axis=axis)
    return site.action(Product, inputs=site.node.inputs)


@operator(
    "MaxPool",
    "AveragePool",
    on_chip="the vector unit: 1-D or 2-D, with any padding, dilation and `ceil_mode`",
    on_host="3-D; the indices output; a window that is all padding",
    integers=True,
    attributes=handles("storage_order", ceil_mode=FLAG, count_include_pad=FLAG) | WINDOW,
)
def _pooling(site: Site) -> Action:
    _one_or_two_axes(site)
    sliding = sliding_of(site.node.attributes, site.shape()[2:], site.get("kernel_shape"))
    _check_reach(site, sliding)
    for axis, size in enumerate(site.shape()[2:]):
        starts = np.arange(sliding.output[axis]) * sliding.stride[axis] - sliding.before[axis]
        first_inside = np.where(starts < 0, starts % sliding.dilation[axis], starts)
        if ((first_inside >= size) | (starts + sliding.extent[axis] <= 0)).any():
            raise Unsupported("one of its windows is all padding")
    counts_padding = bool(site.get("count_include_pad"))
    return site.action(Pooling, sliding=sliding, maximum=site.node.op == "MaxPool", counts_padding=counts_padding)


@operator("GlobalAveragePool", "GlobalMaxPool", on_chip="the vector unit")
def _global_pooling(site: Site) -> Action:
    return site.action(Reduce, how="max" if "Max" in site.node.op else "mean", axes=tuple(range(2, site.rank)))


@operator(
    "ReduceMean",
    "ReduceSum",
    "ReduceMax",
    on_chip="the vector unit, over any axes",
    attributes=handles("axes", keepdims=FLAG, noop_with_empty_axes=FLAG),
)
def _reduction(site: Site) -> Action:
    axes = site.parameter("axes", 1) or ([] if site.get("noop_with_empty_axes") else range(site.rank))
    how = site.node.op.removeprefix("Reduce").lower()
    return site.action(Reduce, how=how, axes=tuple(sorted({axis % site.rank for axis in axes})))
