"""Reads an ONNX file, with its external data."""

import graphlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.builder import NetworkBuilder, value_of
from gridbeat.npu.frontend.network import Network, Node, Shape
from gridbeat.npu.frontend.onnx.rewrites import REWRITES
from gridbeat.npu.graph import Array, Signature

OLDEST_OPSET = 7


class OnnxFile:
    def __init__(self, path: Path, content: bytes) -> None:
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError:
            raise ModelError("this is not an ONNX model, or it is cut short; export or download it again") from None
        self._opsets = {entry.domain.removesuffix("ai.onnx"): entry.version for entry in model.opset_import}
        if not model.graph.output or not self._opsets:
            raise ModelError("this is not an ONNX model, or it is cut short; export or download it again")
        if self._opsets.setdefault("", OLDEST_OPSET) < OLDEST_OPSET:
            raise ModelError(
                f"the opset is {self._opsets['']}, and the oldest that gridbeat reads is {OLDEST_OPSET}; "
                "raise it with onnx.version_converter"
            )
        limits.check_nodes(len(model.graph.node))
        self._graph = (onnx.inliner.inline_local_functions(model) if model.functions else model).graph
        self._folder = path.parent
        self._missing: str | None = None
        weights = {tensor.name for tensor in self._graph.initializer}
        self.inputs = [_declared(entry, "input") for entry in self._graph.input if entry.name not in weights]
        self.outputs = [_declared(entry, "output") for entry in self._graph.output]

    def build(self, shapes: dict[str, Shape]) -> Network:
        builder = NetworkBuilder(Network(self._opsets), set(_names(self._graph)))
        for signature in self.inputs:
            builder.input(signature.name, shapes[signature.name], signature.dtype)
        self._add_graph(builder, self._graph)
        builder.network.missing_file = self._missing
        return builder.finish([output.name for output in self.outputs])

    def _add_graph(self, builder: NetworkBuilder, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            builder.constant(self._array(tensor, tensor.name), name=tensor.name)
        nodes = _in_order([Node(proto) for proto in graph.node])
        for node in nodes:
            for name in node.reads:
                builder.readers[name].append(node)
        for node in nodes:
            if node.op == "Constant" and "value" in node.attributes:
                builder.constant(self._array(node.attributes["value"], node.name), name=node.outputs[0])
            elif node.op == "If" and (condition := builder.array(node.inputs[0])) is not None:
                branch = node.attributes["then_branch" if condition.item() else "else_branch"]
                self._add_graph(builder, branch)
                for result, name in zip(branch.output, node.proto.output, strict=True):
                    builder.emit("Identity", [result.name], node.name, name)
            elif not (node.op in REWRITES and REWRITES[node.op](builder, node)):
                builder.add(node)

    def _array(self, tensor: onnx.TensorProto, name: str) -> Array:
        shape = tuple(tensor.dims)
        limits.check_shape(name, shape, limits.CONSTANT_VALUES)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return self._external(tensor, name)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except ValueError:
            raise ModelError(f"tensor '{name}' has no data for its shape {shape}; export the model again") from None

    def _external(self, tensor: onnx.TensorProto, name: str) -> Array:
        """Mapped, so that only a run reads it."""
        where = {entry.key: entry.value for entry in tensor.external_data}
        location, shape = where.get("location", ""), tuple(tensor.dims)
        file = self._folder / location
        if not file.resolve().is_relative_to(self._folder.resolve()):
            raise ModelError(
                f"tensor '{name}' keeps its external data in '{location}', outside the model's folder; "
                "put the data beside the model"
            )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if not file.is_file():
            if dtype == np.int64:
                raise ModelError(f"the external data file '{location}' is missing, and holds the shape '{name}'")
            self._missing = location
            return np.broadcast_to(np.ones((), dtype), shape)
        offset, size = int(where.get("offset", 0)), math.prod(shape) * dtype.itemsize
        length = int(where.get("length", size))
        if offset + length > file.stat().st_size:
            raise ModelError(f"the external data file '{location}' is cut short at tensor '{name}'; copy it again")
        raw = np.memmap(file, np.uint8, "r", offset, length) if length else np.empty(0, np.uint8)
        if length == size:
            return np.asarray(raw).view(dtype).reshape(shape)
        return self._array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw.tobytes()), name)


def _declared(entry: onnx.ValueInfoProto, role: str) -> Signature:
    value = value_of(entry.type)
    if role == "input" and (value.dtype == "object" or not value.ranked):
        raise ModelError(f"input '{entry.name}' is not a tensor of numbers with a stated number of axes; export it so")
    # Exporters write an unknown size as a name, as nothing, as 0 or as -1.
    return Signature(entry.name, tuple(size if size > 0 else -1 for size in value.shape), value.dtype)


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (entry.name for entry in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from node.output
        yield from (name for attribute in node.attribute if attribute.HasField("g") for name in _names(attribute.g))


def _in_order(nodes: list[Node]) -> list[Node]:
    """The file's order if that is a valid one, as the format requires and some graph editors forget."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    needs = {index: [writers[name] for name in node.reads if name in writers] for index, node in enumerate(nodes)}
    if all(writer < index for index, before in needs.items() for writer in before):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise ModelError(f"{nodes[cycle.args[1][0]]} depends on its own output; export the model again") from None
