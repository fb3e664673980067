"""Compound and quantised ONNX operators, spelt out as plain ones between DequantizeLinear and QuantizeLinear."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.attributes import FLAG, WINDOW, Handled, handles
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import REAL_TYPES, Constant, Node, Unsupported, Value
from gridbeat.npu.frontend.windows import sliding_of


@dataclass(frozen=True)
class Rewrite:
    spell_out: Callable[[NetworkBuilder, Node], bool]
    """Adds the node's equivalent, or returns False to keep the node."""
    attributes: Handled = field(default_factory=handles)


def _dequantise(builder: NetworkBuilder, node: Node, first: int, axis: int = 1) -> str:
    """The real value of the (codes, scale, zero point) at input `first`."""
    names = [node.input(first + index) for index in range(3)]
    scale, zero_point = builder.array(names[1]), builder.array(names[2])
    if builder.values[names[0]].constant and scale is not None:
        return real_constant(builder, names[0], scale, 0 if zero_point is None else zero_point, axis)
    return builder.emit("DequantizeLinear", names, node.name)


def real_constant(builder: NetworkBuilder, codes: str, scale: Any, zero_point: Any, axis: int) -> str:
    """Unlike DequantizeLinear, this takes a scale for each channel at any opset, and keeps all its digits."""
    data = builder.values[codes].array()
    along = [-1 if index == axis % max(data.ndim, 1) else 1 for index in range(data.ndim)]
    try:
        spread = [
            np.broadcast_to(p if p.ndim == data.ndim > 1 else p.reshape(along), data.shape)
            for p in (np.asarray(scale, np.float64), np.asarray(zero_point))
        ]
    except ValueError:
        raise ModelError(f"the scales of '{codes}' do not suit its shape {data.shape}; quantise it again") from None
    name = builder.fresh(f"{codes}:real")
    builder.values[name] = Value(data.shape, "float32", Constant(data, *spread))
    return name


def _quantise(builder: NetworkBuilder, node: Node, real: str, scale: int, like: str) -> bool:
    zero_point = node.input(scale + 1) or builder.constant(0, builder.values[like].dtype)
    builder.emit("QuantizeLinear", [real, node.input(scale), zero_point], node.name, node.outputs[0])
    return True


def _bias(builder: NetworkBuilder, node: Node, index: int, gain: float = 1.0) -> str:
    """An int32 bias, whose scale is the product of the two operands'."""
    left, right = (builder.values[node.inputs[at]].array().astype(np.float64) for at in (1, 4))
    return real_constant(builder, node.inputs[index], left * right * gain, 0, -1)


def _constant(builder: NetworkBuilder, node: Node, *indices: int) -> bool:
    return all(builder.values[name].constant for name in map(node.input, indices) if name)


def swapped(builder: NetworkBuilder, matrices: str, name: str) -> str:
    """With its last two axes exchanged."""
    axes = list(range(len(builder.values[matrices].shape)))
    return builder.emit("Transpose", [matrices], name, perm=axes[:-2] + axes[-2:][::-1])


def _general_product(builder: NetworkBuilder, node: Node, operands: list[str], output: str | None) -> str:
    left, right = operands[:2]
    left = swapped(builder, left, node.name) if node.attributes.get("transA") else left
    right = swapped(builder, right, node.name) if node.attributes.get("transB") else right
    dtype = builder.values[left].dtype
    alpha, beta = (node.attributes.get(factor, 1.0) for factor in ("alpha", "beta"))
    result = builder.emit("MatMul", [left, right], node.name)
    if alpha != 1:
        result = builder.emit("Mul", [result, builder.constant(alpha, dtype)], node.name)
    if beta and (bias := operands[2]):
        if beta != 1:
            bias = builder.emit("Mul", [bias, builder.constant(beta, dtype)], node.name)
        result = builder.emit("Add", [result, bias], node.name)
    return builder.emit("Identity", [result], node.name, output)


def _gemm(builder: NetworkBuilder, node: Node) -> bool:
    operands = [builder.values.get(node.input(index)) for index in (0, 1)]
    if not all(value and value.dtype in REAL_TYPES and value.shape for value in operands):
        return False
    _general_product(builder, node, [node.input(index) for index in range(3)], node.outputs[0])
    return True


def _quantised_gemm(builder: NetworkBuilder, node: Node) -> bool:
    if not _constant(builder, node, 1, 4, 6):
        raise Unsupported("its scales or its bias are not constants")
    operands = [_dequantise(builder, node, 0), _dequantise(builder, node, 3, 1 - node.attributes.get("transB", 0))]
    bias = node.input(6) and _bias(builder, node, 6, node.attributes.get("alpha", 1.0))
    result = _general_product(builder, node, [*operands, bias], None if node.input(7) else node.outputs[0])
    return not node.input(7) or _quantise(builder, node, result, 7, node.inputs[0])


