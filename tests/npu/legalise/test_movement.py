"""Operators that only move values must give exactly onnxruntime's result, whatever layout they meet."""

import math

import numpy as np
import pytest
from support.onnx_models import Net
from support.runtimes import kinds_of, layers_of

from gridbeat.npu.graph import Copy, Swap


def operations_of(graph):
    return [operation for layer in layers_of(graph) for operation in layer.operations]


def random_factors(rng, total):
    factors = []
    for _ in range(rng.integers(1, 4)):
        factors.append(int(rng.choice([d for d in range(1, total + 1) if total % d == 0])))
        total //= factors[-1]
    return [*factors, total]


def random_move(net, x, shape):
    rng = net.rng
    axis = int(rng.integers(len(shape)))
    size = shape[axis]

    def resized(new):
        return [*shape[:axis], new, *shape[axis + 1 :]]

    match rng.integers(9 if math.prod(shape) < 3000 else 5):
        case 0 | 1:
            order = rng.permutation(len(shape)).tolist()
            return net.Transpose(x, perm=order), [shape[a] for a in order]
        case 2 | 3:
            factors = random_factors(rng, math.prod(shape))
            return net.Reshape(x, factors), factors
        case 4:
            start, step = int(rng.integers(size)), int(rng.choice([1, 1, 2, -1, -3]))
            sliced = net.Slice(x, [start], [999999 * step], [axis], [step])
            return sliced, resized(len(range(size)[start::step]))
        case 5:
            indices = rng.integers(-size, size, rng.integers(1, 12))
            return net.Gather(x, indices, axis=axis), resized(len(indices))
        case 6:
            return net.Concat(x, net.Gather(x, [size - 1, 0], axis=axis), axis=axis), resized(size + 2)
        case 7:
            mode = rng.choice(["constant", "edge", "reflect"] if size > 2 else ["constant", "edge"])
            return net.Pad(x, [2, 1], np.int8(7), [axis], mode=str(mode)), resized(size + 3)
    return net.Tile(x, [2 if a == axis else 1 for a in range(len(shape))]), resized(2 * size)


@pytest.mark.parametrize("seed", range(150))
def test_any_chain_of_moves_between_two_poolings_is_exact(tmp_path, seed):
    net = Net(tmp_path, seed=seed)
    shape = [1, int(net.rng.choice([1, 3, 6, 20, 72])), *net.rng.integers(1, 7, 2).tolist()]
    x = net.MaxPool(net.input(*shape, dtype=np.int8), kernel_shape=[1, 1])
    for _ in range(net.rng.integers(1, 6)):
        x, shape = random_move(net, x, shape)
    image = net.Reshape(x, [1, shape[0], -1, shape[-1]])
    net.check(x, net.MaxPool(image, kernel_shape=[1, 1]), steps=0)


def test_transposes_at_the_ends_cost_nothing(net):
    x = net.Transpose(net.input(1, 6, 5, 3), perm=[0, 3, 1, 2])
    assert kinds_of(net.check(net.Transpose(net.conv(x, 3, 4, 3), perm=[0, 2, 3, 1]))) == ["conv"]


@pytest.mark.parametrize(("function", "kinds"), [("Relu", []), ("Sigmoid", ["activation"]), ("Elu", ["activation"])])
def test_transposes_left_around_an_activation_cost_nothing(net, function, kinds):
    x = net.Transpose(net.conv(net.input(1, 3, 6, 5), 3, 8, 3), perm=[0, 2, 3, 1])
    x = net.Transpose(getattr(net, function)(x), perm=[0, 3, 1, 2])
    assert kinds_of(net.check(net.conv(x, 8, 4, 3), steps=4)) == ["conv", *kinds, "conv"]


def test_a_flatten_before_a_dense_layer_moves_nothing(net):
    x = net.Flatten(net.Relu(net.conv(net.input(1, 3, 6, 5), 3, 8)))
    assert kinds_of(net.check(net.Gemm(x, net.random(10, 240), net.random(10), transB=1))) == ["conv", "dense"]


