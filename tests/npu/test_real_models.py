"""Other people's models through the whole tool: the same outputs on every chip, in the cycles promised."""

import numpy as np
import pytest

import gridbeat

TINY_MODELS = ["kws_int8.tflite", "vww_int8.tflite", "resnet8_int8.tflite", "ad01_int8.tflite"]
ODD = {"npu.processors": 3, "npu.rows": 3, "npu.cols": 7, "memory.buffer_kib": 8}


def noise(program, count):
    rng = np.random.default_rng(0)
    return {
        each.name: (rng.random((count, *each.shape)) * (1 if each.dtype == "float32" else 127)).astype(each.dtype)
        for each in program.inputs
    }


def assert_same(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(outputs[name], values)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_chips_and_modes_give_the_same_outputs_and_the_estimated_cycles(data, name):
    model = gridbeat.load_model(data / "models" / name)
    first = gridbeat.compile(model, "edge")
    x = noise(first, 1)
    expected = first.run(x, backend="reference").outputs
    for chip in ("tiny", "edge", "server", gridbeat.load_chip("tiny", ODD)):
        for options in ({}, {"allocation": "even", "depthwise": "spaced"}, {"depthwise": "dense"}):
            result = gridbeat.compile(model, chip, **options).run(x)
            assert_same(result.outputs, expected)
            assert result.report.cycles == gridbeat.estimate(model, chip, **options).cycles


@pytest.mark.parametrize(
    "name",
    [
        *("mobilenet_v2_int8.tflite", "mobilenet_v1_025_128_uint8.tflite", "person_detect_int8.tflite"),
        *("resnet8_float.tflite", "efficientnet_lite0_ort_qdq.onnx", "mobilenet_v2_ort_qoperator.onnx"),
        *("kws_tf2onnx_qdq.onnx", "resnet8_tf2onnx.onnx", "vww_tflite2onnx.onnx", "mnist_cntk.onnx", "eegnet.onnx"),
        *("fastestdet.onnx", "ultraface_rfb320.onnx", "ppocr_cls.onnx", "mujoco_go1_policy.onnx"),
    ],
)
def test_the_simulator_equals_the_reference(data, name):
    shape = {"shape": (3, 48, 192)} if name == "ppocr_cls.onnx" else {}
    model = gridbeat.load_model(data / "models" / name, **shape)
    x = noise(model, 1)
    expected = None
    for chip in ("edge", "tiny"):
        program = gridbeat.compile(model, chip)
        result = program.run(x)
        expected = expected or program.run(x, backend="reference").outputs
        assert_same(result.outputs, expected)
        assert result.report.cycles == gridbeat.estimate(model, chip).cycles


def test_mobilenet_v2_and_its_depthwise_layers_on_edge(data):
    model = gridbeat.load_model(data / "models" / "mobilenet_v2_int8.tflite")
    reports = {mode: gridbeat.estimate(model, "edge", depthwise=mode) for mode in (None, "spaced", "dense")}
    depthwise = {
        mode: sum(layer.cycles for layer in report.layers if layer.kind == "depthwise")
        for mode, report in reports.items()
    }
    assert reports[None].cycles <= 600_000
    assert depthwise[None] <= 140_000
    assert depthwise["spaced"] >= 1.7 * depthwise[None]
    assert depthwise["dense"] >= 2 * depthwise[None]


def test_resnet_18_keeps_edge_busy_and_gains_from_packing_on_server(data):
    model = gridbeat.load_model(data / "models" / "resnet18_no_weights.onnx")
    assert gridbeat.estimate(model, "edge").utilization >= 0.75
    assert gridbeat.estimate(model, "server", allocation="even").cycles >= 2 * gridbeat.estimate(model, "server").cycles


def test_sizes_that_a_model_leaves_open_come_from_the_first_samples(data):
    x = np.random.default_rng(0).random((2, 3, 48, 96), np.float32)
    (scores,) = gridbeat.compile(data / "models" / "ppocr_cls.onnx").run(x).outputs.values()
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=0.02)
