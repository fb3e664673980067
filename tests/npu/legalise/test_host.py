import numpy as np
import pytest
from support.runtimes import kinds_of, layers_of, run_onnxruntime, run_reference

from gridbeat import load_model
from gridbeat.errors import InputError, ModelError


def around_a_sine(net):
    x = net.conv(net.input(1, 3, 5, 5), 3, 4)
    return net.Add(net.conv(net.Sin(x), 4, 4), x)


def test_another_operator_is_a_host_layer_and_is_named_in_a_warning(net):
    graph = net.check(around_a_sine(net), strict=False)
    assert [(layer.name, layer.kind) for layer in layers_of(graph)][:2] == [("conv0", "conv"), ("sin1", "host")]
    assert len(graph.segments) == 3
    (warning,) = load_model(net.path).warnings
    assert "'sin1' (Sin)" in warning


def test_strict_refuses_it_and_names_the_node(net):
    with pytest.raises(ModelError, match=r"model\.onnx: node 'sin1' \(Sin\) cannot run on the chip.*--strict"):
        load_model(net.save(around_a_sine(net)), strict=True)


def test_parallel_branches_share_one_visit_to_the_host(net):
    x = net.input(1, 3, 5, 5)
    branches = [net.conv(net.Cos(net.conv(x, 3, 4)), 4, 2) for _ in range(3)]
    assert len(net.check(net.Sum(*branches), strict=False).segments) == 3


def test_the_chip_is_not_started_for_a_change_of_type_or_shape(net):
    x = net.DequantizeLinear(net.Reshape(net.input(1, 12, dtype=np.uint8), [1, 3, 4]), 0.1, np.uint8(9))
    graph = net.check(net.QuantizeLinear(net.Transpose(net.Sin(x), perm=[0, 2, 1]), 0.01), steps=0, strict=False)
    assert kinds_of(graph) == ["host"]


def test_a_quantised_model_needs_no_calibration_around_a_host_layer(net):
    def rounded(x, scale):
        return net.DequantizeLinear(net.QuantizeLinear(x, scale, np.int8(3)), scale, np.int8(3))

    x = rounded(net.conv(rounded(net.input(1, 3, 4, 4), 0.03), 3, 4), 0.04)
    net.check(rounded(net.Add(rounded(net.Sin(x), 0.01), x), 0.05), steps=5, strict=False)
    assert not load_model(net.path).needs_calibration


def test_integer_tokens_are_looked_up_on_the_host(net):
    embedded = net.Gather(net.random(50, 8), net.input(1, 6, dtype=np.int64))
    x = [net.rng.integers(0, 50, (4, 6))]
    graph = net.check(net.ArgMax(embedded, axis=2), net.MatMul(embedded, net.random(8, 3)), x=x, strict=False)
    assert kinds_of(graph) == ["host", "host", "dense"]


def test_a_contributed_operator_without_shape_inference(net):
    x = net.BiasGelu(net.input(1, 8), net.random(8), domain="com.microsoft")
    assert kinds_of(net.check(net.MatMul(x, net.random(8, 3)), strict=False)) == ["host", "dense"]


def test_an_operator_that_nothing_can_run_is_named(net):
    with pytest.raises(ModelError, match=r"node 'mystery0' \(com\.microsoft\.Mystery\) cannot run on the host"):
        load_model(net.save(net.Mystery(net.input(1, 4), domain="com.microsoft")))


def test_the_multiply_adds_of_a_host_layer_are_counted(net):
    (layer,) = layers_of(net.check(net.Conv(net.input(1, 2, 4, 4, 4), net.random(3, 2, 2, 2, 2)), strict=False))
    assert (layer.kind, layer.macs) == ("host", 3 * 27 * 16)


def test_boxes_are_decoded_on_the_host_so_that_scores_survive_beside_them(net):
    x = net.Reshape(net.conv(net.input(1, 3, 4, 4), 3, 5), [1, 5, 16])
    offsets, scores = net.Split(x, [4, 1], axis=1, outputs=2)
    boxes = net.Mul(net.Add(offsets, net.random(1, 4, 16) * 10), 32.0)
    path, samples = net.save(net.Concat(boxes, net.Sigmoid(scores), axis=1)), net.samples()
    (result,), graph = run_reference(path, samples)
    np.testing.assert_allclose(result[:, 4], run_onnxruntime(path, samples)[0][:, 4], atol=0.02)
    assert kinds_of(graph).count("host") == 3
    assert "host" not in kinds_of(load_model(path, strict=True).graph())


def test_an_output_whose_size_depends_on_the_data_is_filled_with_zeros(net):
    x = net.Relu(net.input(1, 4))
    path = net.save(net.Neg(net.Compress(x, net.Reshape(net.Greater(x, 0.5), [4]), axis=1)))
    samples = np.array([[0, 1, 0, 0], [2.55, 0, 1, 2], [0, 0, 0, 0]], np.float32)
    np.testing.assert_allclose(run_reference(path, samples)[0][0], [[-1, 0, 0], [-2.55, -1, -2], [0, 0, 0]], atol=1e-5)
    with pytest.raises(InputError, match="depends on the data; leave out --batch"):
        load_model(path, batch=2)


@pytest.mark.parametrize("op", ["Softmax", "Sigmoid"])
def test_a_probability_whose_logarithm_is_taken_stays_finite(net, op):
    logits = net.MatMul(net.input(1, 16), net.random(16, 10))
    net.check(net.Log(getattr(net, op)(logits)), strict=False, steps=4)
