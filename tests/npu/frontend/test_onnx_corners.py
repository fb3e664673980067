"""Valid ONNX files that use the format's less common corners."""

import shlex

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.commands import printed, refusal, reported
from support.onnx_models import assert_close
from support.runtimes import kinds_of, run_onnxruntime, run_reference

from gridbeat import load_model
from gridbeat.errors import InputError, ModelError

MICROSOFT = {"domain": "com.microsoft"}


def function(net, name, op, default, **given):
    """One node, whose attribute `alpha` is the function's."""
    node = helper.make_node(op, ["in"], ["out"], **given)
    node.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    node.attribute[-1].ref_attr_name = "alpha"
    opsets = [helper.make_opsetid("", net.opset), helper.make_opsetid("local", 1)]
    stated = {"attribute_protos": [helper.make_attribute("alpha", default)]} if default else {"attributes": ["alpha"]}
    net.functions.append(helper.make_function("local", name, ["in"], ["out"], [node], opsets, **stated))
    net.domains = ["local"]


@pytest.mark.parametrize(
    ("called", "given", "slope"), [("Inner", {}, 0.5), ("Inner", {"alpha": 0.2}, 0.2), ("Outer", {}, 0.5)]
)
def test_a_function_takes_its_attributes_default(net, called, given, slope):
    function(net, "Inner", "LeakyRelu", 0.5)
    function(net, "Outer", "Inner", None, domain="local")
    call = getattr(net, called)
    path, (x,) = net.save(call(call(net.input(1, 50), domain="local", **given), domain="local", **given)), net.samples()
    np.testing.assert_allclose(run_reference(path, x, strict=True)[0][0], np.maximum(x, slope**2 * x), atol=0.04)


def branch(x, gain):
    constant = numpy_helper.from_array(gain, "gain")
    result = helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, (1, len(gain)))
    return helper.make_graph([helper.make_node("Mul", [x, "gain"], ["result"])], "branch", [], [result], [constant])


def test_the_branches_of_two_constant_ifs_may_share_names(net):
    x = net.input(1, 9)
    chosen = [
        net.If(way, then_branch=branch(x, net.random(9)), else_branch=branch(x, net.random(9))) for way in (True, False)
    ]
    net.check(net.Sub(*chosen))


