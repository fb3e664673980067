"""Seeded networks of the blocks that exporters write, all the way from the file to the simulator's report."""

import numpy as np
import pytest
from support.onnx_models import Net
from support.runtimes import cosine, run_onnxruntime

import gridbeat


def random_block(net, x, shape, earlier):
    """`earlier` is a value of the same shape. Shapes are (channels, height, width)."""
    rng, (c, h, w) = net.rng, shape
    match rng.integers(14):
        case 0 | 1:
            size, stride, filters = rng.integers(1, (min(h, w, 3) + 1, 3, 20)).tolist()
            sides = ((side - size) // stride + 1 for side in (h, w))
            return net.conv(x, c, filters, size, strides=[stride] * 2), (filters, *sides)
        case 2:
            return net.conv(x, c, c, 3, group=c, pads=[1] * 4), shape
        case 3 | 4:
            top, left, bottom, right = rng.integers(0, 3, 4).tolist()
            return net.Pad(x, [0, 0, top, left, 0, 0, bottom, right]), (c, h + top + bottom, w + left + right)
        case 5:
            return net.Relu(x), shape
        case 6:
            gain, bias, mean, variance = net.random(4, c) / 4
            return net.BatchNormalization(x, 1 + gain, bias, mean, 1 + abs(variance)), shape
        case 7:
            pool = getattr(net, rng.choice(["MaxPool", "AveragePool"]))
            return pool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), (c, (h + 1) // 2, (w + 1) // 2)
        case 8:
            return net.Softsign(x), shape  # on the host
        case 9:
            order = rng.permutation(3)
            return net.Transpose(x, perm=[0, *order + 1]), tuple(shape[axis] for axis in order)
        case 10:
            return net.Add(x, earlier), shape
        case 11:
            return net.Concat(x, earlier, axis=1), (2 * c, h, w)
        case 12:
            return net.Mul(x, net.HardSigmoid(net.conv(net.GlobalAveragePool(x), c, c))), shape
    return net.Mul(x, net.Sigmoid(x)), shape


def check(net, *outputs):
    path, (x,) = net.save(*outputs), net.samples(8)
    program = gridbeat.compile(path, "tiny")
    result, plain = program.run(x), program.run(x, backend="reference")
    for name, expected in zip(outputs, run_onnxruntime(path, x), strict=True):
        np.testing.assert_array_equal(result.outputs[name], plain.outputs[name])
        assert cosine(result.outputs[name], expected) > 0.99
    assert all(layer.float_error < 0.15 for layer in result.report.layers if layer.float_error)
    assert result.report.cycles == len(x) * gridbeat.compile(path, "tiny").estimate().cycles
    return result.report


@pytest.mark.parametrize("seed", range(100))
def test_a_random_network_runs_and_reports_small_errors(tmp_path, seed):
    net = Net(tmp_path, seed=seed)
    shape = tuple(net.rng.integers((1, 3, 3), (9, 12, 12)).tolist())
    values, earlier = [net.input(1, *shape)], {}
    for _ in range(net.rng.integers(2, 10)):
        x, shape = random_block(net, values[-1], shape, earlier.setdefault(shape, values[-1]))
        values.append(x)
    check(net, *(x for x in values[1:-1] if net.rng.random() < 0.1), values[-1])


def test_a_layer_has_its_error_when_its_padding_is_folded_away(net):
    x = net.Pad(net.Relu(net.conv(net.input(1, 3, 8, 8), 3, 4)), [0, 0, 1, 0, 0, 0, 2, 1])
    first, second = check(net, net.conv(x, 4, 4, 3, strides=[2, 2])).layers
    assert 0 < first.float_error < 0.03 and 0 < second.float_error < 0.03


def test_what_a_clamp_removes_is_no_error(net):
    x = net.input(1, 3, 4, 4)
    assert check(net, net.Relu(net.Concat(x, x, axis=1))).layers[0].float_error < 0.01


def test_what_the_files_own_scale_cuts_off_is_no_error(net):
    scale = np.float32(0.02), np.uint8(0)
    x = net.DequantizeLinear(net.QuantizeLinear(net.conv(net.input(1, 3, 4, 4), 3, 8), *scale), *scale)
    assert check(net, x).layers[0].float_error < 0.03


def test_calibration_that_finds_the_files_own_scale_does_not_change_the_cycles(net):
    x, scale = net.input(1, 256), (np.float32(1 / 64), np.uint8(0))
    codes = net.QuantizeLinear(net.Transpose(x), *scale)
    path = net.save(net.Neg(x), net.Neg(net.DequantizeLinear(codes, *scale)))
    samples = np.arange(256, dtype=np.float32)[None] / 64
    assert gridbeat.compile(path, "tiny").run(samples).report.cycles == gridbeat.compile(path, "tiny").estimate().cycles
