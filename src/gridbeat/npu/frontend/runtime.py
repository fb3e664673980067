"""Runs nodes on the host: constant folding, host layers and calibration."""

import itertools
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.network import ForeignNode, Network, Node, Value
from gridbeat.npu.graph import Array

IR_VERSION = 10
SETTLED_OPSET = 21


def type_of(value: Value) -> onnx.TypeProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    shape = [size if size >= 0 else None for size in value.shape] if value.ranked else None
    return onnx.helper.make_tensor_type_proto(element, shape)


def cut_before(names: Iterable[str]) -> str:
    """How to end the model before a node that reads these values, as a last sentence."""
    options = " ".join(f"--until {shlex.quote(name)}" for name in names)
    return f". To end the model before it, give {options}" if options else ""


class Runner(Protocol):
    inputs: list[str]

    def run(self, feeds: dict[str, Array]) -> dict[str, Array]: ...


def _outside(network: Network, nodes: list[Node], outputs: list[str]) -> tuple[list[str], list[str]]:
    """The values that the nodes are given, and the constants."""
    made = {name for node in nodes for name in node.outputs}
    read = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
    outside = [name for name in read if name not in made]
    constants = [name for name in outside if network.values[name].constant is not None]
    return [name for name in outside if network.values[name].constant is None], constants


class Relay:
    """Computes `outputs` with `nodes`, handing each to the runtime of its own format."""

    def __init__(self, network: Network, nodes: list[Node], outputs: list[str]) -> None:
        self._network, self._outputs = network, outputs
        self.inputs, self._constants = _outside(network, nodes, outputs)
        self._legs: list[Session | ForeignNode] = []
        wanted = set(outputs)
        for foreign, run in itertools.groupby(reversed(nodes), lambda node: isinstance(node, ForeignNode)):
            own = list(run)[::-1]
            if foreign:
                self._legs[:0] = cast(list[ForeignNode], own)
            elif results := [name for node in own for name in node.outputs if name in wanted]:
                self._legs.insert(0, Session(network, own, results, f"{own[0]} or a node after it"))
            wanted.update(name for node in own for name in node.reads)

    def run(self, feeds: dict[str, Array]) -> dict[str, Array]:
        values = feeds | {name: self._network.values[name].array() for name in self._constants if name in self._outputs}
        for leg in self._legs:
            if isinstance(leg, Session):
                results = leg.run(values)
            else:
                results = dict(zip(leg.outputs, leg.kernel.run([values[name] for name in leg.inputs]), strict=True))
            for name, result in results.items():
                if (value := self._network.values[name]).static and result.shape != value.shape:
                    raise ModelError(
                        f"on the host '{name}' has the shape {result.shape}, and by the file it has {value.shape}; "
                        "export the model again with fixed sizes"
                    )
            values |= results
        return {name: values[name] for name in self._outputs}


class Session:
    """Computes `outputs` with `nodes`. onnxruntime is started at the first run, so an estimate never waits for it."""

    def __init__(self, network: Network, nodes: list[Node], outputs: list[str], place: str) -> None:
        self._network, self._nodes, self._outputs, self._place = network, nodes, outputs, place
        self.inputs, self._constants = _outside(network, nodes, outputs)

    def run(self, feeds: dict[str, Array]) -> dict[str, Array]:
        cure = "Export the model with standard operators, at an opset that onnxruntime has"
        cure += cut_before(name for name in self.inputs if self._network.can_end_at(name))
        with explained(lambda reason: f"{self._place} cannot run on the host: {reason}. {cure}"):
            results = self._session.run(self._outputs, {name: feeds[name] for name in self.inputs})
        return dict(zip(self._outputs, results, strict=True))

    @cached_property
    def _session(self) -> Any:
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
        return start(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))

    def _oldest_opset(self) -> int:
        """The first in which the nodes mean the same. The newest opset reaches onnx before it reaches onnxruntime."""
        opset, standard = self._network.opset, [node for node in self._nodes if "." not in node.op]
        subgraphs = any(attribute.HasField("g") for node in standard for attribute in node.proto.attribute)
        if subgraphs or not all(onnx.defs.has(node.op, opset) for node in standard):
            return opset
        return max([min(opset, SETTLED_OPSET), *(onnx.defs.get_schema(n.op, opset).since_version for n in standard)])


def start(model: onnx.ModelProto, folder: Path | None = None) -> Any:
    """`folder` holds the model's external data."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its fused integer kernels saturate on some processors, so results would depend on the host.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.allow_released_opsets_only", "0")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers, enable_fallback=False)


@contextmanager
def explained(message: Callable[[str], str]) -> Iterator[None]:
    """Turns onnxruntime's exceptions, which have no common base, into the message for their reason."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = re.sub(r"/\S+:\d+ .*?\) ", "", " ".join(str(error).split()).split(" : ", 3)[-1])  # less its C++
        if re.search("bad_alloc|Failed to allocate", reason):
            raise MemoryError(reason) from error
        raise ModelError(message(f'onnxruntime says "{reason[:400]}"')) from error
