"""QONNX's quantisers, against the formula in their specification."""

import numpy as np
import pytest
from support.onnx_models import assert_close
from support.runtimes import kinds_of, run_reference

from gridbeat import load_model
from gridbeat.errors import ModelError

ROUNDINGS = {"ROUND": np.rint, "FLOOR": np.floor, "CEIL": np.ceil, "DOWN": np.trunc}


def quant(net, x, scale, zero_point, bits, signed=1, narrow=0, mode="ROUND", domain="qonnx.custom_op.general"):
    return net.Quant(
        x, scale, float(zero_point), float(bits), signed=signed, narrow=narrow, rounding_mode=mode, domain=domain
    )


def formula(x, scale, zero_point, bits, signed=1, narrow=0, mode="ROUND"):
    low, high = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    shifted = x / np.float32(scale) + zero_point
    codes = np.where(shifted < 0, -1, 1) if signed and bits == 1 else ROUNDINGS[mode](np.clip(shifted, low, high))
    return np.float32((codes - zero_point) * scale)


@pytest.mark.parametrize(
    ("how", "on_chip"),
    [
        ((0.25, 0, 4), True),
        ((0.25, 0, 3, 1, 1), True),
        ((0.01, 100, 8, 0, 1), True),
        ((0.7, 0, 1, 0), True),
        ((0.7, 0, 1), False),
        ((0.25, 0, 4, 1, 0, "FLOOR"), False),
        ((0.25, 1, 4, 1, 0, "DOWN"), False),
        ((0.001, 0, 12), False),
        ((np.float32([0.1, 0.2] * 20), 0, 4), False),
    ],
)
def test_an_activation_is_rounded_exactly(net, how, on_chip):
    path, (x,) = net.save(quant(net, net.input(1, 40), *how)), net.samples()
    (result,), graph = run_reference(path, x)
    np.testing.assert_allclose(result, formula(x, *how), atol=1e-6)
    assert ("host" not in kinds_of(graph)) == on_chip


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize(
    ("bits", "domain"), [(4, "onnx.brevitas"), (1, "finn.custom_op.general"), (8, "qonnx.custom_op.general")]
)
def test_a_layer_keeps_its_weights_codes_and_needs_no_calibration(net, opset, bits, domain):
    net.opset, net.domains = opset, [domain]
    weights, bias, scales = net.random(12, 5), net.random(5), net.rng.uniform(1, 2, (1, 5)).astype(np.float32) / 2**bits
    first, last = (0.21, 0, 4), (0.173, 0, 4, 0)
    sums = net.MatMul(
        quant(net, net.input(1, 12), *first, domain=domain), quant(net, weights, scales, 0, bits, domain=domain)
    )
    biased = net.Add(sums, quant(net, bias, 0.21 * scales, 0, 32, domain=domain))
    path, (x,) = net.save(quant(net, net.Relu(biased), *last, domain=domain)), net.samples(16)
    real = formula(x, *first) @ formula(weights, scales, 0, bits) + formula(bias, 0.21 * scales, 0, 32)
    assert_close(run_reference(path, x, strict=True)[0][0], formula(real, *last), 0)
    assert not load_model(path).needs_calibration


def test_an_unknown_rounding_is_refused_by_name(net):
    with pytest.raises(ModelError, match=r"quant0.*rounding_mode"):
        load_model(net.save(quant(net, net.input(1, 4), 0.1, 0, 4, mode="STOCHASTIC")))
