"""Runs some or all of a TFLite file's operators in LiteRT, which is an extra."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gridbeat.errors import ModelError, ToolError
from gridbeat.npu.frontend.network import Shape
from gridbeat.npu.frontend.tflite.schema import parsing
from gridbeat.npu.graph import Array

ALIGNMENT = 16
"""LiteRT prints a warning for each buffer that is not aligned."""


def _import() -> tuple[Any, Any]:
    try:
        from ai_edge_litert import interpreter, schema_py_generated
    except ImportError:
        raise ToolError("LiteRT is not installed; install it with `pip install 'gridbeat[tflite]'`") from None
    return interpreter, schema_py_generated


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split()).partition("See instructions")[0]
        raise ModelError(f'LiteRT says "{reason[:300].strip()}"') from error


class Interpreter:
    """Each run starts from a zero state. With `exact`, it takes the reference kernels where they exist."""

    def __init__(self, content: bytes, exact: bool) -> None:
        litert, _ = _import()
        resolvers = litert.OpResolverType

        def start(resolver: Any) -> Any:
            with _explained():
                started = litert.Interpreter(
                    model_content=content, experimental_op_resolver_type=resolver, num_threads=1
                )
                started.allocate_tensors()
                return started

        try:
            self._litert = start(resolvers.BUILTIN_REF if exact else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
        except ModelError:
            self._litert = start(resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
        self._inputs = {entry["index"]: tuple(entry["shape"]) for entry in self._litert.get_input_details()}
        self._outputs = [entry["index"] for entry in self._litert.get_output_details()]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        given = dict(zip(self._inputs, inputs, strict=True))
        with _explained():
            if (shapes := {index: array.shape for index, array in given.items()}) != self._inputs:
                for index, shape in shapes.items():
                    self._litert.resize_tensor_input(index, shape)
                self._litert.allocate_tensors()
                self._inputs = shapes
            self._litert.reset_all_variables()
            for index, array in given.items():
                self._litert.set_tensor(index, np.array(array, order="C"))
            self._litert.invoke()
            return [np.asarray(self._litert.get_tensor(index)) for index in self._outputs]


class Excerpts:
    """Makes files of a few of a file's operators, each just as it is stored."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    @functools.cached_property
    def _model(self) -> Any:
        schema = _import()[1]
        with parsing():
            return schema.ModelT.InitFromPackedBuf(self._content, 0)

    def of(
        self,
        subgraph: int,
        operators: Sequence[int],
        inputs: Mapping[int, Shape],
        outputs: Sequence[int],
        constants: Mapping[int, Array],
        with_others: bool,
    ) -> bytes:
        """`constants` are inputs that have been worked out already. `with_others` keeps the other subgraphs."""
        import flatbuffers

        schema = _import()[1]
        main = copy.copy(self._model.subgraphs[subgraph])
        main.operators, main.inputs, main.outputs = [main.operators[index] for index in operators], inputs, outputs
        model = schema.ModelT(version=self._model.version, buffers=[schema.BufferT()], operatorCodes=[])

        class Aligned(schema.BufferT):  # type: ignore[name-defined]
            def Pack(self, builder: Any) -> Any:
                builder.Prep(ALIGNMENT, len(self.data))
                return super().Pack(builder)

        def stored(data: Any) -> int:
            model.buffers.append(Aligned(data=data))
            return len(model.buffers) - 1

        def carried(graph: Any, index: int) -> Any:
            tensor = copy.copy(graph.tensors[index])
            buffer = self._model.buffers[tensor.buffer]
            data = (
                np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset) if buffer.offset > 1 else buffer.data
            )
            if graph is main and index in constants:
                tensor.shape, data = constants[index].shape, np.frombuffer(constants[index].tobytes(), np.uint8)
            elif graph is main and index in inputs:
                tensor.shape, tensor.shapeSignature = inputs[index], None
            tensor.buffer = 0 if data is None else stored(data)
            return tensor

        graphs = [main, *(self._model.subgraphs[1:] if with_others else ())]
        model.subgraphs = [self._renumbered(graph, model, functools.partial(carried, graph)) for graph in graphs]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _renumbered(self, graph: Any, model: Any, carried: Callable[[int], Any]) -> Any:
        """The subgraph with only the tensors and operator codes that it uses."""
        places: dict[int, int] = {}

        def placed(indices: Any) -> list[int] | None:
            return None if indices is None else [-1 if i < 0 else places.setdefault(i, len(places)) for i in indices]

        result = copy.copy(graph)
        result.inputs, result.outputs = placed(graph.inputs), placed(graph.outputs)
        result.operators = [copy.copy(operator) for operator in graph.operators or ()]
        for operator in result.operators:
            operator.inputs, operator.outputs = placed(operator.inputs), placed(operator.outputs)
            operator.intermediates = placed(operator.intermediates)
            model.operatorCodes.append(self._model.operatorCodes[operator.opcodeIndex])
            operator.opcodeIndex = len(model.operatorCodes) - 1
        result.tensors = [carried(index) for index in places]
        return result
