"""Other people's models, and small files that were once read wrongly."""

import shlex

import numpy as np
import onnx
import pytest
from support.commands import printed, refusal, reported
from support.onnx_models import assert_close
from support.real_samples import samples_for
from support.runtimes import cosine, run_litert, run_onnxruntime, run_reference

EXACT = ["batched_scales.onnx", "leaky.tflite", "gelu.tflite", "divide_by_input.tflite", "dense_16x8.tflite"]
WITHIN_A_STEP = ["average_ceil.onnx", "transposed_same_padding.onnx", "integer_matmul_no_zero.onnx", "lstm.tflite"]
FLOAT = ["function_default.onnx", "hybrid_uint8.tflite", "resize_axes.onnx", "upsample_softmax.onnx"]
FLOAT += ["branches_share_a_name.onnx", "dynamic_conv_bias.onnx"]


@pytest.mark.parametrize(
    ("name", "steps"),
    [(name, steps) for names, steps in ((EXACT, 0), (WITHIN_A_STEP, 1), (FLOAT, 3)) for name in names],
)
def test_a_file_gives_its_right_value(data, tmp_path, name, steps):
    path = data / "faults" / name
    printed("run", path, "--input", path.with_suffix(".npz"), "--output", tmp_path / "y.npz")
    (result,), expected = np.load(tmp_path / "y.npz").values(), np.load(path.with_suffix(".npz"))["expected"]
    assert_close(result.squeeze(), expected.squeeze(), steps)


def test_a_vector_of_scales_is_for_the_rows_as_the_specification_says(data, tmp_path):
    """The stored outputs are the reference evaluator's, which applies the scales to the result's columns."""
    path, stored = data / "faults" / "row_scales.onnx", np.load(data / "faults" / "row_scales.npz")
    given = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    sums = (stored["x"] - 128.0) @ (given["b"] - 128.0) * given["bs"] / given["ys"]
    by_row, by_column = (np.clip(np.rint(sums * scales) + 128, 0, 255) for scales in (given["a"][:, None], given["a"]))
    printed("run", path, "--input", path.with_suffix(".npz"), "--output", tmp_path / "y.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"].squeeze(), by_row)
    np.testing.assert_array_equal(stored["expected"], by_column)


@pytest.mark.parametrize(("name", "macs"), [("qonnx_w4a4.onnx", 40_032), ("two_strides.csv", 571_392)])
def test_a_file_estimates(data, name, macs):
    assert reported("estimate", data / "faults" / name)["macs"] == macs


@pytest.mark.slow
def test_deeplab_equals_litert_with_only_its_last_choice_on_the_host(data, tmp_path):
    path, x = data / "faults" / "deeplab.tflite", samples_for(data, "deeplab", 2)
    np.save(tmp_path / "x.npy", x)
    report = reported("run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
    assert [layer["name"] for layer in report["layers"] if layer["kind"] == "host"] == ["ArgMax"]
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["ArgMax"], run_litert(path, x)[0])


@pytest.mark.slow
def test_posenet_runs_with_the_cut_that_its_refusal_advises(data, tmp_path):
    path, x = data / "faults" / "posenet.tflite", tmp_path / "x.npy"
    np.save(x, np.zeros((1, 353, 481, 3), np.uint8))
    advice = refusal("run", path, "--input", x).partition("give ")[2]
    assert reported("run", path, "--input", x, "--strict", *shlex.split(advice))["cycles"] > 0


@pytest.mark.slow
def test_retinafaces_boxes_survive_its_uneven_channels(data):
    path, x = data / "models" / "retinaface.onnx", samples_for(data, "retinaface", 100)
    assert cosine(run_reference(path, x, calibration=x[:64])[0][0], run_onnxruntime(path, x)[0]) >= 0.92
