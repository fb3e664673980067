"""Reads a TFLite file as ONNX nodes. A quantised operator becomes a real one between dequantise and quantise."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import Network, Shape
from gridbeat.npu.frontend.tflite.call import Call, Stored, names_of
from gridbeat.npu.frontend.tflite.operators import OPERATORS
from gridbeat.npu.graph import Array, Signature

OPSET = 20
TYPES = {code: name.lower() for code, name in names_of(tflite.TensorType).items()}
READABLE_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
OPTIONS = names_of(tflite.BuiltinOptions)
OPERATOR_NAMES = names_of(tflite.BuiltinOperator)


@dataclass(frozen=True)
class _Operator:
    kind: str
    inputs: list[int]
    outputs: list[int]
    options: Any


class TfliteFile:
    def __init__(self, content: bytes) -> None:
        if content[4:8] != b"TFL3":
            raise ModelError("this is not a TFLite model; convert or download it again")
        self._content = content
        self._model = tflite.Model.GetRootAs(content)
        graph = self._model.Subgraphs(0)
        limits.check_nodes(graph.OperatorsLength())
        if graph.TensorsLength() > len(content) // 4:
            raise ValueError("it lists more tensors than it has room for")
        self._tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
        self._operators = [self._operator(graph.Operators(index)) for index in range(graph.OperatorsLength())]
        self._ends = _vector(graph.InputsAsNumpy()).tolist(), _vector(graph.OutputsAsNumpy()).tolist()
        self._names = _unique_names(self._tensors, [*self._ends[0], *self._ends[1]])
        self.inputs, self.outputs = ([self._declared(index) for index in end] for end in self._ends)
        for operator in self._operators:
            if operator.kind not in OPERATORS:
                raise ModelError(
                    f"node '{self._names[operator.outputs[0]]}' is a {operator.kind}, a TFLite operator that gridbeat "
                    "does not support; cut the model before it, or export to ONNX to run it on the host"
                )

    def build(self, shapes: dict[str, Shape]) -> Network:
        builder = NetworkBuilder(Network({"": OPSET}, tflite=True), set(self._names))
        for signature in self.inputs:
            builder.input(signature.name, shapes[signature.name], signature.dtype)
        for operator in self._operators:
            inputs = [self._stored(builder, index) if index >= 0 else None for index in operator.inputs]
            outputs = [self._stored(builder, index) for index in operator.outputs]
            OPERATORS[operator.kind](Call(builder, operator.kind, inputs, outputs, operator.options))
        return builder.finish([output.name for output in self.outputs])

    def _operator(self, operator: Any) -> _Operator:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = (code.CustomCode() or b"").decode(errors="replace") or OPERATOR_NAMES.get(number, f"operator {number}")
        options = None
        if operator.BuiltinOptionsType() in OPTIONS and (table := operator.BuiltinOptions()):
            options = getattr(tflite, OPTIONS[operator.BuiltinOptionsType()])()
            options.Init(table.Bytes, table.Pos)
        inputs, outputs = (_vector(end).tolist() for end in (operator.InputsAsNumpy(), operator.OutputsAsNumpy()))
        return _Operator(kind, inputs, outputs, options)

    def _declared(self, index: int) -> Signature:
        tensor = self._tensors[index]
        shape = tensor.ShapeSignatureAsNumpy() if tensor.ShapeSignatureLength() else tensor.ShapeAsNumpy()
        sizes = tuple(size if size > 0 else -1 for size in _vector(shape).tolist())
        return Signature(self._names[index], sizes, TYPES[tensor.Type()])

    def _stored(self, builder: NetworkBuilder, index: int) -> Stored:
        tensor, name = self._tensors[index], self._names[index]
        dtype = TYPES[tensor.Type()]
        if dtype not in READABLE_TYPES or tensor.Sparsity():
            raise ModelError(
                f"tensor '{name}' is {'sparse' if tensor.Sparsity() else dtype}; "
                "convert the model to dense float32, int8 or uint8"
            )
        if name not in builder.values and (data := self._data(tensor.Buffer())).size:
            shape = tuple(_vector(tensor.ShapeAsNumpy()).tolist())
            limits.check_shape(name, shape, limits.CONSTANT_VALUES)
            if data.size != math.prod(shape) * np.dtype(dtype).itemsize:
                raise ModelError(f"tensor '{name}' has no data for its shape {shape}; convert the model again")
            builder.constant(data.view(dtype).reshape(shape), name=name)
        how = tensor.Quantization()
        if how is None or not how.ScaleLength() or dtype.startswith("float"):
            return Stored(name, dtype)
        zero_point = how.ZeroPointAsNumpy() if how.ZeroPointLength() else np.zeros(1, np.int64)
        return Stored(name, dtype, how.ScaleAsNumpy(), zero_point, how.QuantizedDimension())

    def _data(self, index: int) -> Array:
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer.DataAsNumpy())


def _vector(field: Any) -> Array:
    """The schema gives 0 for a vector that is absent."""
    return field if isinstance(field, np.ndarray) else np.empty(0, np.uint8)


def _unique_names(tensors: list[Any], ends: list[int]) -> list[str]:
    """A converter joins the names of all that it fused with semicolons. Only inputs and outputs keep them all."""
    names: dict[int, str] = {}
    taken: set[str] = set()
    for index in dict.fromkeys([*ends, *range(len(tensors))]):
        name = (tensors[index].Name() or b"").decode(errors="replace")
        name = name if index in ends else name.partition(";")[0]
        names[index] = name if name and name not in taken else f"{name or 'tensor'}#{index}"
        taken.add(names[index])
    return [names[index] for index in range(len(tensors))]
