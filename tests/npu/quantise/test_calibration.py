import dataclasses

import numpy as np
import pytest
from support.runtimes import layers_of, run_onnxruntime, run_reference

from gridbeat import load_model
from gridbeat.errors import InputError
from gridbeat.npu.graph import Copy, Pointwise, inputs_of
from gridbeat.npu.quantise.calibration import measure


@pytest.mark.parametrize("method", ["minmax", "percentile"])
def test_ranges_are_those_of_all_the_samples_together(method):
    values = np.random.default_rng(0).standard_cauchy((10, 20_000))
    ordered, left_out = np.sort(values.ravel()), 20 * (method == "percentile")
    low, high = measure(({"x": row} for row in values), len(values), method)["x"]
    assert (low, high) == (ordered[left_out], ordered[-1 - left_out])


def test_percentile_calibration_is_not_ruined_by_an_outlier(net):
    path, (x,) = net.save(net.conv(net.input(1, 3, 32, 32), 3, 4)), net.samples(32)
    spoilt = x.copy()
    spoilt[0, 0, 0, 0] = 300
    (expected,) = run_onnxruntime(path, x)
    errors = {
        method: np.abs(run_reference(path, x, calibration=spoilt, calibration_method=method)[0][0] - expected).mean()
        for method in ("minmax", "percentile")
    }
    assert errors["percentile"] < 0.03 < errors["minmax"] / 5


@pytest.mark.parametrize("batch", [1, 3])
def test_the_error_against_float_jumps_at_the_layer_that_loses_the_signal(net, batch):
    x = net.Relu(net.Transpose(net.conv(net.input(1, 3, 6, 6), 3, 4), perm=[0, 1, 3, 2]))
    lopsided = net.Conv(x, np.diag(np.float32([500, 1, 1, 1]))[..., None, None])
    model = load_model(net.save(net.Conv(lopsided, np.float32([0, 1, 1, 1]).reshape(1, 4, 1, 1))), batch=batch)
    samples = {"x0": net.samples()[0]}
    errors = model.layer_errors(model.graph(samples), samples)
    assert list(errors) == ["conv0", "conv3", "conv4"]
    assert 0 < errors["conv0"] < 0.02 and errors["conv3"] < 0.03 and errors["conv4"] > 0.3


def test_the_float_backend_is_onnxruntimes_result(net):
    path, x = net.save(net.Sin(net.conv(net.input(1, 3, 5, 5), 3, 4))), net.samples()
    (result,) = load_model(path).run_float({"x0": x[0]}).values()
    np.testing.assert_allclose(result, run_onnxruntime(path, x)[0], atol=1e-6)


def test_a_gain_folded_into_a_softmax_does_not_narrow_its_input(net):
    net.check(net.Softmax(net.Mul(net.MatMul(net.input(1, 8), net.random(8, 6)), 0.25)), steps=4)


def structure(graph):
    def describe(operation):
        terms = [(term.function, term.merge) for term in operation.terms] if isinstance(operation, Pointwise) else None
        axes = [piece.axes for piece in operation.pieces] if isinstance(operation, Copy) else None
        tensors = [(tensor.name, tensor.shape) for tensor in (*inputs_of(operation), operation.output)]
        return type(operation), tensors, terms, axes, getattr(operation, "window", None)

    return [
        (dataclasses.replace(layer, operations=()).__dict__, [*map(describe, layer.operations)])
        for layer in layers_of(graph)
    ]


def test_the_graphs_structure_does_not_depend_on_calibration(net):
    x = net.input(1, 4, 6, 6)
    a, b = net.Elu(net.conv(x, 4, 4)), net.PRelu(net.Add(x, net.random(6)), net.random(4, 1, 1))
    joined = net.Concat(net.Gelu(a), net.Pad(net.AveragePool(b, kernel_shape=[3, 3]), [0, 0, 1, 1] * 2), x, axis=1)
    model, (samples,) = load_model(net.save(net.Softmax(joined, axis=1))), net.samples()
    for gain in (0, 1e-6, 1, 1e4):
        assert structure(model.graph({"x0": samples * np.float32(gain)})) == structure(model.graph())


def test_a_model_that_overflows_on_the_samples_is_refused(net):
    path = net.save(net.Tanh(net.Exp(net.input(1, 4))))
    with pytest.raises(InputError, match="'exp0_0' is NaN or infinite on the calibration samples"):
        run_reference(path, np.full((2, 4), 1000, np.float32))


def test_an_unknown_method_is_refused(net):
    with pytest.raises(InputError, match="minmax, percentile"):
        load_model(net.save(net.Relu(net.input(1, 4))), calibration_method="entropy")


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_narrow_channel_between_two_convolutions_keeps_its_precision(net, groups):
    widths = np.float32([1, 1 / 100, 1, 1 / 100])
    x = net.Relu(net.Conv(net.input(1, 4, 16, 16), np.diag(widths)[..., None, None]))
    picks = np.eye(4, dtype=np.float32) / widths
    weights = np.stack([row.reshape(groups, -1)[index * groups // 4] for index, row in enumerate(picks)])
    net.check(net.Conv(x, weights[..., None, None], group=groups), steps=8)
    model, samples = load_model(net.path), {"x0": net.samples()[0]}
    assert model.layer_errors(model.graph(samples), samples)["conv0"] < 0.02


def test_the_bias_takes_back_the_shift_from_rounding_the_weights(net):
    weights = np.full((1, 200, 1, 1), 0.003, np.float32)  # each rounds to zero beside the first
    weights[0, 0] = 1
    x = [net.rng.uniform(0, 1, (4, 200, 8, 8)).astype(np.float32)]
    net.check(net.Conv(net.input(1, 200, 8, 8), weights), x=x, steps=10)


@pytest.mark.parametrize("shape", [(4,), (4, 5)])
def test_features_that_the_model_standardises_each_get_their_own_scale(net, shape):
    mean, spread = (np.float32(v).reshape(4, *[1] * len(shape[1:])) for v in ([5e4, 40, 0, 2000], [1e4, 10, 0.1, 1]))
    standard = net.Div(net.Sub(net.input(1, *shape), mean), spread)
    net.check(net.MatMul(standard, net.random(shape[-1], 3)), x=[net.random(16, *shape) * spread + mean])


@pytest.mark.parametrize("op", ["LeakyRelu", "PRelu"])
def test_a_narrow_channel_is_stretched_through_a_leaky_function(net, op):
    gains = np.float32([1, 1 / 16, 1 / 16, 1 / 16]).reshape(4, 1, 1, 1)
    x = net.Conv(net.input(1, 3, 12, 12), net.random(4, 3, 1, 1) * gains)
    x = net.LeakyRelu(x, alpha=0.2) if op == "LeakyRelu" else net.PRelu(x, net.rng.uniform(0.1, 0.3, (4, 1, 1)))
    net.check(net.Conv(x, 1 / gains, group=4), steps=4)
