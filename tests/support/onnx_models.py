"""Small ONNX models, written a node at a time and checked against onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support.runtimes import run_onnxruntime, run_reference


class Net:
    """`net.Conv(x, net.random(4, 3, 1, 1), strides=[2, 2])` adds a node. Arrays, lists and numbers are constants."""

    def __init__(self, folder, opset=20, seed=0):
        self.path, self.opset, self.rng = folder / "model.onnx", opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.shapes = [], [], [], []
        self.domains, self.functions = ["com.microsoft"], []

    def input(self, *shape, dtype=np.float32, declared=None):
        name = f"x{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or shape))
        self.shapes.append((shape[1:], dtype))
        return name

    def random(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            name = f"{op.lower()}{len(self.nodes)}"
            results = [f"{name}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op, [*map(self.name_of, operands)], results, name, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def conv(self, x, channels, filters, size=1, **attributes):
        weights = self.random(filters, channels // attributes.get("group", 1), size, size)
        return self.Conv(x, weights / np.sqrt(weights[0].size), self.random(filters) / 4, **attributes)

    def save(self, *outputs, **options):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in self.domains)]
        onnx.save(
            helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions),
            self.path,
            **options,
        )
        return self.path

    def samples(self, count=4, spread=1.0):
        return [
            self.random(count, *shape).astype(dtype) * spread
            if np.dtype(dtype).kind == "f"
            else self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (count, *shape), dtype, endpoint=True)
            for shape, dtype in self.shapes
        ]

    def check(self, *outputs, steps=3.0, x=None, strict=True):
        """Real outputs are within `steps` 255ths of their range of onnxruntime's, and integers within `steps`.

        A batch gives the same bits. Returns the graph.
        """
        x = self.samples() if x is None else x
        results, graph = run_reference(self.save(*outputs), x, strict=strict)
        batched, _ = run_reference(self.path, x, strict=strict, batch=3)
        for result, again, expected in zip(results, batched, run_onnxruntime(self.path, x), strict=True):
            assert_close(result, expected, steps)
            np.testing.assert_array_equal(again, result)
        return graph


def assert_close(result, expected, steps):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    real = expected.astype(np.float64)
    step = (real.max(initial=0) - real.min(initial=0)) / 255 if expected.dtype.kind == "f" else 1
    np.testing.assert_allclose(result.astype(np.float64), real, rtol=0, atol=steps * step + 1e-6)
