"""NIR's nodes, against their definitions worked out directly."""

import h5py
import nir
import numpy as np
import onnx
import onnxruntime
import pytest
from support.spiking import chain, chip_with, compiled, graph_of, integrate_and_fire, random_neurons

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.frontend import load_network

RANDOM = np.random.default_rng(0)
EDGE = chip_with("edge")


def in_float(graph, x, **options):
    return compiled(graph, EDGE, **options).run(np.asarray(x)[None], "float").outputs["output"][0]


def in_onnxruntime(operator, x, *constants, **attributes):
    names = [f"c{at}" for at in range(len(constants))]
    ends = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    tensors = [
        onnx.numpy_helper.from_array(np.float32(value), name) for name, value in zip(names, constants, strict=True)
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, ["x", *names], ["y"], **attributes)], "g", *ends, tensors
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32(x)})[0]


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding", "dilation", "groups"),
    [
        ((7, 6), (3, 2), (1, 1), (0, 0), (1, 1), 1),
        ((7, 9), (3, 3), (2, 3), (1, 2), (2, 1), 2),
        ((6, 5), (2, 4), (1, 1), "same", (1, 1), 4),
        ((6, 7), (3, 3), (2, 2), "same", (1, 1), 1),
        ((6, 5), (3, 3), (1, 1), "valid", (1, 1), 1),
        ((11,), (3,), (2,), (2,), (3,), 2),
    ],
)
def test_convolutions(tmp_path, image, kernel, stride, padding, dilation, groups):
    weight, bias = RANDOM.normal(size=(8, 4 // groups, *kernel)), RANDOM.normal(size=8)
    if len(image) == 2:
        node = nir.Conv2d(image, weight, stride, padding, dilation, groups, bias)
    else:
        node = nir.Conv1d(image[0], weight, stride[0], padding[0], dilation[0], groups, bias)
    graph = chain((4, *image), node)
    graph.nodes["output"] = nir.Output(np.array([1]))
    nir.write(tmp_path / "conv.nir", graph)
    x = RANDOM.integers(0, 3, (2, 4, *image))
    named = {"same": {"auto_pad": "SAME_UPPER"}, "valid": {"auto_pad": "VALID"}}
    pads = named.get(padding, {"pads": padding * 2})
    expected = in_onnxruntime("Conv", x, weight, bias, strides=stride, dilations=dilation, group=groups, **pads)
    np.testing.assert_allclose(in_float(tmp_path / "conv.nir", x), expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "factor"), [(nir.SumPool2d, 6), (nir.AvgPool2d, 1)])
def test_pooling(kind, factor):
    x = RANDOM.integers(0, 3, (2, 3, 7, 8))
    window = {"kernel_shape": (3, 2), "strides": (2, 3), "pads": (1, 0, 1, 0), "count_include_pad": 1}
    result = in_float(chain((3, 7, 8), kind(np.array([3, 2]), np.array([2, 3]), np.array([1, 0]))), x)
    np.testing.assert_allclose(result, factor * in_onnxruntime("AveragePool", x, **window), atol=1e-5)


@pytest.mark.parametrize("start_dim", [0, 1])
def test_linear_nodes_fold_with_their_biases(start_dim):
    scale, first, bias, second = (RANDOM.normal(size=shape) for shape in ((2, 1, 1), (5, 24), 5, (3, 5)))
    flatten = nir.Flatten({"input": None}, start_dim)
    graph = chain((2, 3, 4), nir.Scale(scale), flatten, nir.Affine(first, bias), nir.Linear(second))
    x = RANDOM.integers(0, 3, (4, 2, 3, 4))
    np.testing.assert_allclose(in_float(graph, x), ((x * scale).reshape(4, -1) @ first.T + bias) @ second.T, atol=1e-5)
    assert len(load_network(graph).synapses) == 24 * 3


def test_linear_acts_on_the_last_axis():
    x, shared, separate = RANDOM.integers(0, 3, (4, 2, 3)), RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(2, 5, 3))
    np.testing.assert_allclose(in_float(chain((2, 3), nir.Linear(shared)), x), x @ shared.T, atol=1e-5)
    expected = np.einsum("boi,tbi->tbo", separate, x)
    np.testing.assert_allclose(in_float(chain((2, 3), nir.Linear(separate)), x), expected, atol=1e-5)


