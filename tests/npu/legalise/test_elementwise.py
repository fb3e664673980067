import math

import numpy as np
import pytest
from support.runtimes import kinds_of, layers_of

FUNCTIONS = [
    ("Sigmoid", {}),
    ("Tanh", {}),
    ("Relu", {}),
    ("Abs", {}),
    ("Neg", {}),
    ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}),
    ("HardSwish", {}),
    ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
    *(("LeakyRelu", {"alpha": alpha}) for alpha in (0.1, -0.5, 3.0, -4.0)),
    *(("Elu", {"alpha": alpha}) for alpha in (0.0, 1.0, 2.5, 20.0, -1.0)),
]


def on_a_grid(reach):
    """Values that quantise exactly, so that only the function's own error is left."""
    return [(np.arange(-128, 128, dtype=np.float32) * np.float32(reach / 128)).reshape(1, 256)]


@pytest.mark.parametrize(("op", "attributes"), FUNCTIONS)
@pytest.mark.parametrize("reach", [1, 8, 512])
def test_functions_are_accurate_at_any_scale(net, op, attributes, reach):
    net.check(getattr(net, op)(net.input(1, 256), **attributes), x=on_a_grid(reach), steps=1.5)


SPELLINGS = {
    "silu": lambda n, x: n.Mul(x, n.Sigmoid(x)),
    "silu by exp": lambda n, x: n.Div(x, n.Add(n.Exp(n.Neg(x)), 1.0)),
    "quick gelu": lambda n, x: n.Mul(n.Sigmoid(n.Mul(x, 1.702)), x),
    "hard swish of paddle": lambda n, x: n.Div(n.Mul(x, n.Clip(n.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "hard swish of torch": lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)),
    "hard sigmoid of keras": lambda n, x: n.Mul(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 0.16667),
    "gelu of torch": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5),
    "gelu of tensorflow": lambda n, x: n.Mul(n.Mul(0.5, x), n.Add(1.0, n.Erf(n.Mul(x, 0.5**0.5)))),
    "gelu by tanh": lambda n, x: n.Mul(
        n.Mul(x, 0.5), n.Add(n.Tanh(n.Mul(n.Add(x, n.Mul(n.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))), 1.0)
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_function_spelt_out_is_one_layer(net, spelling):
    x = net.Mul(net.conv(net.input(1, 3, 5, 5), 3, 4), 1.5)
    assert kinds_of(net.check(SPELLINGS[spelling](net, x), steps=5)) == ["conv", "activation"]


def test_arithmetic_that_only_resembles_a_function_is_kept(net):
    x = net.input(1, 256)
    net.check(net.Min(net.Mul(x, net.Sigmoid(x)), 20.0), net.Mul(x, net.Sigmoid(net.Mul(x, 0.9))), x=on_a_grid(32))


@pytest.mark.parametrize("bounds", [(-0.5, ""), ("", 0.7), (0.2, 0.9), ("", ""), (-0.9, -0.3), (1.0, -1.0)])
def test_clip_with_bounds_as_inputs_either_of_them_absent(net, bounds):
    x = net.input(1, 3, 4, 4)
    net.check(
        net.Clip(x, *bounds), net.Clip(net.conv(x, 3, 4), *bounds), net.Clip(net.Relu(net.Neg(x)), *bounds), steps=9
    )


def test_clip_with_bounds_as_attributes(net):
    net.opset = 10
    net.check(net.Clip(net.input(1, 40), max=0.5))


@pytest.mark.parametrize("opset", [9, 11, 13])
@pytest.mark.parametrize("axis", [None, 1, 2, -1])
def test_softmax_on_four_axes_follows_its_opset(net, opset, axis):
    net.opset = opset
    x = net.Softmax(net.conv(net.input(1, 3, 2, 3), 3, 4), **{} if axis is None else {"axis": axis})
    net.check(x, x=net.samples(spread=2), steps=5)


SHAPES = [(1, 4, 3, 5), (1, 4, 1, 1), (1, 1, 3, 5), (1, 4, 3, 1), (1, 1, 1, 5), (1, 1, 1, 1)]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max", "Min", "PRelu"])
@pytest.mark.parametrize("shape", SHAPES)
def test_broadcasting_with_an_activation_or_a_constant_on_either_side(net, op, shape):
    x, other, apply = net.MaxPool(net.input(*SHAPES[0]), kernel_shape=[1, 1]), net.input(*shape), getattr(net, op)
    outputs = [apply(x, other), apply(x, net.random(*shape[1:]))]
    if op != "PRelu":
        outputs += [apply(other, x), apply(net.random(*shape), x), apply(other, net.random(*SHAPES[0]))]
    net.check(*outputs, steps=4)


def test_both_operands_may_broadcast_on_many_axes(net):
    net.check(
        net.Add(net.input(1, 2, 1, 3, 1, 4), net.input(1, 1, 3, 1, 2, 4)), net.Div("x0", 3 + net.random(3, 2, 4) ** 2)
    )


def test_squeeze_and_excite_moves_nothing(net):
    x = net.conv(net.input(1, 3, 6, 6), 3, 8)
    gate = net.HardSigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 8, 2)), 2, 8))
    assert kinds_of(net.check(net.Mul(x, gate))) == ["conv", "pool", "conv", "conv", "activation", "elementwise"]


def test_normalising_the_input_is_one_layer(net):
    x = net.Div(
        net.Sub(net.Cast(net.input(1, 5, 5, 3, dtype=np.uint8), to=1), [120.0, 110.0, 99.0]), [58.0, 57.0, 60.0]
    )
    graph = net.check(net.conv(net.Transpose(x, perm=[0, 3, 1, 2]), 3, 4, 3))
    assert [layer.name for layer in layers_of(graph)] == ["sub1", "conv4"]


def test_a_clip_without_bounds_does_not_swallow_the_gain_after_it(net):
    net.check(net.Mul(net.Clip(net.input(1, 20)), 3.0))


def test_an_input_that_is_clipped_at_once_spends_its_codes_inside_the_bounds(net):
    net.check(net.Clip(net.input(1, 500), -1.0, 1.0), x=net.samples(spread=30), steps=1)
