"""Adds nodes to a network one at a time, inferring shapes and folding constants as it goes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.folding import FOLDED_VALUES, FOLDS
from gridbeat.npu.frontend.names import Names
from gridbeat.npu.frontend.network import Constant, Network, Node, Shape, Value
from gridbeat.npu.frontend.runtime import IR_VERSION, Session, type_of
from gridbeat.npu.frontend.signatures import describe
from gridbeat.npu.frontend.windows import sliding_of, transposed_sliding_of
from gridbeat.npu.graph import Array

SHAPE_DATA_VALUES = 64
"""Constants up to this size may be shapes, axes or scales, so shape inference sees their values."""
POOLS = ("MaxPool", "AveragePool")
WINDOWED = ("Conv", "ConvInteger", "QLinearConv", "LpPool", *POOLS)
NEGATIVE_AXES = ("Concat", "Split")
"""Before opset 11 inference gives up on a negative axis in these, which runtimes take."""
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
        self.pinned: dict[str, str] = {}
        """The values whose nodes, when they are added, are the host's, and why."""
        self.sequences: dict[str, list[str]] = {}
        """The members of each sequence for which they are known."""
        self.fresh = Names(taken).claim
        """A value name that the model does not use."""
        self._opsets = [onnx.helper.make_opsetid(*entry) for entry in network.opsets.items()]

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

    @contextmanager
    def on_host(self, reason: str) -> Iterator[None]:
        """The nodes that the block adds are the host's."""
        start = len(self.network.nodes)
        yield
        self.network.hosted |= dict.fromkeys(self.network.nodes[start:], reason)

    def check(self, node: Node) -> None:
        for name in node.reads:
            if name not in self.values:
                raise ModelError(f"{node} reads '{name}', which nothing writes; export the model again")

    def add(self, node: Node) -> None:
        self.check(node)
        if not node.outputs:
            return
        node = self._with_explicit_pads(self._without_empty_parts(node))
        if self._add_trimmed(node):
            return
        results = self._infer(node)
        self._check_window(node)
        self._check_crops(node, results)
        constant = all(self.values[name].constant for name in node.reads) and not node.op.startswith(RANDOM)
        for name, value in results.items():
            limits.check_shape(name, value.shape, limits.CONSTANT_VALUES if constant else limits.ACTIVATION_VALUES)
        if node.op in ("Shape", "Size"):
            constant = self.values[node.inputs[0]].static
        folded = self._fold(node, results) if constant else None
        if folded is None:
            self.network.nodes.append(node)
            if reason := self.pinned.get(node.outputs[0]):
                self.network.hosted[node] = reason
        self.values.update(folded or results)

    def finish(self, outputs: list[str]) -> Network:
        for name in outputs:
            if name not in self.values:
                raise ModelError(f"nothing writes the output '{name}'; export the model again")
        self.network.outputs = outputs
        self.network.nodes = self.network.needed_for(outputs)
        return self.network

    def _add_trimmed(self, node: Node) -> bool:
        """With `ceil_mode`, inference before opset 22 counts a last window that starts in the padding.

        onnxruntime does not compute it, but holds later nodes to that inference. A slice sets them right.
        """
        if node.op not in POOLS or not node.attributes.get("ceil_mode") or len(node.outputs) > 1:
            return False
        value, inferred = (self._infer(node, as_run)[node.outputs[0]] for as_run in (True, False))
        if value.shape == inferred.shape or 0 in value.shape:
            return False
        whole = self.fresh(f"{node.outputs[0]}:whole")
        self.network.nodes.append(
            Node(onnx.helper.make_node(node.op, node.inputs, [whole], node.name, **node.attributes))
        )
        self.values[whole] = value
        bounds = (self.constant(ends, np.int64) for ends in ([0] * len(value.shape), value.shape))
        self.emit("Slice", [whole, *bounds], node.name, node.outputs[0])
        return True

    def _without_empty_parts(self, node: Node) -> Node:
        """A concatenation needs nothing of an empty part, whose writer could only run on the host."""
        parts = [name for name in node.reads if 0 not in self.values[name].shape] if node.op == "Concat" else []
        if not 0 < len(parts) < len(node.reads):
            return node
        self._infer(node)
        return Node(onnx.helper.make_node(node.op, parts, node.outputs, node.name, **node.attributes))

    def _with_explicit_pads(self, node: Node) -> Node:
        """onnxruntime refuses or misplaces automatic padding beside a dilation, or a stride longer than its pool."""
        if node.op == "ConvTranspose":
            return self._with_explicit_crops(node)
        given = dict(node.attributes) if node.op in ("Conv", *POOLS) else {}
        automatic = str(given.get("auto_pad")).startswith("SAME")
        if not automatic or not all(self.values[name].static for name in node.reads):
            return node
        if node.op not in POOLS and np.max(given.get("dilations") or 1) == 1:
            return node
        self._infer(node)
        kernel = given.get("kernel_shape") or self.values[node.inputs[1]].shape[2:]
        sliding = sliding_of(given, self.values[node.inputs[0]].shape[2:], kernel)
        given |= {"auto_pad": "NOTSET", "pads": [*sliding.before, *sliding.after]}
        given.pop("ceil_mode", None)  # SAME alone settles the size
        return Node(onnx.helper.make_node(node.op, node.inputs, node.proto.output, node.name, **given))

    def _with_explicit_crops(self, node: Node) -> Node:
        """Shape inference adds `output_padding` to a SAME size, where the specification and runtimes do not."""
        given, operands = dict(node.attributes), [self.values[name] for name in node.reads[:2]]
        if not given.get("auto_pad", "").startswith("SAME") or "output_shape" in given:
            return node
        if not all(value.static for value in operands):
            return node
        self._infer(node)
        sizes, kernel = (value.shape[2:] for value in operands)
        wanted = tuple(np.multiply(sizes, given.get("strides", 1)).tolist())
        sliding = transposed_sliding_of(given, sizes, kernel, wanted)
        given |= {"auto_pad": "NOTSET", "pads": [*sliding.before, *sliding.after]}
        return Node(onnx.helper.make_node(node.op, node.inputs, node.proto.output, node.name, **given))

    def _check_window(self, node: Node) -> None:
        """Inference gives a window that is larger than its input no outputs, or by rounding towards zero, one."""
        if node.op not in WINDOWED or not all(self.values[name].static for name in node.reads):
            return
        shape, weights = self.values[node.inputs[0]].shape, node.input(3 if node.op == "QLinearConv" else 1)
        sliding = sliding_of(
            node.attributes, shape[2:], node.attributes.get("kernel_shape") or self.values[weights].shape[2:]
        )
        if 0 in sliding.output:
            raise ModelError(
                f"{node} has a window of {describe(sliding.extent)} that does not fit its input of shape {shape}; "
                "enlarge that"
            )

    def _check_crops(self, node: Node, results: dict[str, Value]) -> None:
        if node.op != "ConvTranspose" or not all(self.values[name].static for name in node.reads):
            return
        if min(results[node.outputs[0]].shape, default=1) < 1:
            shape = self.values[node.inputs[0]].shape
            raise ModelError(f"{node} crops its whole result away on an input of shape {shape}; enlarge that")

    def _infer(self, node: Node, as_run: bool = True) -> dict[str, Value]:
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
        missed = node.op in NEGATIVE_AXES and self.network.opset < 11 and node.attributes.get("axis", 0) < 0
        if missed or not schema.has_type_and_shape_inference_function:
            return self._probe(node)
        if as_run and (shape := self._runtime_shape(node)):
            return {name: replace(value, shape=shape) for name, value in results.items()}
        return results

    def _runtime_shape(self, node: Node) -> Shape | None:
        """The output's shape, for the operators on which inference and runtimes disagree."""
        if node.op not in (*POOLS, "Resize", "Upsample") or not self.values[node.inputs[0]].static:
            return None
        shape = self.values[node.inputs[0]].shape
        if "Pool" in node.op:
            return *shape[:2], *sliding_of(node.attributes, shape[2:], node.attributes["kernel_shape"]).output
        scales = self.array(node.input(1 if self.network.opset < 11 else 2))
        axes = node.attributes.get("axes", range(len(shape)))
        if scales is None or scales.size != len(axes):
            return None
        if not np.isfinite(scales).all() or scales.min() <= 0:
            raise ModelError(f"{node} has the scales {scales.tolist()}; export it with positive ones")
        sizes = np.array(shape, np.float64)
        sizes[list(axes)] = np.minimum(
            sizes[list(axes)].astype(np.float32) * scales, 2**62
        )  # in float32, 10 * 0.7 is 7
        return tuple(map(int, sizes))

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
