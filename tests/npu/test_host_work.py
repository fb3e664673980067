import tracemalloc

import numpy as np
import pytest

import gridbeat
from gridbeat.npu import batches
from gridbeat.npu.conversion import from_tensor, to_tensor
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
    tensor = to_tensor(port, np.array([values], dtype))
    assert tensor.ravel().tolist() == codes
    back = from_tensor(port, tensor)
    assert (back.dtype, back.tolist()) == (dtype, [values])


def test_real_values_saturate():
    port = Port("x", (3,), "float32", Tensor("x", (1, 1, 1, 3), 1e-3), (3,), (0,))
    assert to_tensor(port, np.float32([-3e38, 1, np.inf])).ravel().tolist() == [-128, 127, 127]


def summing(size, batch):
    segment = HostSegment((), lambda values: {"y": values["x"].sum(axis=1)})
    return Graph((Signature("x", (size,), "float32"),), (Signature("y", (), "float32"),), (segment,), batch)


def test_a_short_last_batch_is_filled_and_its_extra_results_dropped():
    x = np.arange(10, dtype=np.float32).reshape(5, 2)
    outputs = batches.run_graph(summing(2, 3), {"x": x}, None)
    assert outputs["y"].tolist() == [1, 5, 9, 13, 17]


def test_working_memory_does_not_grow_with_the_samples():
    x = np.broadcast_to(np.float64(1), (200, 50_000))
    tracemalloc.start()
    batches.run_graph(summing(50_000, 1), {"x": x}, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 50_000 * 4


def host_notes(path):
    return [note for note in gridbeat.estimate(path).notes if note.startswith("The host")]


def test_the_report_says_what_the_host_does_to_a_float_channels_first_model(net):
    assert host_notes(net.save(net.conv(net.input(1, 3, 8, 8), 3, 4))) == [
        "The host, uncounted, quantises float32 to int8 and reorders NCHW to channels-last: input 'x0'.",
        "The host, uncounted, dequantises int8 to float32 and reorders channels-last to NCHW: output 'conv0_0'.",
    ]


@pytest.mark.parametrize(("dtype", "count"), [(np.int8, 0), (np.uint8, 2)])
def test_it_names_only_the_work_that_is_done(lite, dtype, count):
    x, y = lite.input((1, 4, 4, 3), dtype, 0.1), lite.tensor((1, 4, 4, 3), dtype, 0.2)
    notes = host_notes(lite.save(lite.op("ADD", [x, x], y)))
    assert len(notes) == count
    assert all("converts" in note and "reorders" not in note for note in notes)