def test_folding_never_makes_a_dense_matrix():
    # Dense, this would be 512 GiB.
    conv = nir.Conv2d((512, 512), np.ones((1, 1, 1, 2)), 1, "same", 1, 1, np.zeros(1))
    graph = chain((1, 512, 512), conv, nir.Scale(np.array(2.0)), integrate_and_fire((1, 512, 512)))
    assert load_network(graph).synapse_count == 512 * 1023


@pytest.mark.parametrize("reset", ["zero", "subtract"])
@pytest.mark.parametrize("kind", ["IF", "LIF", "CubaLIF", "I", "LI", "CubaLI"])
def test_neurons_follow_forward_euler(kind, reset):
    random, dt = np.random.default_rng(1), 0.5
    node, x = random_neurons(random, kind, 6), random.integers(0, 3, (40, 6))
    v, i, expected = np.zeros(6), np.zeros(6), []
    for spikes in x:
        i = i + dt / node.tau_syn * (node.w_in * spikes - i) if "Cuba" in kind else spikes
        tau = getattr(node, "tau", getattr(node, "tau_mem", None))
        v = v + dt * node.r * i if tau is None else v + dt / tau * (node.v_leak - v + node.r * i)
        expected.append(v > node.v_threshold if "F" in kind else v)
        if "F" in kind:
            v = np.where(expected[-1], v - node.v_threshold if reset == "subtract" else node.v_reset, v)
    np.testing.assert_allclose(in_float(chain(6, node), x, dt=dt, reset=reset), expected, rtol=1e-6)


def test_a_delay_holds_back_spikes_and_biases():
    graph = chain(3, nir.Affine(np.eye(3), np.full(3, 0.5)), nir.Delay(np.array([0, 1e-3, 3e-3])))
    x = np.zeros((5, 3))
    x[1] = 1
    expected = [[0.5, 1.5, 0.5, 0.5, 0.5], [0, 0.5, 1.5, 0.5, 0.5], [0, 0, 0, 0.5, 1.5]]
    np.testing.assert_array_equal(compiled(graph, dt=1e-3).run(x).outputs["output"][0].T, expected)
    assert "rounded" in compiled(graph, dt=7e-4).run(x).report.warnings[0]


def test_feed_forward_edges_act_at_once_and_the_closing_edge_a_step_late():
    nodes = {name: integrate_and_fire(1, 0.5) for name in "abc"}
    nodes |= {"input": nir.Input(np.array([1])), "output": nir.Output(np.array([1]))}
    program = compiled(graph_of(nodes, "c>a b>c>output input>a>b"), record=["a"])
    result = program.run(np.array([0, 1, 0, 0]))
    assert result.outputs["a"].ravel().tolist() == result.outputs["output"].ravel().tolist() == [0, 1, 1, 1]
    assert (result.report.spiking.levels, result.report.spiking.spikes) == (3, 9)


def test_edges_into_one_node_add():
    nodes = {name: nir.Input(np.array([2])) for name in "ab"}
    nodes |= {"twice": nir.Scale(np.full(2, 2.0)), "output": nir.Output(np.array([2]))}
    program = compiled(graph_of(nodes, "a>output a>twice b>twice>output"))
    assert program.run({"a": [[[1, 0]]], "b": [[[1, 3]]]}).outputs["output"].tolist() == [[[5, 6]]]


def test_nested_graphs_run_though_they_fail_the_type_check(tmp_path):
    inner = chain(2, nir.Linear(np.eye(2)), integrate_and_fire(2, 0.5))
    inner.nodes["output"] = nir.Output(np.array([1, 1, 2]))
    middle, outer = chain(2, inner), chain(2, nir.Scale(np.ones(2)))
    outer.nodes["n0"] = middle
    middle.nodes["output"] = outer.nodes["output"] = nir.Output(np.array([2]))
    nir.write(tmp_path / "nested.nir", outer)
    with pytest.raises(ValueError):
        nir.read(tmp_path / "nested.nir")
    result = compiled(tmp_path / "nested.nir", record="n0.n0.n1").run([[[1, 0], [0, 1]]])
    assert result.outputs["output"].tolist() == result.outputs["n0.n0.n1"].tolist() == [[[1, 0], [0, 1]]]


def test_one_parameter_serves_a_whole_layer():
    assert in_float(chain(3, integrate_and_fire(())), [[0, 1, 2]]).tolist() == [[0, 0, 1]]


def lif(tau, r=1.0):
    return nir.LIF(tau=np.array([tau]), r=np.array([r]), v_leak=np.zeros(1), v_threshold=np.ones(1))


