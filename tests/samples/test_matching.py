import numpy as np
import pytest

from gridbeat.errors import InputError
from gridbeat.npu.graph import Signature
from gridbeat.samples import match_inputs

NCHW = np.random.default_rng(0).random((5, 3, 6, 8), np.float32)


def matched(x, shape=(3, 6, 8), dtype="float32"):
    return np.asarray(match_inputs(x, [Signature("image", shape, dtype)])["image"])


@pytest.mark.parametrize(
    "x",
    [
        NCHW.astype(np.float64),
        NCHW.astype(">f4"),
        NCHW.transpose(0, 2, 3, 1),
        NCHW[:, None],
        NCHW.tolist(),
        {"x": NCHW, "y": np.arange(5)},
        {"image": NCHW, "x": 0},
        {"arr_0": NCHW},
    ],
    ids=["float64", "big-endian", "NHWC", "batch axis kept", "lists", "x and y", "by name", "the only array"],
)
def test_samples_in_another_form_give_the_same_values(x):
    np.testing.assert_array_equal(matched(x), NCHW, strict=True)


def test_one_sample_may_lack_its_first_axis():
    np.testing.assert_array_equal(matched(NCHW[0]), NCHW[:1])
    np.testing.assert_array_equal(matched(NCHW[0].transpose(1, 2, 0), (3, -1, -1)), NCHW[:1])


def test_channels_first_suits_a_channels_last_model():
    np.testing.assert_array_equal(matched(NCHW, (6, 8, 3)), NCHW.transpose(0, 2, 3, 1))


def test_a_single_channel_may_be_left_out():
    np.testing.assert_array_equal(matched(NCHW[:, 0], (1, 6, 8)), NCHW[:, :1])


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_whole_numbers_in_range_are_narrowed(dtype):
    np.testing.assert_array_equal(matched(dtype([[-128, 127]]), (2,), "int8"), np.int8([[-128, 127]]), strict=True)


@pytest.mark.parametrize(
    ("x", "shape", "dtype", "message"),
    [
        (NCHW.transpose(0, 1, 3, 2), (3, 6, 8), "float32", r"shape \(5, 3, 8, 6\).*needs \(samples, 3, 6, 8\)"),
        (NCHW.reshape(5, -1), (3, 6, 8), "float32", "needs"),
        (NCHW[:0], (3, 6, 8), "float32", "empty"),
        ([[0.0], [np.nan]], (1,), "float32", "NaN in sample 1"),
        ([[1e300]], (1,), "float32", "1e.300 in sample 0"),
        (np.float16([[np.inf]]), (1,), "float32", "inf in sample 0"),
        ([[0.5]], (1,), "int8", "is float64, but the model takes int8"),
        ([[0.0], [1.0]], (1,), "uint8", "is float64, but the model takes uint8"),
        ([[255.0]], (1,), "int8", "255.0 in sample 0"),
        (np.uint8([[3]]), (1,), "int8", "subtract 128"),
        ([[1], [200]], (1,), "int8", "200 in sample 1"),
        ([["1"]], (1,), "float32", "real numbers"),
        ([[1], [1, 2]], (1,), "float32", "differ in shape"),
        ({"a": NCHW, "b": NCHW}, (3, 6, 8), "float32", "named 'a', 'b'"),
    ],
)
def test_what_would_be_misread_is_refused(x, shape, dtype, message):
    with pytest.raises(InputError, match=message):
        matched(x, shape, dtype)


def test_several_inputs_need_their_names_and_equal_counts():
    inputs = [Signature(name, (2,), "float32") for name in "ab"]
    with pytest.raises(InputError, match="arrays 'a', 'b'"):
        match_inputs(np.zeros((1, 2)), inputs)
    with pytest.raises(InputError, match="'a' has 1, 'b' has 3"):
        match_inputs({"a": np.zeros((1, 2)), "b": np.zeros((3, 2))}, inputs)
