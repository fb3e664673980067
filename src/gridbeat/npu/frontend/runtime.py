"""Runs nodes through onnxruntime: constant folding, host layers, calibration and the float backend."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.network import Network, Node, Value
from gridbeat.npu.graph import Array

IR_VERSION = 10
SETTLED_OPSET = 21


def type_of(value: Value) -> onnx.TypeProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    shape = [size if size >= 0 else None for size in value.shape] if value.ranked else None
    return onnx.helper.make_tensor_type_proto(element, shape)


class Session:
    """Computes `outputs` with `nodes`. onnxruntime is started at the first run, so an estimate never waits for it."""

    def __init__(self, network: Network, nodes: list[Node], outputs: list[str], place: str) -> None:
        self._network, self._nodes, self._outputs, self._place = network, nodes, outputs, place
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
        outside = [name for name in read if name not in made]
        self.inputs = [name for name in outside if network.values[name].constant is None]
        self._constants = [name for name in outside if network.values[name].constant is not None]

    def run(self, feeds: dict[str, Array]) -> dict[str, Array]:
        with self._explained():
            results = self._session.run(self._outputs, {name: feeds[name] for name in self.inputs})
        return dict(zip(self._outputs, results, strict=True))

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        values = self._network.values
        graph = onnx.helper.make_graph(
            [node.proto for node in self._nodes],
            "gridbeat",
            [onnx.helper.make_value_info(name, type_of(values[name])) for name in self.inputs],
            [onnx.ValueInfoProto(name=name) for name in self._outputs],
            [onnx.numpy_helper.from_array(values[name].array(), name) for name in self._constants],
        )
        for index, node in enumerate(graph.node):
            node.name = f"{node.name} #{index}"  # onnxruntime refuses repeated names
        domains = {"", "com.microsoft", "ai.onnx.ml"} | {node.proto.domain for node in self._nodes}
        versions = self._network.opsets | {"": self._oldest_opset()}
        opsets = [onnx.helper.make_opsetid(*entry) for entry in versions.items() if entry[0] in domains]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        options = onnxruntime.SessionOptions()
        # Its fused integer kernels saturate on some processors, so results would depend on the host.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def _oldest_opset(self) -> int:
        """The first in which the nodes mean the same. The newest opset reaches onnx before it reaches onnxruntime."""
        opset, standard = self._network.opset, [node for node in self._nodes if "." not in node.op]
        subgraphs = any(attribute.HasField("g") for node in standard for attribute in node.proto.attribute)
        if subgraphs or not all(onnx.defs.has(node.op, opset) for node in standard):
            return opset
        return max([min(opset, SETTLED_OPSET), *(onnx.defs.get_schema(n.op, opset).since_version for n in standard)])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # onnxruntime's exceptions have no common base
            reason = re.sub(r"/\S+:\d+ .*?\) ", "", " ".join(str(error).split()).split(" : ", 3)[-1])  # less its C++
            raise ModelError(
                f'{self._place} cannot run on the host: onnxruntime says "{reason[:400]}". '
                "Export the model with standard operators, at an opset that onnxruntime has"
            ) from error