def test_dt_is_one_without_time_constants():
    assert load_network(chain(1, nir.Delay(np.array([2.0])), integrate_and_fire(1))).dt == 1


@pytest.mark.parametrize(
    ("node", "dt", "message"),
    [
        (lif(0.02), None, r"'n0' has a time constant.*try --dt 0\.001$"),
        (lif(0.0025, r=12.5), None, r"try --dt 0\.0002$"),
        (nir.Delay(np.array([0.01])), None, r"'n0' has a time constant \(delay"),
        (lif(0.02), 0.03, r"larger than tau = 0\.02 s of node 'n0'"),
        (lif(0.02), 0, "positive"),
        (lif(0.02), float("nan"), "positive"),
    ],
)
def test_bad_dt(node, dt, message):
    with pytest.raises(InputError, match=message):
        load_network(chain(1, node), dt)


def test_dt_may_equal_a_float32_time_constant():
    assert load_network(chain(1, lif(np.float32(1e-4))), 1e-4).neurons.voltage_keep == 0


def looped():
    nodes = {"input": nir.Input(np.array([1])), "loop": nir.Scale(np.ones(1)), "output": nir.Output(np.array([1]))}
    return graph_of(nodes, "input>loop>loop>output")


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (chain(1, nir.Threshold(np.ones(1))), "'n0' is a Threshold"),
        (chain(3, nir.Linear(np.ones((2, 4)))), r"'n0' takes 4 values but receives shape \(3,\)"),
        (chain((2, 3), integrate_and_fire((3, 2))), "'n0' has parameters of shape"),
        (chain(1, nir.Linear(np.array([[np.nan]]))), "'n0': weight must be finite"),
        (chain(1, lif(-1.0)), "'n0': tau is -1"),
        (chain(1, nir.I(np.ones(1)), integrate_and_fire(1)), r"'n0' \(I\) gives a voltage"),
        (chain(1, nir.Delay(np.array([-1.0]))), "'n0' delays by -1"),
        (chain(1, nir.Delay(np.array([1e12]))), "'n0' delays by"),
        (chain((1 << 20, 1 << 20), nir.Scale(np.ones(1))), "'input' has shape"),
        (chain((64, 500, 500), nir.Conv2d(None, np.ones((1, 64, 25, 25)), 1, 12, 1, 1, np.zeros(1))), "'n0' makes"),
        (chain((1, 2, 2), nir.Conv2d(None, np.ones((1, 1, 3, 3)), 1, 0, 1, 1, np.zeros(1))), "'n0': its window"),
        (looped(), "loop -> loop has no neuron"),
        (graph_of({"input": nir.Input(np.array([1]))}, ""), "no Output"),
        (graph_of({"input": nir.Input(np.array([1])), "out": nir.Output(np.array([1]))}, ""), "leads to node 'out'"),
    ],
)
def test_bad_graphs_name_the_node(graph, message):
    with pytest.raises(ModelError, match=message):
        load_network(graph, 1)


def replace(file, key, **dataset):
    del file[key]
    if dataset:
        file.create_dataset(key, **dataset)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: replace(file, "node"), "not a readable NIR file"),
        (lambda file: replace(file, "node/nodes/linear/weight"), "node 'linear' cannot be read"),
        (lambda file: replace(file, "node/nodes/linear/type", data="Attention"), "node 'linear' is a Attention"),
        (lambda file: replace(file, "node/edges", data=3), "the graph cannot be read"),
        (
            lambda file: replace(file, "node/nodes/linear/weight", shape=(1 << 20,) * 2, chunks=True, dtype="f4"),
            "limit",
        ),
    ],
)
def test_damaged_files(tmp_path, damage, message):
    nir.write(tmp_path / "net.nir", nir.NIRGraph.from_list(nir.Linear(np.eye(2))))
    with h5py.File(tmp_path / "net.nir", "r+") as file:
        damage(file)
    with pytest.raises(ModelError, match=rf"net\.nir: .*{message}"):
        load_network(tmp_path / "net.nir")


@pytest.mark.parametrize("kept", [0, 100, 5000])
def test_truncated_files(tmp_path, kept):
    path = tmp_path / "net.nir"
    nir.write(path, nir.NIRGraph.from_list(nir.Linear(np.eye(2))))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ModelError, match="not a readable NIR file"):
        load_network(path)


def test_a_small_dt_for_unit_integrators_is_pointed_out():
    assert "--dt 1." in load_network(chain(1, integrate_and_fire(1)), 1e-3).warnings[0]