def _quantised_conv(builder: NetworkBuilder, node: Node) -> bool:
    if not _constant(builder, node, 1, 3, 4, 5, 8):
        raise Unsupported("its weights or scales are not constants")
    operands = [_dequantise(builder, node, 0), _dequantise(builder, node, 3, 0)]
    operands += [_bias(builder, node, 8)] if node.input(8) else []
    return _quantise(builder, node, _in_planes(builder, node, "Conv", operands), 6, node.inputs[0])


def _quantised_binary(op: str, builder: NetworkBuilder, node: Node) -> bool:
    operands = [_dequantise(builder, node, 0, -2), _dequantise(builder, node, 3, -1)]
    return _quantise(builder, node, builder.emit(op, operands, node.name), 6, node.inputs[0])


def _quantised_product(builder: NetworkBuilder, node: Node) -> bool:
    """The arrays take one scale for the left operand, and one for each column of a constant matrix on the right."""
    sizes = [math.prod(builder.values[name].shape) for name in node.inputs]
    right = builder.values[node.input(3)]
    by_column = bool(right.constant) and len(right.shape) == 2
    if max(sizes[1:3] + sizes[6:] + ([] if by_column else sizes[4:6])) == 1:
        return _quantised_binary("MatMul", builder, node)

    def emit(op: str, *inputs: str, **attributes: Any) -> str:
        return builder.emit(op, inputs, node.name, **attributes)

    def real(index: int, by_row: bool) -> str:
        value = emit("Cast", node.input(index), to=onnx.TensorProto.FLOAT)
        one_axis = by_row and len(builder.values[value].shape) == 1 and sizes[index] > 1
        return emit("Reshape", value, builder.constant([-1, 1], np.int64)) if one_axis else value

    with builder.on_host("it has a scale for each row or each matrix"):
        operands = (emit("Sub", real(at, False), real(at + 2, at == 0)) for at in (0, 3))
        factor = emit("Div", emit("Mul", real(1, True), real(4, False)), real(6, True))
        codes = emit("Add", emit("Mul", emit("MatMul", *operands), factor), real(7, True))
        zero = builder.constant(0, builder.values[node.input(7)].dtype)
        builder.emit("QuantizeLinear", [codes, builder.constant(1, np.float32), zero], node.name, node.outputs[0])
    return True


def _quantised_average(builder: NetworkBuilder, node: Node) -> bool:
    """Unlike AveragePool, this counts what `ceil_mode` lets hang over the padding too."""
    given, shape = dict(node.attributes), builder.values[node.inputs[0]].shape
    if given.get("ceil_mode") and given.get("count_include_pad"):
        sizes = shape[1:-1] if given.get("channels_last") else shape[2:]
        sliding = sliding_of(given, sizes, given["kernel_shape"])
        after = np.maximum(sliding.past_end(sizes), 0).tolist()
        given |= {"ceil_mode": 0, "auto_pad": "NOTSET", "pads": [*sliding.before, *after]}
        node = Node(onnx.helper.make_node("QLinearAveragePool", node.inputs, node.outputs, node.name, **given))
    return _quantised_unary("AveragePool", builder, node)


def _quantised_unary(op: str, builder: NetworkBuilder, node: Node) -> bool:
    return _quantise(builder, node, _in_planes(builder, node, op, [_dequantise(builder, node, 0)]), 3, node.inputs[0])


def _quantised_softmax(builder: NetworkBuilder, node: Node) -> bool:
    if (node.attributes.get("opset", 13) < 13) != (builder.network.opset < 13):
        return False
    real = builder.emit("Softmax", [_dequantise(builder, node, 0)], node.name, axis=node.attributes.get("axis", -1))
    return _quantise(builder, node, real, 3, node.inputs[0])


def _quantised_concat(builder: NetworkBuilder, node: Node) -> bool:
    parts = [_dequantise(builder, node, first) for first in range(2, len(node.inputs), 3)]
    return _quantise(builder, node, builder.emit("Concat", parts, node.name, **node.attributes), 0, node.inputs[2])


def _in_planes(builder: NetworkBuilder, node: Node, op: str, operands: list[str]) -> str:
    """Applies a channels-first operator, whichever order the node's tensors are in."""
    attributes = dict(node.attributes)
    if not attributes.pop("channels_last", 0):
        return builder.emit(op, operands, node.name, **attributes)
    last = len(builder.values[operands[0]].shape) - 1
    planes = builder.emit("Transpose", operands[:1], node.name, perm=[0, last, *range(1, last)])
    result = builder.emit(op, [planes, *operands[1:]], node.name, **attributes)
    return builder.emit("Transpose", [result], node.name, perm=[0, *range(2, last + 1), 1])


def is_misread_resize(node: Node) -> bool:
    """Beside a policy for the aspect ratio, onnxruntime leaves a negative axis at its old size."""
    if node.op != "Resize" or node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        return False
    return min(node.attributes.get("axes", []), default=0) < 0


