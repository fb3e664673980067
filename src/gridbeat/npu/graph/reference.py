"""The plain interpreter of the integer graph. It defines what the chip must compute, and knows nothing of a chip."""

from collections.abc import Iterator

import numpy as np

from gridbeat.activation import ActivationUnit, Mode
from gridbeat.fixedpoint import Rounding, rescale
from gridbeat.npu.graph import (
    TERM_SHIFT,
    Array,
    ChipSegment,
    Conv,
    Copy,
    Lookup,
    MatMul,
    Merge,
    Operation,
    Pointwise,
    Pool,
    Requantise,
    Softmax,
    Swap,
    Tensor,
    Term,
    Window,
    mean_factor,
)

Tensors = dict[str, Array]

UNIT = ActivationUnit()
MERGES = {Merge.ADD: np.add, Merge.SUBTRACT: np.subtract, Merge.MAXIMUM: np.maximum, Merge.MULTIPLY: np.multiply}


def run_segment(segment: ChipSegment, tensors: Tensors) -> Tensors:
    """The tensors of the segment's output ports, from those of its input ports."""
    stored = trace_segment(segment, tensors)
    return {port.tensor.name: _read(port.tensor, stored) for port in segment.outputs}


def trace_segment(segment: ChipSegment, tensors: Tensors) -> Tensors:
    """Every tensor of the segment."""
    stored = {name: values for name, values in segment.constants.items() if values is not None} | tensors
    for layer in segment.layers:
        for operation in layer.operations:
            stored[operation.output.name] = run_operation(operation, stored)
    return stored


def run_operation(operation: Operation, tensors: Tensors) -> Array:
    match operation:
        case Conv():
            return _requantise(_convolve(operation, tensors), operation.requantise)
        case MatMul():
            sums = _centred(operation.left, tensors, np.float64) @ _centred(operation.right, tensors, np.float64)
            return _requantise(sums, operation.requantise)
        case Pool():
            return _pool(operation, tensors)
        case Pointwise():
            return _pointwise(operation, tensors)
        case Lookup():
            return operation.table[_read(operation.input, tensors).astype(np.intp) + 128]
        case Softmax():
            return _softmax(operation, tensors)
        case Copy():
            return _copy(operation, tensors)
        case Swap():
            return np.ascontiguousarray(_read(operation.input, tensors).swapaxes(2, 3))


def _read(tensor: Tensor, tensors: Tensors) -> Array:
    return tensors[tensor.name].reshape(tensor.shape)


def _centred(tensor: Tensor, tensors: Tensors, dtype: type) -> Array:
    return _read(tensor, tensors).astype(dtype) - tensor.zero_point


def _requantise(sums: Array, how: Requantise, factor: tuple[Array, Array] | None = None) -> Array:
    multiplier, shift = factor or (how.multiplier, how.shift)
    biased = (sums.astype(np.int64) + how.bias).astype(np.int32)
    scaled = rescale(biased, multiplier, shift, how.rounding) + how.zero_point
    return np.clip(scaled, how.low, how.high).astype(np.int8)


def _taps(image: Array, window: Window, output: Tensor, padding: int) -> Iterator[tuple[int, int, Array]]:
    """For each tap of the window, the input that every output pixel sees there."""
    spans = [(output.shape[1 + axis] - 1) * window.stride[axis] + 1 for axis in (0, 1)]
    widths = [
        (max(before, 0), max(span + extent - 1 - before - size, 0))
        for span, extent, before, size in zip(spans, window.extent, window.before, image.shape[1:3], strict=True)
    ]
    padded = np.pad(image, [(0, 0), *widths, (0, 0)], constant_values=padding)
    for row, column in np.ndindex(*window.kernel):
        top = row * window.dilation[0] - min(window.before[0], 0)
        left = column * window.dilation[1] - min(window.before[1], 0)
        yield row, column, padded[:, top : top + spans[0] : window.stride[0], left : left + spans[1] : window.stride[1]]


