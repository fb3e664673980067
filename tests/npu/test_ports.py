import tracemalloc

import numpy as np
import pytest

from gridbeat.npu import ports
from gridbeat.npu.graph import Graph, HostSegment, Port, Signature, Tensor


@pytest.mark.parametrize(
    ("dtype", "values", "codes"),
    [
        ("int8", [-128, 0, 5, 127], [-128, 5, 0, 127]),
        ("uint8", [0, 128, 5, 255], [-128, -123, 0, 127]),
        ("float32", [-1, 0, 0.5, 2], [1, 4, 3, 7]),
    ],
)
def test_a_value_goes_to_its_tensor_and_back(dtype, values, codes):
    port = Port("x", (1, 4), dtype, Tensor("x", (1, 1, 2, 2), 0.5, 3), (2, 2), (1, 0))
    tensor = ports.to_tensor(port, np.array([values], dtype))
    assert tensor.ravel().tolist() == codes
    back = ports.from_tensor(port, tensor)
    assert (back.dtype, back.tolist()) == (dtype, [values])


def test_real_values_saturate():
    port = Port("x", (3,), "float32", Tensor("x", (1, 1, 1, 3), 1e-3), (3,), (0,))
    assert ports.to_tensor(port, np.float32([-3e38, 1, np.inf])).ravel().tolist() == [-128, 127, 127]


def summing(size, batch):
    segment = HostSegment((), lambda values: {"y": values["x"].sum(axis=1)})
    return Graph((Signature("x", (size,), "float32"),), (Signature("y", (), "float32"),), (segment,), batch)


def test_a_short_last_batch_is_filled_and_its_extra_results_dropped():
    calls, x = [], np.arange(10, dtype=np.float32).reshape(5, 2)
    outputs = ports.run_graph(summing(2, 3), {"x": x}, None, lambda *call: calls.append(call))
    assert (outputs["y"].tolist(), calls) == ([1, 5, 9, 13, 17], [(3, 5), (5, 5)])


def test_working_memory_does_not_grow_with_the_samples():
    x = np.broadcast_to(np.float64(1), (200, 50_000))
    tracemalloc.start()
    ports.run_graph(summing(50_000, 1), {"x": x}, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 50_000 * 4
