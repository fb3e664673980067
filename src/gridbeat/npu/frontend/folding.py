"""Constant operators that need no arithmetic. Their results are views, so weights are neither read nor copied."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from gridbeat.npu.frontend.network import REAL_TYPES, Constant, Node, Value
from gridbeat.npu.graph import Array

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

    def spread(parameter: Array) -> Array:
        shape = [1] * data.ndim
        if parameter.size > 1:
            shape[node.attributes.get("axis", 1)] = -1
        return np.broadcast_to(parameter.reshape(shape), data.shape)

    zero_point = inputs[2].array() if node.input(2) else np.zeros((), data.dtype)
    return Constant(data, spread(inputs[1].array().astype(np.float64)), spread(zero_point))


FOLDS: dict[str, Callable[[Node, Inputs, Value], Constant | None]] = {
    "Constant": _literal,
    "ConstantOfShape": _filled,
    "Shape": _shape,
    "Size": _size,
    "Transpose": _transposed,
    "Cast": _cast,
    "DequantizeLinear": _dequantised,
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshaped),
}
