"""Seeded chains of unlike operators, so that each meets the layouts and fusions that the others leave."""

import math

import pytest
from support.onnx_models import Net
from support.runtimes import run_onnxruntime, run_reference


def random_step(net, x, shape, earlier):
    rng, rank = net.rng, len(shape)
    axis = int(rng.integers(rank))

    def resized(size, at=axis):
        return [*shape[:at], size, *shape[at + 1 :]]

    match rng.integers(14):
        case 0:
            order = rng.permutation(rank).tolist()
            return net.Transpose(x, perm=order), [shape[a] for a in order]
        case 1:
            cut = sorted(rng.integers(rank + 1, size=rng.integers(1, 4)).tolist())
            new = [math.prod(shape[a:b]) for a, b in zip([0, *cut], [*cut, rank], strict=True)]
            return net.Reshape(x, new), new
        case 2:
            indices = rng.integers(shape[axis], size=3)
            return net.Gather(x, indices, axis=axis), resized(3)
        case 3:
            return net.Concat(x, earlier[tuple(shape)], axis=axis), resized(2 * shape[axis])
        case 4:
            return getattr(net, rng.choice(["Relu", "Tanh", "Elu", "HardSwish", "Neg", "Abs"]))(x), shape
        case 5:
            constant = 1 + net.random(*(size if rng.random() < 0.4 else 1 for size in shape)) / 4
            return getattr(net, rng.choice(["Add", "Sub", "Mul", "PRelu"]))(x, constant), shape
        case 6:
            return getattr(net, rng.choice(["Add", "Max", "Min"]))(x, earlier[tuple(shape)]), shape
        case 7:
            return net.Mul(net.Sigmoid(net.ReduceMean(x, [axis])), x), shape
        case 8:
            return net.ReduceMax(x, [axis]), resized(1)
        case 9:
            return net.Mul(net.Softmax(x, axis=axis), 3.0), shape
        case 10 if rank == 4:
            return net.conv(x, shape[1], 5, 3, pads=[1] * 4), resized(5, 1)
        case 11 if rank == 4:
            weights = net.random(shape[1], 2, 2, 2) / shape[1] ** 0.5
            return net.ConvTranspose(x, weights, strides=[2, 2]), [shape[0], 2, 2 * shape[2], 2 * shape[3]]
        case 12:
            return net.Pad(x, [1, 2], 0.5, [axis]), resized(shape[axis] + 3)
    return net.MatMul(x, net.random(shape[-1], 4) / shape[-1] ** 0.5), resized(4, rank - 1)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_network_is_close_to_onnxruntime_at_any_batch(tmp_path, seed):
    net = Net(tmp_path, seed=seed)
    shape = [1, *net.rng.integers(1, 6, 3).tolist()]
    x, earlier = net.input(*shape), {}
    for _ in range(net.rng.integers(2, 8)):
        earlier.setdefault(tuple(shape), x)
        x, shape = random_step(net, x, shape, earlier)
    path, samples = net.save(net.Unsqueeze(x, [0])), net.samples(6)
    (result,), _ = run_reference(path, samples, strict=True)
    (expected,) = run_onnxruntime(path, samples)
    assert result.shape == expected.shape
    assert abs(result - expected).max() <= 0.08 * max(abs(expected).max(), 1)
    assert (run_reference(path, samples, strict=True, batch=4)[0][0] == result).all()
