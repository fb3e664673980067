"""Adds nodes to a network one at a time, inferring shapes and folding constants as it goes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.folding import FOLDS
from gridbeat.npu.frontend.network import Constant, Network, Node, Shape, Value
from gridbeat.npu.frontend.runtime import IR_VERSION, Session, type_of
from gridbeat.npu.frontend.windows import sliding_of
from gridbeat.npu.graph import Array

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
        self.readers: dict[str, list[Node]] = defaultdict(list)
        """The file's nodes that read each value, for rewrites that look ahead."""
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
        node = self._with_explicit_pads(node)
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

    def _with_explicit_pads(self, node: Node) -> Node:
        """onnxruntime refuses or ignores a dilation beside automatic padding."""
        windowed = node.op in ("Conv", "MaxPool", "AveragePool") and all(self.values[n].static for n in node.reads)
        given = dict(node.attributes) if windowed else {}
        if not given.get("auto_pad", "").startswith("SAME") or max(given.get("dilations", [1])) == 1:
            return node
        kernel = given.get("kernel_shape") or self.values[node.inputs[1]].shape[2:]
        sliding = sliding_of(given, self.values[node.inputs[0]].shape[2:], kernel)
        given |= {"auto_pad": "NOTSET", "pads": [*sliding.before, *sliding.after]}
        return Node(onnx.helper.make_node(node.op, node.inputs, node.proto.output, node.name, **given))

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
        if shape := self._runtime_shape(node):
            return {name: replace(value, shape=shape) for name, value in results.items()}
        return results

    def _runtime_shape(self, node: Node) -> Shape | None:
        """The output's shape, for the operators on which inference and runtimes disagree."""
        if node.op not in ("MaxPool", "AveragePool", "Resize", "Upsample") or not self.values[node.inputs[0]].static:
            return None
        shape = self.values[node.inputs[0]].shape
        if "Pool" in node.op:
            # With ceil_mode, inference before opset 22 counts a last window that starts in the padding.
            return *shape[:2], *sliding_of(node.attributes, shape[2:], node.attributes["kernel_shape"]).output
        scales = self.array(node.input(1 if self.network.opset < 11 else 2))
        if scales is None or scales.size != len(shape) or "axes" in node.attributes:
            return None
        return tuple(int(size) for size in np.array(shape, np.float32) * scales)  # in float32, 10 * 0.7 is 7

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
