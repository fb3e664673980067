"""Adds nodes to a network one at a time, inferring shapes and folding constants as it goes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.graph import Array
from gridbeat.npu.importers import limits
from gridbeat.npu.importers.formats.folding import FOLDS
from gridbeat.npu.importers.network import Constant, Network, Node, Shape, Value
from gridbeat.npu.importers.runtime import IR_VERSION, Session, type_of
from gridbeat.npu.importers.windows import geometry_of

SHAPE_DATA_VALUES = 64
"""Constants up to this size may be shapes, axes or scales, so shape inference sees their values."""
FOLDED_VALUES = 2**26
"""A constant past this is left for the host to compute, so that reading a small file cannot fill the memory."""
RANDOM = ("Random", "Bernoulli", "Multinomial")


def value_of(declared: onnx.TypeProto) -> Value:
    tensor = declared.tensor_type
    if not tensor.elem_type:
        return Value((), "object", ranked=False)
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    return Value(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, ranked=tensor.HasField("shape"))


class NetworkBuilder:
    def __init__(self, network: Network, taken: set[str]) -> None:
        self.network = network
        self.values = network.values
        self._taken = taken
        self._opsets = [onnx.helper.make_opsetid(*entry) for entry in network.opsets.items()]

    def fresh(self, name: str) -> str:
        """A value name that the model does not use."""
        candidate, number = name, 1
        while candidate in self._taken:
            number += 1
            candidate = f"{name}_{number}"
        self._taken.add(candidate)
        return candidate

    def input(self, name: str, shape: Shape, dtype: str) -> None:
        limits.check_shape(name, shape, limits.ACTIVATION_VALUES)
        self.values[name] = Value(shape, dtype)
        self.network.inputs.append(name)

    def constant(self, data: Any, dtype: Any = None, name: str | None = None) -> str:
        array = np.asarray(data, dtype)
        name = name or self.fresh(f"constant_{len(self.values)}")
        self.values[name] = Value(array.shape, array.dtype.name, Constant(array))
        return name

    def array(self, name: str) -> Array | None:
        """The value, if it is a constant."""
        value = self.values.get(name)
        return value.array() if value and value.constant else None

    def emit(self, op: str, inputs: Sequence[str], name: str, output: str | None = None, **attributes: Any) -> str:
        """Adds a new node with one output, and returns that output."""
        output = output or self.fresh(f"{name}:{op}")
        self.add(Node(onnx.helper.make_node(op, inputs, [output], name, **attributes)))
        return output

    def add(self, node: Node) -> None:
        for name in node.reads:
            if name not in self.values:
                raise ModelError(f"{node} reads '{name}', which nothing writes; export the model again")
        results = self._infer(node)
        constant = all(self.values[name].constant for name in node.reads) and not node.op.startswith(RANDOM)
        for name, value in results.items():
            limits.check_shape(name, value.shape, limits.CONSTANT_VALUES if constant else limits.ACTIVATION_VALUES)
        if node.op in ("Shape", "Size"):
            constant = self.values[node.inputs[0]].static
        folded = self._fold(node, results) if constant else None
        if folded is None:
            self.network.nodes.append(node)
        self.values.update(folded or results)

    def finish(self, outputs: list[str]) -> Network:
        for name in outputs:
            if name not in self.values:
                raise ModelError(f"nothing writes the output '{name}'; export the model again")
        self.network.outputs = outputs
        self.network.nodes = self.network.needed_for(outputs)
        return self.network

    def _infer(self, node: Node) -> dict[str, Value]:
        domain = "" if node.proto.domain == "ai.onnx" else node.proto.domain
        version = self.network.opsets.get(domain, 1)
        if not onnx.defs.has(node.proto.op_type, version, domain):
            return self._probe(node)
        schema = onnx.defs.get_schema(node.proto.op_type, version, domain)
        read = {name: self.values[name] for name in node.reads}
        if any(value.dtype == "object" for value in read.values()):
            return dict.fromkeys(node.outputs, Value((), "object", ranked=False))
        data = {
            name: onnx.numpy_helper.from_array(value.array(), name)
            for name, value in read.items()
            if value.constant and math.prod(value.shape) <= SHAPE_DATA_VALUES
        }
        types = {name: type_of(value) for name, value in read.items()}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, node.proto, types, data, opset_imports=self._opsets, ir_version=IR_VERSION
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
            shapes = ", ".join(str(value.shape) for value in read.values())
            reason = " ".join(str(error).split("==>")[0].split())
            raise ModelError(
                f"{node} is not valid on inputs of shape {shapes}: {reason}. Check the input's size, or export again"
            ) from None
        results = {name: value_of(inferred.get(name, onnx.TypeProto())) for name in node.outputs}
        if not schema.has_type_and_shape_inference_function:
            return self._probe(node)
        if node.op in ("MaxPool", "AveragePool") and read[node.inputs[0]].static:
            # With ceil_mode, inference before opset 22 counts a window that runtimes leave out.
            shape = read[node.inputs[0]].shape
            sizes = geometry_of(node.attributes, shape[2:], node.attributes["kernel_shape"]).output
            return {name: replace(value, shape=(*shape[:2], *sizes)) for name, value in results.items()}
        return results

    def _probe(self, node: Node) -> dict[str, Value]:
        """Finds the outputs of an operator that has no shape inference by running it on zeros."""
        session = Session(self.network, [node], node.outputs, str(node))
        given = {name: self.values[name] for name in session.inputs}
        if not all(value.static for value in given.values()):
            return dict.fromkeys(node.outputs, Value((), "object", ranked=False))
        results = session.run({name: np.zeros(value.shape, value.dtype) for name, value in given.items()})
        return {name: Value(result.shape, result.dtype.name) for name, result in results.items()}

    def _fold(self, node: Node, results: dict[str, Value]) -> dict[str, Value] | None:
        first = results[node.outputs[0]]
        if node.op in FOLDS and len(results) == 1 and first.static:
            constant = FOLDS[node.op](node, [self.values.get(name) for name in node.inputs], first)
            if constant is not None:
                return {node.outputs[0]: replace(first, constant=constant)}
        if any(value.dtype == "object" or math.prod(value.shape) > FOLDED_VALUES for value in results.values()):
            return None
        arrays = Session(self.network, [node], node.outputs, str(node)).run({})
        return {name: Value(array.shape, array.dtype.name, Constant(array)) for name, array in arrays.items()}
