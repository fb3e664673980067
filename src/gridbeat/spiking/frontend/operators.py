"""Each linear node as a sparse matrix or a kernel."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gridbeat.errors import ModelError
from gridbeat.samples.shapes import interchangeable, squeezed
from gridbeat.spiking.frontend.structure import kind_of
from gridbeat.spiking.frontend.values import (
    Shape,
    check_synapses,
    checked_shape,
    elementwise_shape,
    numbers,
    spread,
)
from gridbeat.spiking.network.kernel import Kernel, check_weights
from gridbeat.spiking.network.runs import Array

Weights: TypeAlias = sparse.csr_array | Kernel
Pads = list[tuple[int, int]]


@dataclass(frozen=True)
class Operator:
    """y = weights(x) + bias, on flattened values. None leaves that part out."""

    shape: Shape
    weights: Weights | None = None
    bias: Array | None = None
    delay_seconds: Array | None = None


def operator_of(name: str, node: Any, incoming: Shape) -> Operator:
    match kind_of(node):
        case "Linear" | "Affine":
            return _dense(name, node, incoming)
        case "Conv1d":
            return _convolution(name, node, incoming, 1)
        case "Conv2d":
            return _convolution(name, node, incoming, 2)
        case "SumPool2d" | "AvgPool2d":
            return _pooling(name, node, incoming)
        case "Flatten":
            return Operator(_flattened(node, incoming))
        case "Scale":
            shape = elementwise_shape(name, np.shape(node.scale), incoming)
            return Operator(shape, sparse.diags_array(spread(name, node, "scale", shape), format="csr"))
        case "Delay":
            shape = elementwise_shape(name, np.shape(node.delay), incoming)
            return Operator(shape, delay_seconds=spread(name, node, "delay", shape))
    return Operator(incoming)


def _mismatch(name: str, wanted: str, incoming: Shape) -> ModelError:
    return ModelError(f"node '{name}' takes {wanted} but receives shape {incoming}; make them agree")


def _flattened(node: Any, incoming: Shape) -> Shape:
    first, last = int(node.start_dim), int(node.end_dim)
    # Some exporters count the batch axis, which the graph does not have.
    last = min(last, len(incoming) - 1) if last >= 0 else len(incoming) + last
    return (*incoming[:first], math.prod(incoming[first : last + 1]), *incoming[last + 1 :])


def _dense(name: str, node: Any, incoming: Shape) -> Operator:
    weight = numbers(name, node, "weight")
    *outer, rows, columns = weight.shape
    kept = np.result_type(weight.dtype, np.float32)
    blocks = [sparse.csr_array(block.astype(kept, copy=False)) for block in weight.reshape(-1, rows, columns)]
    if math.prod(incoming) != len(blocks) * columns:
        if len(blocks) > 1 or incoming[-1:] != (columns,):
            raise _mismatch(name, f"{len(blocks) * columns} values", incoming)
        outer = list(incoming[:-1])
        check_synapses(name, blocks[0].nnz * math.prod(outer))
        blocks *= math.prod(outer)
    shape = checked_shape(name, (*outer, rows))
    matrix = blocks[0] if len(blocks) == 1 else sparse.block_diag(blocks, format="csr")
    bias = spread(name, node, "bias", shape) if kind_of(node) == "Affine" else None
    return Operator(shape, matrix.astype(np.float64), bias)


def _per_axis(name: str, node: Any, field: str, axes: int, least: int = 1) -> list[int]:
    values = numbers(name, node, field).ravel()
    if len(values) not in (1, axes) or (values < least).any() or (values % 1).any():
        raise ModelError(f"node '{name}': {field} must be {axes} whole number(s) from {least}, not {values.tolist()}")
    return [int(value) for value in np.broadcast_to(values, axes)]


def _image(name: str, node: Any, incoming: Shape, channels: int, axes: int) -> Shape:
    """The sizes along a convolution's axes."""
    if math.prod(incoming[: -axes - 1]) == 1 and incoming[-axes - 1 : -axes] == (channels,):
        return incoming[-axes:]
    if node.input_shape is not None:
        declared = checked_shape(name, node.input_shape)[-axes:]
        if len(declared) == axes and interchangeable((channels, *declared), incoming):
            return declared
    if channels == 1 and len(squeezed(incoming)) == axes:
        return squeezed(incoming)
    raise _mismatch(name, f"{channels} channels of {axes}-D data, channels first,", incoming)


