"""QONNX's quantisers, which Brevitas and FINN write: real values rounded to a few bits, and made real again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.attributes import FLAG, handles
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import Constant, Node, Value
from gridbeat.npu.frontend.onnx.rewrites import Rewrite

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
MOST_BITS = 8
OLDEST_OPSET = 11
"""The first with all that a quantiser is spelt out as."""

Apply = Callable[..., Any]
"""Applies an ONNX operator, by name: to arrays for weights, and as a new node for activations."""
ON_ARRAYS: dict[str, Apply] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Round": np.rint,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Abs": np.abs,
    "Sign": np.sign,
}


def _by_magnitude(op: str, shift: float) -> Apply:
    return lambda apply, x: apply("Mul", apply("Sign", x), apply(op, apply("Add", apply("Abs", x), np.float32(shift))))


ROUNDINGS: dict[str, Apply] = {
    "ROUND": lambda apply, x: apply("Round", x),
    "HALF_EVEN": lambda apply, x: apply("Round", x),
    "FLOOR": lambda apply, x: apply("Floor", x),
    "CEIL": lambda apply, x: apply("Ceil", x),
    "UP": _by_magnitude("Ceil", 0),
    "DOWN": _by_magnitude("Floor", 0),
    "HALF_UP": _by_magnitude("Floor", 0.5),
    "HALF_DOWN": _by_magnitude("Ceil", -0.5),
}


class _Quantiser:
    def __init__(self, builder: NetworkBuilder, node: Node) -> None:
        bipolar = node.proto.op_type == "BipolarQuant"
        given: list[Any] = [builder.array(node.input(index)) for index in range(1, 2 if bipolar else 4)]
        if any(array is None for array in given):
            raise ModelError(f"{node} computes its scale, zero point or width; fold those into constants")
        self.scale, self.zero_point, bits = (np.asarray(array, np.float32) for array in [*given, 0, 1][:3])
        self.mode = str(node.attributes.get("rounding_mode", "ROUND")).upper()
        if self.mode not in ROUNDINGS or bits.size != 1 or not 1 <= bits.item() <= 64 or not (self.scale > 0).all():
            raise ModelError(f"{node} needs positive scales, one width and a rounding_mode of {', '.join(ROUNDINGS)}")
        self.bits, self.signed = int(bits.item()), node.attributes.get("signed", 1)
        narrow, half = node.attributes.get("narrow", 1), 2 ** (self.bits - 1)
        self.bipolar = self.signed and self.bits == 1
        self.low: int = narrow - half if self.signed else 0
        self.high: int = half - 1 if self.signed else 2 * half - 1 - narrow
        self.dtype = "int8" if self.signed else "uint8"
        limits = np.iinfo(self.dtype)
        self.has_codes = self.bits <= MOST_BITS and np.isin(self.zero_point, range(limits.min, limits.max + 1)).all()

    def codes(self, apply: Apply, x: Any) -> Any:
        shifted = apply("Add", apply("Div", x, self.scale), self.zero_point)
        if self.bipolar:  # zero counts as positive
            return apply("Sign", apply("Add", apply("Sign", shifted), np.float32(0.5)))
        return ROUNDINGS[self.mode](
            apply, apply("Min", apply("Max", shifted, np.float32(self.low)), np.float32(self.high))
        )

    def real(self, apply: Apply, codes: Any) -> Any:
        return apply("Mul", apply("Sub", codes, self.zero_point), self.scale)


def _quant(builder: NetworkBuilder, node: Node) -> bool:
    quantiser, (x, *_), output = _Quantiser(builder, node), node.inputs, node.outputs[0]
    if (weights := builder.array(x)) is not None:
        builder.values[output] = _weights(quantiser, weights, node)
        return True

    def emit(op: str, *operands: Any) -> str:
        return builder.emit(op, [o if isinstance(o, str) else builder.constant(o) for o in operands], node.name)

    one_scale = quantiser.has_codes and quantiser.scale.size == quantiser.zero_point.size == 1
    if one_scale and not quantiser.bipolar and quantiser.mode in ("ROUND", "HALF_EVEN"):
        low, high = (quantiser.real(_on_arrays, np.float32(end)).reshape(()) for end in (quantiser.low, quantiser.high))
        x = emit("Min", emit("Max", x, low), high)
    else:
        with builder.on_host(f"the chip rounds activations to the nearest of 2 to {MOST_BITS} bits, with one scale"):
            x = quantiser.real(emit, quantiser.codes(emit, x))
    if one_scale:
        parameters = quantiser.scale.reshape(()), quantiser.zero_point.reshape(()).astype(quantiser.dtype)
        x = emit("DequantizeLinear", emit("QuantizeLinear", x, *parameters), *parameters)
    builder.emit("Identity", [x], node.name, output)
    return True


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Brevitas wrote opset 9 for years."""
    import onnx.version_converter

    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"QONNX needs opset {OLDEST_OPSET}, and this cannot be raised ({error}); export it so"
        ) from None


def _on_arrays(op: str, *operands: Any) -> Any:
    return ON_ARRAYS[op](*operands)


def _weights(quantiser: _Quantiser, weights: Any, node: Node) -> Value:
    try:
        codes = np.asarray(quantiser.codes(_on_arrays, weights))
    except ValueError:
        raise ModelError(f"{node} has scales that do not suit weights of shape {weights.shape}") from None
    if not quantiser.has_codes:
        return Value(codes.shape, "float32", Constant(np.asarray(quantiser.real(_on_arrays, codes))))
    parameters = quantiser.scale.astype(np.float64), quantiser.zero_point.astype(quantiser.dtype)
    spread = (np.broadcast_to(parameter, codes.shape) for parameter in parameters)
    return Value(codes.shape, "float32", Constant(codes.astype(quantiser.dtype), *spread))


REWRITES = {
    f"{domain}.{op}": Rewrite(_quant, handles("rounding_mode", signed=FLAG, narrow=FLAG))
    for domain in DOMAINS
    for op in ("Quant", "IntQuant", "BipolarQuant")
}
