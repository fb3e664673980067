"""Other people's models on the reference interpreter, against the runtimes that they were made for."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.real_samples import samples_for
from support.runtimes import cosine, kinds_of, layers_of, run_litert, run_onnxruntime, run_reference

from gridbeat import load_model
from gridbeat.errors import ModelError
from gridbeat.npu import batches
from gridbeat.npu.graph import Softmax, reference

LIGHT = sorted((Path(onnx.__file__).parent / "backend" / "test" / "data" / "light").glob("*.onnx"))


def sized(*cases):
    """Each case on its few samples, and among the slow tests on 100."""
    return [
        *cases,
        *(pytest.param(name, 100, *rest, marks=pytest.mark.slow) for name, count, *rest in cases if count < 100),
    ]


def share_on_chip(graph):
    return sum(layer.macs for layer in layers_of(graph) if layer.kind != "host") / sum(
        la.macs for la in layers_of(graph)
    )


def softmax_input(interpreter):
    return [op["inputs"][0] for op in interpreter._get_ops_details() if op["op_name"] == "SOFTMAX"]


@pytest.mark.parametrize(
    ("name", "count"),
    sized(
        ("kws_int8", 100),
        ("vww_int8", 20),
        ("resnet8_int8", 100),
        ("mobilenet_v2_int8", 4),
        ("mobilenet_v1_025_128_uint8", 20),
    ),
)
def test_integer_tflite_equals_litert_up_to_the_softmax_and_is_within_a_step_after_it(data, name, count):
    path, x, logits = data / "models" / f"{name}.tflite", samples_for(data, name, count), []
    model = load_model(path)

    def traced(segment, tensors):
        stored = reference.trace_segment(segment, tensors)
        (softmax,) = (op for layer in segment.layers for op in layer.operations if isinstance(op, Softmax))
        logits.append(stored[softmax.input.name].ravel())
        return stored

    (result,) = batches.run_graph(model.graph(), {model.inputs[0].name: x}, traced).values()
    before, after = run_litert(path, x, lambda it: [*softmax_input(it), it.get_output_details()[0]["index"]])
    np.testing.assert_array_equal(logits, before.astype(int) - 128 * (before.dtype == np.uint8))
    assert result.dtype == after.dtype
    assert np.abs(result.astype(int) - after).max() <= 1


def test_the_autoencoder_equals_litert_throughout(data):
    path, x = data / "models" / "ad01_int8.tflite", samples_for(data, "ad01", 100)
    np.testing.assert_array_equal(run_reference(path, x)[0][0], run_litert(path, x)[0])


def outputs_of(data, name, count):
    path, x = data / "models" / name, samples_for(data, name, count)
    results, graph = run_reference(path, x)
    assert share_on_chip(graph) >= 0.99
    return zip(results, (run_litert if path.suffix == ".tflite" else run_onnxruntime)(path, x), strict=True)


@pytest.mark.parametrize(
    ("name", "count"),
    sized(
        ("resnet8_float.tflite", 100),
        ("resnet8_tf2onnx.onnx", 100),
        ("kws_tf2onnx_qdq.onnx", 100),
        ("mnist_cntk.onnx", 100),
        ("eegnet.onnx", 100),
        ("vww_tflite2onnx.onnx", 20),
        ("ppocr_cls.onnx", 20),
        ("mobilenet_v2_float.onnx", 4),
        ("mobilenet_v2_ort_qdq.onnx", 4),
        ("mobilenet_v2_ort_qoperator.onnx", 4),
        ("efficientnet_lite0_ort_qdq.onnx", 4),
    ),
)
def test_a_classifier_agrees_with_its_runtime(data, name, count):
    ((result, expected),) = outputs_of(data, name, count)
    assert (result.argmax(axis=1) == expected.argmax(axis=1)).mean() >= 0.95
    assert cosine(result, expected) >= 0.99


@pytest.mark.parametrize(
    ("name", "count", "least"),
    sized(("mujoco_go1_policy.onnx", 100, 0.98), ("ultraface_rfb320.onnx", 4, 0.98), ("fastestdet.onnx", 4, 0.95)),
)
def test_other_outputs_are_close_to_their_runtimes(data, name, count, least):
    for result, expected in outputs_of(data, name, count):
        assert result.shape == expected.shape
        assert cosine(result, expected) >= least


def test_a_model_that_litert_refuses_still_finds_people(data):
    (result,), _ = run_reference(data / "models" / "person_detect_int8.tflite", samples_for(data, "person_detect", 100))
    assert (result.argmax(axis=1) == np.load(data / "inputs" / "person_100.npz")["y"]).mean() >= 0.75


def test_a_batch_gives_the_same_bits_though_the_reshapes_have_one_sample_built_in(data):
    path, x = data / "models" / "fastestdet.onnx", samples_for(data, "fastestdet", 2)
    np.testing.assert_array_equal(run_reference(path, x, batch=2)[0][0], run_reference(path, x)[0][0])


def test_a_model_without_its_weights_estimates_and_names_the_missing_file(data):
    model = load_model(data / "models" / "resnet18_no_weights.onnx")
    assert sum(layer.macs for layer in layers_of(model.graph())) == 1_814_073_344
    with pytest.raises(ModelError, match=r"'.+\.data', which is missing"):
        model.require_weights()


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_light_models_import_with_only_their_local_response_norms_on_the_host(path):
    graph = load_model(path).graph()
    assert kinds_of(graph).count("host") == sum(node.op_type == "LRN" for node in onnx.load(path).graph.node)
    assert share_on_chip(graph) == 1