def _convolve(conv: Conv, tensors: Tensors) -> Array:
    """Floats hold these integers exactly, and multiply far faster."""
    assert conv.weights is not None, "a graph without weights only estimates"
    filters, height, width, depth = conv.weights.shape
    dtype = np.float32 if height * width * depth * 255**2 < 2**24 else np.float64
    weights = (conv.weights.astype(dtype) - conv.weight_zero_point).reshape(conv.groups, -1, height, width, depth)
    sums: Array = np.zeros((conv.output.pixels, conv.groups, filters // conv.groups), dtype)
    for row, column, seen in _taps(_centred(conv.input, tensors, dtype), conv.window, conv.output, 0):
        grouped, tap = seen.reshape(-1, conv.groups, depth), weights[:, :, row, column]
        sums += grouped * tap[..., 0] if depth == 1 else (grouped.swapaxes(0, 1) @ tap.swapaxes(1, 2)).swapaxes(0, 1)
    return sums.reshape(conv.output.shape)


def _pool(pool: Pool, tensors: Tensors) -> Array:
    image = _read(pool.input, tensors).astype(np.int64) - pool.zero_point
    merge, nothing = (np.maximum, -256) if pool.maximum else (np.add, 0)
    merged = np.full(pool.output.shape, nothing, np.int64)
    for _, _, seen in _taps(image, pool.window, pool.output, nothing):
        merge(merged, seen, out=merged)
    if not pool.divide:
        return _requantise(merged, pool.requantise)
    inside = np.ones((1, *image.shape[1:3], 1), np.int64)
    counts = np.sum([seen for _, _, seen in _taps(inside, pool.window, pool.output, 0)], axis=0)
    factor = np.vectorize(mean_factor, otypes=[np.int64] * 2)(pool.requantise.multiplier, pool.requantise.shift, counts)
    return _requantise(merged, pool.requantise, factor)


def _term(term: Term, tensors: Tensors) -> Array:
    """An operand has only 256 values, so the term is worked out for each and looked up."""
    shifted = (np.arange(-128, 128) - term.zero_point) << TERM_SHIFT
    table = np.clip(rescale(shifted, term.multiplier, term.shift, Rounding.TWICE) + term.offset, term.low, term.high)
    if term.function:
        mode = Mode[term.function.upper()]
        table = UNIT.apply(mode, table, UNIT.alpha_code(mode, term.alpha))
    return table[_read(term.input, tensors).astype(np.intp) + 128]


def _pointwise(pointwise: Pointwise, tensors: Tensors) -> Array:
    value = _term(pointwise.terms[0], tensors)
    for term in pointwise.terms[1:]:
        value = MERGES[term.merge](value, _term(term, tensors)).astype(np.int32)
    return _requantise(np.broadcast_to(value, pointwise.output.shape), pointwise.requantise)


def _softmax(softmax: Softmax, tensors: Tensors) -> Array:
    x = _read(softmax.input, tensors).astype(np.int64)
    below = (x - x.max(axis=-1, keepdims=True)) << TERM_SHIFT
    codes = np.maximum(rescale(below, softmax.multiplier, softmax.shift, Rounding.TWICE), UNIT.lowest)
    return _requantise(UNIT.forward(Mode.SOFTMAX, codes), softmax.requantise)


def _copy(copy: Copy, tensors: Tensors) -> Array:
    result = np.full((copy.output.pixels, copy.output.channels), copy.background or 0, np.int8)
    for piece in copy.pieces:
        source, target = np.array([piece.source_pixel]), np.array([piece.target_pixel])
        for axis in piece.axes:
            source = np.add.outer(source, np.arange(axis.count) * axis.source_stride).ravel()
            target = np.add.outer(target, np.arange(axis.count) * axis.target_stride).ravel()
        pixels = _centred(piece.input, tensors, np.int16).reshape(-1, piece.input.channels)
        taken = pixels[source, piece.source_channel : piece.source_channel + piece.channels]
        channels = slice(piece.target_channel, piece.target_channel + piece.channels)
        result[target, channels] = _requantise(taken, piece.requantise)
    return result.reshape(copy.output.shape)