def with_axes_from_the_front(builder: NetworkBuilder, node: Node) -> Node:
    builder.check(node)
    rank = len(builder.values[node.inputs[0]].shape)
    given = dict(node.attributes)
    given["axes"] = [axis + rank * (axis < 0) for axis in given["axes"]]
    return Node(onnx.helper.make_node(node.op, node.inputs, node.outputs, node.name, **given))


def _standard(builder: NetworkBuilder, node: Node) -> bool:
    """onnxruntime's own copies of QuantizeLinear and DequantizeLinear differ only in taking more types."""
    codes = node.input(0 if node.proto.op_type == "DequantizeLinear" else 2)
    if node.proto.op_type == "DequantizeLinear" and _constant(builder, node, 0, 1, 2):
        real = _dequantise(builder, node, 0, node.attributes.get("axis", 1))
        builder.emit("Identity", [real], node.name, node.outputs[0])
        return True
    if not codes or builder.values[codes].dtype not in ("int8", "uint8") or builder.values[node.input(1)].shape:
        return False
    builder.emit(node.proto.op_type, node.inputs, node.name, node.outputs[0])
    return True


def _integer_product(op: str, axis: int, builder: NetworkBuilder, node: Node) -> bool:
    if builder.values[node.inputs[0]].dtype not in REAL_TYPES:
        return False
    zero_point = builder.array(node.inputs[3]) if node.input(3) else 0
    weights = real_constant(builder, node.inputs[1], 1, zero_point, axis)
    builder.emit(op, [node.inputs[0], weights], node.name, node.outputs[0], **node.attributes)
    return True


def _real_product(places: tuple[int, int, int], builder: NetworkBuilder, node: Node, gain: float = 1.0) -> bool:
    """`places` are those of the weights' scale, their zero point and the bias among the inputs."""
    if builder.values[node.inputs[0]].dtype not in REAL_TYPES or not _constant(builder, node, 1, *places):
        return False
    scale, zero_point, bias = map(node.input, places)
    offset = builder.array(zero_point) if zero_point else 0
    weights = real_constant(builder, node.inputs[1], builder.values[scale].array() * gain, offset, -1)
    _general_product(builder, node, [node.inputs[0], weights, bias], node.outputs[0])
    return True


def _scaled_product(builder: NetworkBuilder, node: Node) -> bool:
    """Once its dynamic scale is gone, the left operand's is a constant."""
    gain = builder.array(node.input(2))
    return gain is not None and gain.size == 1 and _real_product((3, 5, 6), builder, node, gain.item())


CONVOLUTION = handles("group", channels_last=FLAG) | WINDOW
GEMM = handles("alpha", "beta", transA=FLAG, transB=FLAG)
REWRITES = {
    "MatMulInteger": Rewrite(partial(_integer_product, "MatMul", -1)),
    "ConvInteger": Rewrite(partial(_integer_product, "Conv", 0), CONVOLUTION),
    "com.microsoft.DynamicQuantizeMatMul": Rewrite(partial(_real_product, (2, 3, 4))),
    "com.microsoft.MatMulIntegerToFloat": Rewrite(_scaled_product),
    "Gemm": Rewrite(_gemm, GEMM),
    "QLinearConv": Rewrite(_quantised_conv, CONVOLUTION),
    "QLinearMatMul": Rewrite(_quantised_product),
    "com.microsoft.QGemm": Rewrite(_quantised_gemm, GEMM),
    "com.microsoft.QLinearConv": Rewrite(_quantised_conv, CONVOLUTION),
    "com.microsoft.QLinearAdd": Rewrite(partial(_quantised_binary, "Add")),
    "com.microsoft.QLinearMul": Rewrite(partial(_quantised_binary, "Mul")),
    "com.microsoft.QLinearConcat": Rewrite(_quantised_concat, handles("axis")),
    "com.microsoft.QLinearSoftmax": Rewrite(_quantised_softmax, handles("axis", "opset")),
    "com.microsoft.QuantizeLinear": Rewrite(_standard, handles("axis")),
    "com.microsoft.DequantizeLinear": Rewrite(_standard, handles("axis")),
    "com.microsoft.QLinearAveragePool": Rewrite(
        _quantised_average, handles(ceil_mode=FLAG, count_include_pad=FLAG, channels_last=FLAG) | WINDOW
    ),
    "com.microsoft.QLinearGlobalAveragePool": Rewrite(
        partial(_quantised_unary, "GlobalAveragePool"), handles(channels_last=FLAG)
    ),
    "com.microsoft.QLinearLeakyRelu": Rewrite(partial(_quantised_unary, "LeakyRelu"), handles("alpha")),
    "com.microsoft.QLinearSigmoid": Rewrite(partial(_quantised_unary, "Sigmoid")),
}
