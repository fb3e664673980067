"""Constant operators that need no runtime. Most give views, so weights are neither read nor copied."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.network import REAL_TYPES, Constant, Node, Value
from gridbeat.npu.graph import Array

FOLDED_VALUES = 2**26
"""A constant past this is left for the host to compute, so that reading a small file cannot fill the memory."""

Inputs = list[Any]
"""A `Value` for each input, or None for an absent one."""


def _literal(node: Node, inputs: Inputs, result: Value) -> Constant | None:
    ((kind, value),) = node.attributes.items()
    if kind == "sparse_value":
        return None
    return Constant(onnx.numpy_helper.to_array(value) if kind == "value" else np.array(value, result.dtype))


def _filled(node: Node, inputs: Inputs, result: Value) -> Constant:
    fill = onnx.numpy_helper.to_array(node.attributes["value"]) if "value" in node.attributes else np.float32(0)
    return Constant(np.broadcast_to(fill.reshape(()), result.shape))


def _shape(node: Node, inputs: Inputs, result: Value) -> Constant:
    return Constant(np.array(inputs[0].shape[node.attributes.get("start") : node.attributes.get("end")], np.int64))


def _size(node: Node, inputs: Inputs, result: Value) -> Constant:
    return Constant(np.array(math.prod(inputs[0].shape), np.int64))


def _reshaped(node: Node, inputs: Inputs, result: Value) -> Constant:
    return inputs[0].constant.rearranged(lambda array: array.reshape(result.shape))


def _transposed(node: Node, inputs: Inputs, result: Value) -> Constant:
    return inputs[0].constant.rearranged(lambda array: array.transpose(node.attributes.get("perm")))


def _cast(node: Node, inputs: Inputs, result: Value) -> Constant | None:
    widens = result.dtype in REAL_TYPES and np.can_cast(inputs[0].dtype, result.dtype)
    return inputs[0].constant if widens else None


def _dequantised(node: Node, inputs: Inputs, result: Value) -> Constant | None:
    data = inputs[0].array()
    if node.attributes.get("block_size") or "int" not in data.dtype.name:
        return None

    axis = node.attributes.get("axis", 1)
    sizes = {1, *data.shape[axis:][:1]}
    if any(value and math.prod(value.shape) not in sizes for value in inputs[1:]):
        raise ModelError(f"{node} has scales or zero points that do not suit its codes; quantise the model again")

    def spread(parameter: Array) -> Array:
        shape = [1] * data.ndim
        if parameter.size > 1:
            shape[axis] = -1
        return np.broadcast_to(parameter.reshape(shape), data.shape)

    zero_point = inputs[2].array() if node.input(2) else np.zeros((), data.dtype)
    return Constant(data, spread(inputs[1].array().astype(np.float64)), spread(zero_point))


def _computed(function: Callable[..., Any]) -> Callable[[Node, Inputs, Value], Constant | None]:
    """The arithmetic of shapes, loop counters and initial states."""

    def fold(node: Node, inputs: Inputs, result: Value) -> Constant | None:
        if math.prod(result.shape) > FOLDED_VALUES:
            return None
        try:
            computed = function(node, *(value and value.array() for value in inputs))
        except (IndexError, ValueError):  # the runtime will say what is wrong
            return None
        return Constant(np.broadcast_to(np.asarray(computed, result.dtype), result.shape))

    return fold


FOLDS: dict[str, Callable[[Node, Inputs, Value], Constant | None]] = {
    "Constant": _literal,
    "ConstantOfShape": _filled,
    "Shape": _shape,
    "Size": _size,
    "Transpose": _transposed,
    "Cast": _cast,
    "Add": _computed(lambda node, a, b: a + b),
    "Sub": _computed(lambda node, a, b: a - b),
    "Mul": _computed(lambda node, a, b: a * b),
    "Expand": _computed(lambda node, x, shape: x),
    "Concat": _computed(lambda node, *parts: np.concatenate(parts, node.attributes["axis"])),
    "Gather": _computed(lambda node, x, indices: np.take(x, indices, node.attributes.get("axis", 0))),
    "DequantizeLinear": _dequantised,
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshaped),
}
