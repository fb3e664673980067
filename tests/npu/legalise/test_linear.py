import numpy as np
import pytest
from support.onnx_models import Net
from support.runtimes import kinds_of, layers_of, run_onnxruntime

import gridbeat


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("size", [(7, 8), (10, 5)])
@pytest.mark.parametrize("kernel", [2, 3, 4])
def test_automatic_padding_with_stride_2(net, mode, size, kernel):
    x, window = net.input(1, 3, *size), {"auto_pad": mode, "strides": [2, 2]}
    pools = (pool(x, kernel_shape=[kernel] * 2, **window) for pool in (net.MaxPool, net.AveragePool))
    net.check(net.conv(x, 3, 4, kernel, **window), *pools)


@pytest.mark.parametrize("opset", [10, 19, 22])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1), (2, 3, 0)])
def test_pooling_with_ceil_mode(net, opset, kernel, stride, pad):
    net.opset, x = opset, net.Add(net.input(1, 2, 8, 5), 2.0)
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "ceil_mode": 1}
    averages = (net.AveragePool(x, count_include_pad=counts, **window) for counts in (0, 1))
    net.check(net.MaxPool(x, **window), *averages)


def test_depth_multiplier_8_is_a_depthwise_layer(net):
    (layer,) = layers_of(net.check(net.conv(net.input(1, 3, 7, 7), 3, 24, 3, group=3, pads=[1] * 4)))
    assert (layer.kind, layer.macs) == ("depthwise", 7 * 7 * 24 * 9)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(25))
def test_any_convolution_in_one_or_two_dimensions(tmp_path, op, seed):
    net = Net(tmp_path, seed=seed)
    rank, groups, depth, filters = net.rng.integers(1, [3, 4, 4, 4]).tolist()
    kernel, strides, dilations = net.rng.integers(1, [[5], [4], [3]], (3, rank)).tolist()
    window = {"strides": strides, "dilations": dilations, "pads": net.rng.integers(0, 3, 2 * rank).tolist()}
    x = net.input(1, groups * depth, *net.rng.integers(7, 10, rank).tolist())
    weights = net.random(groups * filters, depth, *kernel)
    if op == "ConvTranspose":
        weights = net.random(groups * depth, filters, *kernel)
        window["output_padding"] = net.rng.integers(0, strides).tolist()
    net.check(net.Relu(getattr(net, op)(x, weights, net.random(groups * filters), group=groups, **window)), steps=4)


def test_a_transposed_convolution_multiplies_no_inserted_zeros(net):
    x = net.ConvTranspose(net.input(1, 3, 5, 5), net.random(3, 4, 2, 2), strides=[2, 2])
    layer = layers_of(net.check(net.conv(x, 4, 2, 3)))[0]
    assert layer.macs == layer.operations[0].weights.size * layer.operations[0].output.pixels == 25 * 3 * 4 * 4


def test_batch_norm_bias_and_clip_are_folded_into_the_convolution(net):
    gains = np.array([1.5, -2, 0, 0.3], np.float32)
    x = net.BatchNormalization(
        net.conv(net.input(1, 3, 6, 6), 3, 4, 3), gains, *net.random(2, 4), net.random(4) ** 2 + 1
    )
    x = net.Clip(net.Div(net.Add(x, net.random(4, 1, 1)), 2.0), -1.0, 1.5)
    assert kinds_of(net.check(x, steps=4)) == ["conv"]


def test_a_value_with_two_readers_is_not_changed_by_either(net):
    x = net.conv(net.input(1, 3, 4, 4), 3, 4)
    net.check(x, net.Relu(x), net.Mul(x, net.random(4, 1, 1)))


def test_a_filter_of_zeros_keeps_its_bias(net):
    weights = net.random(3, 2, 1, 1) * np.array([0, 1e-12, 1], np.float32).reshape(3, 1, 1, 1)
    net.check(net.Conv(net.input(1, 2, 4, 4), weights, [2.0, -3.0, 0.0]))


@pytest.mark.parametrize(
    ("left", "right"), [((1, 5, 6), (1, 6, 7)), ((1, 2, 3, 5, 6), (1, 1, 3, 6, 2)), ((1, 4, 1, 6), (1, 6, 1))]
)
def test_products_of_two_activations_or_an_activation_and_any_constant(net, left, right):
    a, b = net.input(*left), net.input(*right)
    constants = net.MatMul(a, net.random(*right)), net.MatMul(net.random(*left), b)
    matrices = net.MatMul(net.random(3, 6), b), net.MatMul(a, net.random(6)), net.MatMul(net.random(6), b)
    net.check(net.MatMul(a, b), *constants, *matrices, steps=5)


def test_attention_runs_wholly_on_the_chip(net):
    x = net.input(1, 10, 16)

    def heads(order):
        return net.Transpose(net.Reshape(net.MatMul(x, net.random(16, 16) / 4), [1, 10, 2, 8]), perm=order)

    scores = net.Softmax(net.Div(net.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 8**0.5), axis=-1)
    mixed = net.Reshape(net.Transpose(net.MatMul(scores, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3]), [1, 10, 16])
    graph = net.check(net.Add(x, net.MatMul(mixed, net.random(16, 16) / 4)), steps=5)
    assert sum(layer.macs for layer in layers_of(graph)) == 4 * 10 * 16 * 16 + 2 * 2 * 10 * 10 * 8


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceMax"])
@pytest.mark.parametrize("axes", [[1], [2], [3], [2, 3], [1, 3], [1, 2, 3]])
def test_reductions_over_any_axes(net, op, axes):
    x = net.Relu(net.conv(net.input(1, 3, 4, 5), 3, 6))
    net.check(getattr(net, op)(x, axes), getattr(net, op)(x, axes, keepdims=0), steps=5)


@pytest.mark.parametrize(("strides", "dilations", "pads"), [(1, 1, 0), (2, 1, 2), (3, 2, 4), (1, 2, 3)])
def test_a_transposed_convolution_counts_the_products_that_reach_an_output(net, strides, dilations, pads):
    window = {"strides": [strides, 2], "dilations": [dilations, 1], "pads": [pads, 0, 1, 2]}
    path = net.save(net.ConvTranspose(net.input(1, 2, 5, 4), np.ones((2, 3, 3, 3)), **window))
    (products,) = run_onnxruntime(path, np.ones((1, 2, 5, 4), np.float32))
    assert gridbeat.estimate(path).macs == products.sum()