def shuffled(net):
    x = net.Reshape(net.conv(net.input(1, 3, 5, 5), 3, 24), [1, 3, 8, 5, 5])
    return net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3, 4]), [1, 24, 5, 5])


def test_a_channel_shuffle_is_folded_into_the_next_weights(net):
    assert kinds_of(net.check(net.conv(shuffled(net), 24, 4, 3))) == ["conv", "conv"]


def test_a_channel_shuffle_before_a_depthwise_layer_is_one_pass_through_the_arrays(net):
    _, move, _ = layers_of(net.check(net.conv(shuffled(net), 24, 24, 3, group=24)))
    assert (move.kind, move.macs, [type(operation).__name__ for operation in move.operations]) == ("move", 0, ["Conv"])


def test_exchanging_pixels_with_many_channels_is_one_swap(net):
    x = net.MatMul(net.input(1, 70, 8), net.random(8, 80))
    graph = net.check(net.MatMul(net.Transpose(x, perm=[0, 2, 1]), net.random(70, 4)))
    assert sum(isinstance(operation, Swap) for operation in operations_of(graph)) == 1


def test_doubling_an_image_is_one_piece(net):
    graph = net.check(net.Resize(net.conv(net.input(1, 3, 9, 7), 3, 8), "", [1.0, 1.0, 2.0, 2.0]))
    assert [len(operation.pieces) for operation in operations_of(graph) if isinstance(operation, Copy)] == [1]


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_picks_the_same_pixels(net, transform, rounding):
    x = net.input(1, 2, 6, 10, dtype=np.uint8)
    modes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    by_size = [net.Resize(x, "", "", [1, 2, *size], **modes) for size in ((13, 4), (1, 30), (6, 10))]
    net.check(*by_size, net.Resize(x, "", [1.0, 1.0, 1.5, 0.6], **modes), steps=0)


@pytest.mark.parametrize(("opset", "op"), [(9, "Upsample"), (10, "Resize")])
def test_resize_before_opset_11(net, opset, op):
    net.opset, x = opset, net.input(1, 2, 5, 10)
    net.check(getattr(net, op)(x, [1.0, 1.0, 2.5, 3.0 if op == "Upsample" else 0.7]), steps=0.51)


def test_concat_brings_its_parts_to_one_scale(net):
    x = net.input(1, 3, 4, 4)
    parts = net.Split(
        net.Concat(x, net.Mul(net.conv(x, 3, 5), 3.0), net.random(1, 2, 4, 4), axis=1), [4, 6], axis=1, outputs=2
    )
    net.check(*parts)


def test_zero_padding_before_a_convolution_is_folded_into_it(net):
    x = net.Transpose(net.Pad(net.input(1, 7, 6, 3), [0, 0, 1, 0, 0, 2, 1, 0]), perm=[0, 3, 1, 2])
    assert kinds_of(net.check(net.conv(x, 3, 4, 3, strides=[2, 2], pads=[1, 0, 0, 1]))) == ["conv"]


@pytest.mark.parametrize("fill", [0.0, -9.0, -np.inf, float(np.finfo(np.float32).min)])
def test_padding_before_max_pooling_takes_part_in_it(net, fill):
    x = net.Pad(net.Sub(net.input(1, 2, 5, 5), 4.0), [0, 0, 1, -1, 0, 0, 1, 1], fill)
    net.check(net.MaxPool(x, kernel_shape=[2, 2]))


@pytest.mark.parametrize("first", [0, 1])
def test_every_other_channel_is_picked_by_the_next_weights(net, first):
    x = net.Slice(net.conv(net.input(1, 3, 5, 5), 3, 24), [first], [24], [1], [2])
    layers = layers_of(net.check(net.conv(x, 12, 12)))
    assert [(layer.kind, layer.macs) for layer in layers] == [("conv", 25 * 3 * 24), ("conv", 25 * 12 * 12)]
