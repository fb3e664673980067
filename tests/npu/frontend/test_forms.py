"""The forms that ONNX files come in."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_models import assert_close
from support.runtimes import kinds_of, layers_of, run_onnxruntime, run_reference

from gridbeat import load_model
from gridbeat.errors import InputError, ModelError
from gridbeat.npu.graph import Signature


def classifier(net, declared=None, dtype=np.float32):
    def weights(*shape):
        return (net.random(*shape) / 3).astype(dtype)

    x = net.Relu(net.Conv(net.input(1, 3, 8, 6, declared=declared, dtype=dtype), weights(4, 3, 3, 3), weights(4)))
    x = net.Flatten(net.GlobalAveragePool(net.MaxPool(x, kernel_shape=[2, 2])))
    return net.Gemm(x, weights(5, 4), weights(5), transB=1)


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_opset(net, opset):
    output, x = classifier(net), net.samples()
    (expected,) = run_onnxruntime(net.save(output), x)
    net.opset = opset
    assert_close(run_reference(net.save(output), x, strict=True)[0][0], expected, 3)


@pytest.mark.parametrize("batch", [0, -1, "N", None])
def test_an_open_batch_however_it_is_written(net, batch):
    output, x = classifier(net), net.samples()
    (expected,) = run_onnxruntime(net.save(output), x)
    net.inputs[0] = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [batch, 3, 8, 6])
    model = load_model(net.save(output))
    assert (model.inputs, model.outputs[0].shape) == ((Signature("x0", (3, 8, 6), "float32"),), (5,))
    assert_close(run_reference(net.path, x)[0][0], expected, 3)


def test_a_zero_in_a_reshape_keeps_that_size(net):
    net.check(net.Sigmoid(net.Reshape(net.input(1, 3, 4, 2, declared=["N", 3, 4, 2]), [0, 0, -1])))


def test_unknown_sizes_come_from_the_samples_or_an_option(net):
    net.check(classifier(net, declared=["N", 3, "H", "W"]))
    assert load_model(net.path).inputs[0].shape == (3, -1, -1)
    for shape in ({"": (3, 9, 7)}, {"x0": (1, 3, 9, 7)}):
        assert layers_of(load_model(net.path, shape=shape).graph())[0].macs == 7 * 5 * 4 * 27
    with pytest.raises(ModelError, match=r"input 'x0' is 1x3x\?x\?; .*--shape"):
        load_model(net.path).graph()


@pytest.mark.parametrize(
    ("shape", "message"),
    [({"": (4, 9, 7)}, "4x9x7 does not suit"), ({"": (9, 7)}, "9x7 does not suit"), ({"y": (3, 9, 7)}, "are x0")],
)
def test_a_shape_that_does_not_suit_is_refused(net, shape, message):
    with pytest.raises(InputError, match=message):
        load_model(net.save(classifier(net, declared=["N", 3, "H", "W"])), shape=shape)


def test_a_fixed_batch_takes_any_number_of_samples(net):
    output, x = classifier(net), net.samples(7)
    (expected,) = run_onnxruntime(net.save(output), x)
    net.inputs[0] = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [4, 3, 8, 6])
    for batch, taken in ((1, 4), (8, 8)):
        (result,), graph = run_reference(net.save(output), x, batch=batch)
        assert graph.batch == taken
        assert_close(result, expected, 3)
    with pytest.raises(InputError, match="fixes the batch size at 4"):
        load_model(net.path, batch=6)


def test_a_batch_multiplies_the_work_but_not_the_weights(net):
    one, four = (
        layers_of(load_model(net.save(classifier(net) if n == 1 else "gemm5_0"), batch=n).graph()) for n in (1, 4)
    )
    assert [(layer.name, layer.macs * 4, len(layer.operations)) for layer in one] == [
        (layer.name, layer.macs, len(layer.operations)) for layer in four
    ]


def test_half_precision(net):
    net.check(classifier(net, dtype=np.float16))


def test_weights_in_constant_nodes_and_a_reshape_computed_from_the_shape(net):
    x = net.input(1, 3, 4, 4, declared=["N", 3, 4, 4])
    x = net.Conv(x, net.Constant(value=onnx.numpy_helper.from_array(net.random(2, 3, 1, 1))))
    batch = net.Unsqueeze(net.Gather(net.Shape(x), net.Constant(value_int=0)), [0])
    x = net.Reshape(x, net.Concat(batch, net.Constant(value_ints=[-1]), axis=0))
    assert kinds_of(net.check(net.MatMul(x, net.Mul(net.random(32, 3), 2.0)))) == ["conv", "dense"]


def test_a_branch_on_a_shape_is_taken_when_the_file_is_read(net):
    x = net.input(1, 6)
    branches = {
        f"{which}_branch": helper.make_graph(
            [helper.make_node(op, [x], [which])], which, [], [onnx.ValueInfoProto(name=which)]
        )
        for which, op in (("then", "Tanh"), ("else", "Sin"))
    }
    assert kinds_of(net.check(net.If(net.Equal(net.Size(x), 6), **branches))) == ["activation"]


def test_nodes_out_of_order_and_with_repeated_names(net):
    output = classifier(net)
    for node in net.nodes:
        node.name = ""
    net.nodes.reverse()
    x = net.samples()
    (expected,) = run_onnxruntime(net.save(output), x)
    for node in net.nodes:
        node.name = "same"
    (result,), graph = run_reference(net.save(output), x)
    assert_close(result, expected, 3)
    assert [layer.name for layer in layers_of(graph)] == ["same", "same#2", "same#3", "same#4"]


def test_outputs_that_are_an_input_a_constant_or_each_other(net):
    x = net.input(1, 5)
    y = net.Tanh(x)
    net.check(x, y, net.Identity(y), net.Identity(x), net.Identity(net.random(3)))


def test_external_data_is_used_and_its_absence_only_stops_a_run(net):
    output, x = classifier(net), net.samples()
    (expected,), graph = run_reference(net.save(output), x)
    net.save(output, save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.testing.assert_array_equal(run_reference(net.path, x)[0][0], expected)
    (net.path.parent / "weights.bin").unlink()
    model = load_model(net.path)
    assert [layer.macs for layer in layers_of(model.graph())] == [layer.macs for layer in layers_of(graph)]
    with pytest.raises(ModelError, match=r"'weights\.bin', which is missing"):
        model.require_weights()


def mixed_network(net):
    x = net.input(1, 3, 8, 8)
    a = net.LeakyRelu(net.conv(x, 3, 6, 3, pads=[1] * 4), alpha=0.2)
    b = net.Relu(net.conv(a, 6, 6, 3, group=6, pads=[1] * 4))
    c = net.Concat(net.Mul(net.Add(a, b), net.Sigmoid(b)), a, axis=1)
    c = net.AveragePool(net.MaxPool(c, kernel_shape=[2, 2]), kernel_shape=[3, 3], strides=[2, 2])
    c = net.Gemm(net.Reshape(net.GlobalAveragePool(c), [1, 12]), net.random(7, 12) / 3, net.random(7), transB=1)
    net.save(output := net.Softmax(net.MatMul(c, net.random(7, 5) / 3)))
    model = onnx.shape_inference.infer_shapes(onnx.load(net.path))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [1, 5]))
    onnx.save(model, net.path)
    return net.path


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("kind", "per_channel"), [("QInt8", True), ("QInt8", False), ("QUInt8", False), ("QUInt8", True)]
)
def test_what_onnxruntimes_quantiser_writes(net, form, kind, per_channel):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    source, (x,), path = mixed_network(net), net.samples(8), net.path.with_name("quantised.onnx")
    feeds, kind = ({"x0": sample[None]} for sample in x), quantization.QuantType[kind]
    options = {"per_channel": per_channel, "activation_type": kind, "weight_type": kind}
    quantization.quantize_static(source, path, Reader(), quantization.QuantFormat[form], **options)
    assert not load_model(path).needs_calibration
    assert_close(run_reference(path, x, strict=True)[0][0], run_onnxruntime(path, x)[0], 6)


@pytest.mark.parametrize("fused", [False, True])
def test_dynamic_quantisation_runs_on_the_chip_with_calibrated_scales(net, fused):
    import onnxruntime
    from onnxruntime import quantization

    source, (x,), path = mixed_network(net), net.samples(8), net.path.with_name("quantised.onnx")
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    (expected,) = run_onnxruntime(path, x)
    if fused:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(source)
        onnxruntime.InferenceSession(str(path), options)
        assert any(node.domain == "com.microsoft" for node in onnx.load(source).graph.node)
    assert_close(run_reference(source if fused else path, x, strict=True)[0][0], expected, 6)


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -7), (np.uint8, 131)])
def test_a_quantised_layer_is_within_one_step_of_onnxruntime(net, dtype, zero_point):
    x = net.DequantizeLinear(net.input(1, 8, 9, 9, dtype=dtype), 0.02, dtype(zero_point))
    codes = net.rng.integers(0, 256, (5, 8, 3, 3)).astype(dtype)
    x = net.Conv(
        x,
        net.DequantizeLinear(codes, 0.004, dtype(zero_point)),
        net.DequantizeLinear(np.int32([9, -800, 0, 5, 4000]), 8e-5),
    )
    assert kinds_of(net.check(net.QuantizeLinear(x, 0.1, dtype(zero_point)), steps=1)) == ["conv"]


@pytest.mark.parametrize("window", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [10, 12]}])
def test_a_transposed_convolution_that_works_out_its_own_padding(net, window):
    net.check(net.ConvTranspose(net.input(1, 2, 5, 6), net.random(2, 3, 3, 3), strides=[2, 2], **window))
