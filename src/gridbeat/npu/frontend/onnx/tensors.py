"""The values of an ONNX file's tensors, wherever it keeps them."""

import copy
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.graph import Array

PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def tensors_in(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    """In its attributes and subgraphs, at any depth."""
    for attribute in node.attribute:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
    for graph in subgraphs_of(node):
        yield from graph.initializer
        yield from (tensor for inner in graph.node for tensor in tensors_in(inner))


def dtype_of(element: int, name: str) -> np.dtype[np.generic]:
    if element not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"tensor '{name}' has the type {element}, which this onnx does not know; export it again")
    return onnx.helper.tensor_dtype_to_np_dtype(element)


class Tensors:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.missing: str | None = None
        """An external data file that is absent. Ones stand in for its values."""

    def with_data(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """With its external data inside it, since inference and the host see the node alone."""
        if not any(map(uses_external_data, tensors_in(node))):
            return node
        node = copy.deepcopy(node)
        for tensor in filter(uses_external_data, tensors_in(node)):
            tensor.CopyFrom(onnx.numpy_helper.from_array(self.array(tensor, tensor.name), tensor.name))
        return node

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        name, shape = sparse.values.name, tuple(sparse.dims)
        limits.check_shape(name, shape, limits.CONSTANT_VALUES)
        values, indices = self.array(sparse.values, name), self.array(sparse.indices, name)
        result = np.zeros(shape, values.dtype)
        try:
            result.put(np.ravel_multi_index(indices.T, shape) if indices.ndim == 2 else indices, values)
        except (IndexError, ValueError):
            raise ModelError(f"tensor '{name}' has an index outside its shape {shape}; export it again") from None
        return result

    def array(self, tensor: onnx.TensorProto, name: str) -> Array:
        shape = tuple(tensor.dims)
        limits.check_shape(name, shape, limits.CONSTANT_VALUES)
        dtype_of(tensor.data_type, name)
        if uses_external_data(tensor):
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
        dtype = dtype_of(tensor.data_type, name)
        if not file.is_file():
            if dtype == np.int64:
                raise ModelError(f"the external data file '{location}' is missing, and holds the shape '{name}'")
            self.missing = location
            return np.broadcast_to(np.ones((), dtype), shape)
        size = -(-math.prod(shape) * PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
        place = str(where.get("offset", 0)), str(where.get("length", size))
        if not all(number.isdecimal() for number in place):
            raise ModelError(f"tensor '{name}' has no valid offset and length in '{location}'; export it again")
        offset, length = map(int, place)
        if offset + length > file.stat().st_size:
            raise ModelError(f"the external data file '{location}' is cut short at tensor '{name}'; copy it again")
        raw = np.memmap(file, np.uint8, "r", offset, length) if length else np.empty(0, np.uint8)
        if length == size and dtype.name not in PACKED_BITS:
            return np.asarray(raw).view(dtype).reshape(shape)
        return self.array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw.tobytes()), name)