def test_external_data_may_be_in_a_subgraph_or_an_attribute(net):
    x = net.Add(net.input(1, 9), net.ConstantOfShape([9], value=numpy_helper.from_array(np.float32([0.5]), "half")))
    condition = net.Greater(net.ReduceSum(x, keepdims=0), -100.0)
    result = net.If(condition, then_branch=branch(x, net.random(9)), else_branch=branch(x, net.random(9)))
    samples = net.samples()
    expected = run_reference(net.save(result), samples)[0]
    net.save(result, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    np.testing.assert_array_equal(run_reference(net.path, samples)[0], expected)


def test_external_int4_needs_no_length(net):
    net.opset = 21
    codes = net.rng.integers(-8, 8, (7, 5)).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    result, samples = net.MatMul(net.input(1, 7), net.DequantizeLinear(codes, 0.1)), net.samples()
    expected = run_reference(net.save(result), samples)[0]
    weights = net.constants[0]
    net.path.with_name("w.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "w.bin")
    weights.ClearField("raw_data")
    np.testing.assert_array_equal(run_reference(net.save(result), samples)[0], expected)


ON_CHIP = {
    "SAME with output_padding": lambda net, x: net.ConvTranspose(
        x, net.random(4, 2, 3, 3), auto_pad="SAME_UPPER", output_padding=[1, 1], strides=[2, 2]
    ),
    "axes": lambda net, x: net.Resize(x, "", [0.7, 1.3], axes=[3, 2]),
    "an omitted input before a softmax": lambda net, x: net.Softmax(net.Resize(x, "", [1.0, 1.0, 2.0, 2.0]), axis=1),
    "bilinear, by phases": lambda net, x: net.Resize(x, "", [1.0, 1.0, 2.0, 4.0], mode="linear"),
    "bilinear, an axis at a time": lambda net, x: net.Resize(
        x, "", "", [1, 4, 37, 23], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "scales that change no size": lambda net, x: net.Resize(x, "", [1.0, 1.0, 1.09, 1.09], mode="linear"),
    "an empty part": lambda net, x: net.Concat(net.Slice(x, [0], [0], [1]), net.Relu(x), axis=1),
    "a sequence of equal parts": lambda net, x: net.conv(net.SequenceAt(net.SplitToSequence(x, 3, axis=1), -1), 1, 3),
    "a sequence of given parts": lambda net, x: net.SequenceAt(net.SplitToSequence(x, [3, 7], axis=-1), 1),
    "a sequence stacked on another axis": lambda net, x: net.ConcatFromSequence(
        net.SplitToSequence(x, axis=1, keepdims=0), axis=-1, new_axis=1
    ),
    "a sequence built up": lambda net, x: net.ConcatFromSequence(
        net.SequenceInsert(net.SequenceInsert(net.SequenceEmpty(), net.Tanh(x)), net.Neg(x), -1), axis=2
    ),
    "a sequence's length": lambda net, x: net.Gather(x, net.SequenceLength(net.SequenceConstruct(x, x)), axis=1),
    "a table that holds no anchors": lambda net, x: net.Concat(
        *[net.Div(net.conv(x, 4, 4), 2 + net.random(4, 10, 1) / 4)] * 2, axis=2
    ),
}
ON_HOST = {
    "its antialias is 1": lambda net, x: net.Resize(x, "", [1.0, 1.0, 0.5, 0.5], mode="linear", antialias=1),
    "it crops its whole input away": lambda net, x: net.Pad(x, [0, 0, 0, -10, 0, 0, 0, 2], 1.5),
}


@pytest.mark.parametrize("form", ON_CHIP)
def test_a_form_runs_on_the_chip(net, form):
    assert "host" not in kinds_of(net.check(ON_CHIP[form](net, net.input(1, 4, 10, 10)), strict=False, steps=4))


@pytest.mark.parametrize("reason", ON_HOST)
def test_a_form_runs_on_the_host_and_the_warning_says_why(net, reason):
    net.check(ON_HOST[reason](net, net.input(1, 4, 10, 10)), strict=False, steps=0)
    assert reason in load_model(net.path).warnings[0]


def test_an_attribute_that_no_translation_states_is_refused_by_name(net):
    with pytest.raises(ModelError, match="attribute: novel"):
        load_model(net.save(net.QuickGelu(net.input(1, 4), novel=1, **MICROSOFT)), strict=True)


def test_an_old_batch_normalisation_with_five_outputs_is_training(net):
    net.opset = 9
    result, *_ = net.BatchNormalization(net.input(1, 3, 8), *np.abs(net.random(4, 3)), outputs=5)
    assert kinds_of(net.check(result, strict=False, steps=0)) == ["host"]


@pytest.mark.parametrize("op", ["Conv", "MaxPool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_window_that_is_larger_than_its_input_is_refused(net, op, stride):
    weights = [net.random(4, 3, 3, 3)] * (op == "Conv")
    result = getattr(net, op)(net.input(1, 3, 2, 2), *weights, kernel_shape=[3, 3], strides=[stride] * 2)
    assert f"({op}) has a window of 3x3 that does not fit" in refusal("estimate", net.save(result))


def test_a_quantised_average_counts_what_hangs_over_its_padding(net):
    window = {"kernel_shape": [3, 3], "pads": [1, 0, 0, 1], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    x = net.input(1, 6, 8, 7, dtype=np.uint8)
    net.check(net.QLinearAveragePool(x, 0.05, np.uint8(120), 0.04, np.uint8(110), **window, **MICROSOFT), steps=1)


def test_a_reshape_may_follow_a_pool_whose_last_window_inference_miscounts(net):
    pooled = net.MaxPool(net.input(1, 1, 8, 5), kernel_shape=[1, 2], strides=[2, 2], ceil_mode=1)
    rows = net.Reshape(pooled, net.Concat([1, -1], net.Shape(pooled, start=2, end=3), axis=0))
    path, (x,) = net.save(net.Tanh(rows)), net.samples()
    expected = np.pad(x[:, 0, ::2], [(0, 0), (0, 0), (0, 1)], "edge").reshape(4, 4, 3, 2).max(axis=3)
    np.testing.assert_allclose(run_reference(path, x, strict=True)[0][0], np.tanh(expected).reshape(4, 3, 4), atol=0.03)


@pytest.mark.parametrize(("rows", "columns"), [((4,), ()), ((1, 4, 1), (1, 1, 3)), ((), (1, 1, 3))])
def test_a_quantised_product_may_have_a_scale_for_each_row_or_matrix(net, rows, columns):
    """By the specification's formula, since onnxruntime takes none of these rows."""
    x, codes = net.input(1, 4, 5, dtype=np.uint8), net.rng.integers(0, 256, (1, 5, 3), np.uint8)
    left, right = (net.rng.uniform(0.005, 0.03, shape).astype(np.float32) for shape in (rows, columns))
    middles = [np.full(shape, 128, np.uint8) for shape in (rows, columns, ())]
    path = net.save(net.QLinearMatMul(x, left, middles[0], codes, right, middles[1], 0.1, middles[2]))
    (samples,) = net.samples()
    real = ((samples - 128.0) * left.reshape(-1, 1)) @ ((codes - 128.0) * right)
    np.testing.assert_array_equal(run_reference(path, samples)[0][0], np.clip(np.rint(real / 0.1) + 128, 0, 255))


@pytest.mark.parametrize("with_zero_point", [True, False])
def test_a_dynamic_convolution_with_a_bias_is_on_the_chip_if_its_scale_cancels(net, with_zero_point):
    codes, scale, zero_point = net.DynamicQuantizeLinear(net.input(1, 2, 5, 5), outputs=3)
    weights = net.rng.integers(0, 256, (3, 2, 3, 3), np.uint8)
    sums = net.ConvInteger(codes, weights, zero_point if with_zero_point else "", np.uint8(128))
    unit = net.Mul(scale, 0.01)
    bias = net.Cast(net.Floor(net.Div(net.random(3, 1, 1), unit)), to=onnx.TensorProto.INT32)
    graph = net.check(net.Mul(net.Cast(net.Add(sums, bias), to=onnx.TensorProto.FLOAT), unit), strict=False)
    assert set(kinds_of(graph)) == ({"conv"} if with_zero_point else {"host"})


def test_until_ends_the_model_at_tensors_or_layers_and_reads_no_further(net):
    first = net.conv(net.input(1, 3, 5, 5), 3, 4)
    second = net.Sigmoid(first)
    path = net.save(net.Mystery(second, net.input(1, 2), **MICROSOFT))
    report = reported("estimate", path, "--until", second, "--until", "conv0")
    assert [layer["name"] for layer in report["layers"]] == ["conv0", "sigmoid1"]
    model = load_model(path, until=[second, "conv0"])
    assert [each.name for each in (*model.inputs, *model.outputs)] == ["x0", second, first]
    with pytest.raises(InputError, match=r"--until 'sigmod1'.*nearest names are 'sigmoid1'"):
        load_model(path, until="sigmod1")


def test_a_transposed_convolution_that_crops_everything_is_refused(net):
    result = net.ConvTranspose(net.input(1, 4, 1, 1), net.random(4, 2, 2, 2), pads=[1] * 4)
    assert "(ConvTranspose) crops its whole result away" in refusal("estimate", net.save(result))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_a_same_pool_with_a_stride_longer_than_its_window_starts_at_the_first_pixel(net, op, mode):
    result = getattr(net, op)(net.input(1, 3, 8, 7), kernel_shape=[1, 1], strides=[2, 4], auto_pad=mode)
    (x,) = net.samples()
    assert_close(run_reference(net.save(result), x, strict=True)[0][0], x[..., ::2, ::4], steps=1)


def test_a_sequence_read_at_a_position_from_the_data_runs_on_the_host(net):
    x = net.input(1, 3, 4)
    position = net.ArgMax(net.Gather(net.Reshape(x, [12]), [0, 1, 2]), keepdims=0)
    path, samples = net.save(net.SequenceAt(net.SplitToSequence(x, axis=1), position)), net.samples()
    (result,), graph = run_reference(path, samples)
    assert "host" in kinds_of(graph)
    assert_close(result.reshape(4, 4), run_onnxruntime(path, samples)[0].reshape(4, 4), steps=1)


NOT_NUMBERS = {
    "a map": lambda net, x: net.ZipMap(x, classlabels_int64s=[0, 1, 2], domain="ai.onnx.ml"),
    "a sequence": lambda net, x: net.SequenceConstruct(x, x),
    "text": lambda net, x: net.Gather(np.array(["a", "b", "c"], object), net.ArgMax(x, axis=1)),
    "a custom operator's": lambda net, x: net.Mystery(x, **MICROSOFT),
}


@pytest.mark.parametrize("backend", ["sim", "float"])
@pytest.mark.parametrize("form", NOT_NUMBERS)
def test_an_output_that_cannot_be_had_is_refused_with_a_cut_that_runs(net, tmp_path, form, backend):
    net.domains.append("ai.onnx.ml")
    path = net.save(NOT_NUMBERS[form](net, net.MatMul(net.input(1, 5), net.random(5, 3))))
    np.save(tmp_path / "x.npy", net.samples()[0])
    arguments = "run", path, "--input", tmp_path / "x.npy", "--backend", backend
    message, _, advice = refusal(*arguments).partition("To end the model before it, give ")
    assert advice and "fault" not in message
    printed(*arguments, *shlex.split(advice))


def test_a_resize_that_keeps_its_aspect_ratio_takes_a_negative_axis(net, tmp_path):
    resized = net.Resize(net.input(1, 4, 4), "", "", [8], axes=[-1], keep_aspect_ratio_policy="not_larger")
    path, (x,) = net.save(net.Neg(resized)), net.samples()
    np.save(tmp_path / "x.npy", x)
    report = reported("run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz", "--strict")
    assert_close(*np.load(tmp_path / "y.npz").values(), -x.repeat(2, axis=-1), steps=2)
    assert any("ignores the negative axes" in note for note in report["notes"])
