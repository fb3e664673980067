"""Small TFLite models, written with LiteRT's own schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Lite:
    """`lite.op("ADD", [a, b], lite.tensor(...), Add={...})` adds an operator with its options."""

    def __init__(self, folder):
        self.path = folder / "model.tflite"
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def tensor(self, shape, dtype, scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None and np.dtype(dtype).kind != "f":
            how = tensor.quantization = schema.QuantizationParametersT()
            how.scale, how.quantizedDimension = np.ravel(scale).tolist(), axis
            how.zeroPoint = [zero_point] * len(how.scale)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments):
        self.graph.inputs.append(self.tensor(*arguments))
        return self.graph.inputs[-1]

    def constant(self, array, *quantisation, **named):
        array = np.asarray(array, np.int32) if isinstance(array, list | int) else array
        index = self.tensor(array.shape, array.dtype, *quantisation, **named)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return index

    def op(self, kind, inputs, outputs, **options):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # the oldest that LiteRT has
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs = outputs if isinstance(outputs, list) else [outputs]
        for name, fields in options.items():
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
            operator.builtinOptions = getattr(schema, f"{name}OptionsT")(**fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def custom(self, name, inputs, outputs):
        self.op("CUSTOM", inputs, outputs)
        self.model.operatorCodes[-1].customCode = name
        return outputs

    def subgraph(self):
        """Another writer, for a subgraph of the same file."""
        other = Lite(self.path.parent)
        other.model = self.model
        self.model.subgraphs.append(other.graph)
        return other

    def save(self, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        self.path.write_bytes(builder.Output())
        return self.path