def _convolution(name: str, node: Any, incoming: Shape, axes: int) -> Operator:
    weight = numbers(name, node, "weight").astype(np.float64)
    (groups,) = _per_axis(name, node, "groups", 1)
    if weight.ndim != axes + 2 or len(weight) % groups:
        raise ModelError(f"node '{name}': weight has shape {weight.shape}, unlike a {kind_of(node)} of {groups} groups")
    image = _image(name, node, incoming, weight.shape[1] * groups, axes)
    stride, dilation = _per_axis(name, node, "stride", axes), _per_axis(name, node, "dilation", axes)
    if isinstance(node.padding, str):
        # The odd one of "same" goes after the data, as in PyTorch and TensorFlow.
        totals = [
            max(0, (size - 1) // step * step + gap * (taps - 1) + 1 - size) if node.padding == "same" else 0
            for size, step, gap, taps in zip(image, stride, dilation, weight.shape[2:], strict=True)
        ]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(pad, pad) for pad in _per_axis(name, node, "padding", axes, least=0)]
    kernel = _sliding(name, weight, groups, image, stride, dilation, pads)
    shape = (kernel.filters, *kernel.image)
    if node.bias is None:
        return Operator(shape, kernel)
    return Operator(shape, kernel, np.repeat(spread(name, node, "bias", shape[:1]), math.prod(shape[1:])))


def _pooling(name: str, node: Any, incoming: Shape) -> Operator:
    if len(incoming) < 2:
        raise _mismatch(name, "2-D data", incoming)
    window = checked_shape(name, _per_axis(name, node, "kernel_size", 2))
    stride = list(window) if node.stride is None else _per_axis(name, node, "stride", 2)
    pads = [(pad, pad) for pad in _per_axis(name, node, "padding", 2, least=0)]
    channels = math.prod(incoming[:-2])
    site, pixel, tap, image = _links(name, channels, incoming[-2:], window, stride, [1, 1], pads)
    check_weights(channels**2)
    reach = np.eye(channels, dtype=bool)
    weight = reach[None] * (1 / math.prod(window) if kind_of(node) == "AvgPool2d" else 1.0)
    kernel = Kernel(weight, reach, site, pixel, np.zeros_like(tap), math.prod(incoming[-2:]), image)
    return Operator((*incoming[:-2], *image), kernel)


def _sliding(
    name: str, weight: Array, groups: int, image: Shape, stride: list[int], dilation: list[int], pads: Pads
) -> Kernel:
    """A grouped convolution."""
    filters, depth, *window = weight.shape
    site, pixel, tap, sizes = _links(name, filters, image, tuple(window), stride, dilation, pads)
    check_weights(weight.size * groups)
    full = np.zeros((math.prod(window), groups * depth, filters))
    channel = np.arange(filters)[:, None] // (filters // groups) * depth + np.arange(depth)
    full[:, channel, np.arange(filters)[:, None]] = weight.reshape(filters, depth, -1).transpose(2, 0, 1)
    return Kernel(full, np.asarray(full.any(axis=0)), site, pixel, tap, math.prod(image), sizes)


def _links(
    name: str, filters: int, image: Shape, window: Shape, stride: list[int], dilation: list[int], pads: Pads
) -> tuple[Array, Array, Array, Shape]:
    """Every (site, pixel, tap) at which a sliding window lands inside the image, and the shape of the pixels."""
    axes = list(zip(image, window, stride, dilation, pads, strict=True))
    sizes = [(size + sum(pad) - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap, pad in axes]
    if min(sizes) < 1:
        raise ModelError(f"node '{name}': its window {window} does not fit in its padded input {image}")
    shape = checked_shape(name, (filters, *sizes))
    check_synapses(name, math.prod(window) * math.prod(sizes))
    site = pixel = tap = np.zeros(1, np.int64)
    for outputs, (size, taps, step, gap, pad) in zip(sizes, axes, strict=True):
        place = np.arange(outputs)[:, None] * step + np.arange(taps) * gap - pad[0]
        at, with_tap = np.nonzero((place >= 0) & (place < size))
        pixel = np.add.outer(pixel * outputs, at).ravel()
        tap = np.add.outer(tap * taps, with_tap).ravel()
        site = np.add.outer(site * size, place[at, with_tap]).ravel()
    return site, pixel, tap, shape[1:]
