"""What a run finds out about its own outputs, and what it says when something goes wrong."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.commands import printed, refusal, reported
from support.runtimes import run_onnxruntime

import gridbeat
from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.npu.backends import Build
from gridbeat.npu.frontend.onnx import file as onnx_file
from gridbeat.npu.frontend.operators import OPERATORS


@pytest.fixture(scope="module")
def shapes():
    with np.load(SHAPES_SAMPLES) as arrays:
        return arrays["x"][:24].astype(np.float32), arrays["y"][:24].astype(int)


def warnings_of(x, labels=None, path=SHAPES_MODEL, **options):
    return gridbeat.compile(path, **options).run(x, backend="reference", labels=labels).report.warnings


def test_a_fault_in_reading_the_file_shows_against_the_files_own_runtime(net, monkeypatch):
    path, (x,) = net.save(net.Gemm(net.input(1, 8), net.random(8, 4), alpha=3.0)), net.samples()
    assert not warnings_of(x, path=path)
    gemm = onnx_file.REWRITES["Gemm"]

    def forgetful(builder, node):
        del node.attributes["alpha"]
        return gemm.spell_out(builder, node)

    monkeypatch.setitem(onnx_file.REWRITES, "Gemm", replace(gemm, spell_out=forgetful))
    assert "far from the float model's" in warnings_of(x, path=path)[0]
    (real,) = gridbeat.compile(path).run(x, backend="float").outputs.values()
    np.testing.assert_array_equal(real, run_onnxruntime(path, x)[0])


def test_a_sample_on_another_scale_is_named(shapes):
    x = shapes[0].copy()
    assert not warnings_of(x)
    x[17] *= 255
    outlier, spoilt = warnings_of(x)
    assert "inputs" in outlier and "in sample 17," in outlier
    assert "far from the float model's in samples" in spoilt
    assert "calibration samples" in warnings_of(shapes[0], calibration=x)[0]


def test_a_sample_that_saturates_is_named(net):
    path, (x,) = net.save(net.MatMul(net.input(1, 30), net.random(30, 20))), net.samples(20)
    calibration = x.copy()
    x[6] *= 8
    (warning,) = warnings_of(x, path=path, calibration=calibration)
    assert "in sample 6 of 20" in warning


@pytest.mark.parametrize(("shift", "cure"), [(-1, "add 1"), (1, "subtract 1")])
def test_labels_that_are_off_by_one_are_pointed_out(net, shift, cure):
    path, classes = net.save(net.Relu(net.input(1, 10))), np.arange(1, 9)
    assert not warnings_of(np.eye(10)[classes], classes, path)
    (warning,) = warnings_of(np.eye(10)[classes], classes + shift, path)
    assert "is 0.0%, and would be 100.0%" in warning and cure in warning


def test_a_fault_of_ours_says_so_and_does_not_blame_the_file(net, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", replace(OPERATORS["Relu"], translation=lambda site: {}["missing"]))
    message = refusal("estimate", net.save(net.Relu(net.input(1, 4))))
    assert "a fault in gridbeat" in message and "KeyError" in message and "damaged" not in message


@pytest.mark.parametrize("keeps", [False, True])
def test_a_commands_memory_does_not_grow_with_the_samples(net, tmp_path, keeps):
    path = net.save(net.Resize(net.Relu(net.input(1, 3, 64, 64)), "", [1.0, 1.0, 3.0, 3.0]))
    peaks = []
    for count in 1, 12, 100:
        np.save(tmp_path / "x.npy", net.samples(count)[0])
        tracemalloc.start()
        output = ["--output", tmp_path / "y.npz"] * keeps
        printed("run", path, "--input", tmp_path / "x.npy", "--backend", "reference", *output)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_streamed_outputs_whose_size_depends_on_the_data_are_filled_with_zeros(net, tmp_path):
    x = net.input(1, 4)
    path = net.save(net.Compress(x, net.Reshape(net.Greater(x, 0.5), [4]), axis=1))
    np.save(tmp_path / "x.npy", np.float32([[0, 1, 0, 0], [3, 0, 1, 2], [0, 0, 0, 0]]))
    reported("run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
    assert [each.tolist() for each in np.load(tmp_path / "y.npz").values()] == [[[1, 0, 0], [3, 1, 2], [0, 0, 0]]]


@pytest.mark.parametrize("flag", ["--output", "--json"])
def test_a_full_disk_names_the_file(tmp_path, flag):
    (tmp_path / "result").symlink_to("/dev/full")
    arguments = "--input", SHAPES_SAMPLES, "--limit", 1, "--backend", "float", flag, tmp_path / "result"
    assert "result: No space left" in refusal("run", SHAPES_MODEL, *arguments)


@pytest.mark.parametrize(("kib", "cause"), [(1 << 20, "lower memory.buffer_kib"), (128, "for the model")])
def test_running_out_of_memory_names_the_larger_need(net, tmp_path, monkeypatch, kib, cause):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr(Build, "simulate", exhausted)
    path = net.save(net.Relu(net.input(1, 4, 300, 300)))
    np.save(tmp_path / "x.npy", net.samples(1)[0])
    chip = "--chip", "tiny", "--set", f"memory.buffer_kib={kib}"
    assert cause in refusal("run", path, "--input", tmp_path / "x.npy", *chip)


def test_class_numbers_are_compared_as_equal_or_not(net):
    """As sizes, a near tie between the first class and the last would look like a large error."""
    path = net.save(net.ArgMax(net.Relu(net.input(1, 10, 50)), axis=2, keepdims=0))
    x = np.zeros((4, 10, 50), np.float32)
    x[..., 0], x[2, 3, 49] = 1, 1.0001
    report = gridbeat.compile(path).run(x, backend="reference").report
    assert any("in 97.5% of its values. The lowest is 90.0%, in sample 2." in note for note in report.notes)
    assert not any("far from" in warning for warning in report.warnings) and report.float_agreement is None
    x[1:3, :, 49] = 1.0001
    assert "far from the float model's in samples 1, 2 of 4" in warnings_of(x, path=path)[-1]


def test_a_sample_on_another_scale_is_named_for_a_quantised_file_too(net):
    path = net.save(net.DequantizeLinear(net.QuantizeLinear(net.input(1, 30), 0.03, np.int8(0)), 0.03, np.int8(0)))
    (x,) = net.samples(9)
    x[4] *= 255
    (warning,) = warnings_of(x, path=path)
    assert "in sample 4," in warning
