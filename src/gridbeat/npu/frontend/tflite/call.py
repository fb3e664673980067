"""One TFLite operator being translated: its operands as real values, and its result stored again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import tflite

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import BYTE_TYPES, Shape
from gridbeat.npu.frontend.onnx.rewrites import real_constant
from gridbeat.npu.graph import Array


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


ACTIVATIONS = names_of(tflite.ActivationFunctionType)
CLAMPS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


@dataclass(frozen=True)
class Stored:
    """A tensor of the file."""

    name: str
    dtype: str
    scale: Array | None = None
    zero_point: Array | None = None
    axis: int = 0


@dataclass(frozen=True)
class Call:
    builder: NetworkBuilder
    kind: str
    inputs: Sequence[Stored | None]
    outputs: Sequence[Stored]
    options: Any

    @property
    def name(self) -> str:
        """TFLite's operators have no names, so each goes by its result's."""
        return self.outputs[0].name

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(f"node '{self.name}' ({self.kind}) {reason}, which gridbeat does not support; export to ONNX")

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def stored(self, index: int) -> Stored:
        stored = self.inputs[index]
        if stored is None or stored.name not in self.builder.values:
            self.refuse(f"lacks its input {index}")
        return stored

    def shape(self, index: int = 0) -> Shape:
        return self.builder.values[self.stored(index).name].shape

    def numbers(self, index: int) -> Array:
        array = self.builder.array(self.stored(index).name)
        if array is None:
            self.refuse(f"computes its input {index} while it runs")
        return array

    def integers(self, values: Any) -> str:
        return self.builder.constant(values, np.int64)

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.builder.emit(op, inputs, self.name, **attributes)

    def real(self, index: int = 0) -> str:
        stored = self.stored(index)
        if stored.scale is None or (stored.dtype not in BYTE_TYPES and not self._constant(stored)):
            return stored.name
        if self._constant(stored):
            return real_constant(self.builder, stored.name, stored.scale, stored.zero_point, stored.axis)
        return self.emit("DequantizeLinear", stored.name, *self._parameters(stored))

    def bias(self, index: int, operand: int = 0) -> str:
        """Kernels add an int32 bias to their sums as it is, whatever the file says of its scale."""
        bias, scales = self.stored(index), (self.stored(operand).scale, self.stored(1).scale)
        if bias.dtype != "int32" or scales[0] is None or scales[1] is None:
            return self.real(index)
        return real_constant(self.builder, bias.name, scales[0].astype(np.float64) * scales[1], 0, 0)

    def clamped(self, value: str, low: float, high: float) -> str:
        return self.emit("Clip", value, *(self.builder.constant(bound, np.float32) for bound in (low, high)))

    def activated(self, value: str) -> str:
        """After the activation function that is fused into the operator."""
        function = ACTIVATIONS[self.options.FusedActivationFunction()] if self.options else "NONE"
        if function not in ("NONE", *CLAMPS):
            self.refuse(f"has a fused {function}")
        return self.clamped(value, *CLAMPS[function]) if function in CLAMPS else value

    def store(self, value: str, index: int = 0) -> None:
        """Writes a real result."""
        output = self.outputs[index]
        if output.scale is None or output.dtype not in BYTE_TYPES:
            self.keep(value, index)
        else:
            self.builder.emit("QuantizeLinear", [value, *self._parameters(output)], self.name, output.name)

    def keep(self, value: str, index: int = 0) -> None:
        """Writes a result that is already in the output's type."""
        self.builder.emit("Identity", [value], self.name, self.outputs[index].name)

    def _constant(self, stored: Stored) -> bool:
        return self.builder.values[stored.name].constant is not None

    def _parameters(self, stored: Stored) -> list[str]:
        assert stored.scale is not None and stored.zero_point is not None
        if stored.scale.size > 1:
            self.refuse(f"has a scale for each channel of the activation '{stored.name}'")
        return [self.builder.constant(stored.scale[0]), self.builder.constant(int(stored.zero_point[0]), stored.dtype)]
