"""NIR graphs for the spiking chip's tests."""

import itertools

import nir
import numpy as np

from gridbeat.chip import load_chip
from gridbeat.spiking.program import SpikingProgram


def chip_with(preset="tiny", **keys):
    return load_chip(preset, {f"spiking.{key}": value for key, value in keys.items()})


def compiled(graph, chip=None, **options):
    return SpikingProgram(graph, chip or chip_with(), **options)


def integrate_and_fire(shape, threshold=1.0):
    return nir.IF(r=np.ones(shape), v_threshold=np.full(shape, threshold))


def graph_of(nodes, edges):
    """`edges` is like "a>b>c b>b"."""
    paths = [path.split(">") for path in edges.split()]
    return nir.NIRGraph(nodes, [edge for path in paths for edge in itertools.pairwise(path)], type_check=False)


def chain(shape, *nodes):
    """Nodes n0, n1... between `input` and `output`."""
    named = {"input": nir.Input(np.atleast_1d(shape)), **{f"n{at}": node for at, node in enumerate(nodes)}}
    named["output"] = nir.Output({"output": None})
    return graph_of(named, ">".join(named))


def recurrent(into, around, neurons):
    nodes = {"input": nir.Input(np.array(into.shape[1:])), "into": nir.Linear(into), "around": nir.Linear(around)}
    nodes |= {"neurons": neurons, "output": nir.Output(np.array([len(around)]))}
    return graph_of(nodes, "input>into>neurons>output neurons>around>neurons")


def storm(size):
    """Every neuron fires in every step, to every neuron."""
    return recurrent(np.ones((size, 1)), np.ones((size, size)), integrate_and_fire(size, -1.0))


def sheet(side, seed=0):
    """Each neuron reaches its 5x5 neighbourhood, and the neurons are numbered at random."""
    y, x = np.divmod(np.random.default_rng(seed).permutation(side * side).astype(np.int16), side)
    near = (np.abs(y - y[:, None]) <= 2) & (np.abs(x - x[:, None]) <= 2)
    return recurrent(np.ones((side * side, 1)), near.astype(np.float32) / 64, integrate_and_fire(side * side, 1.5))


def random_neurons(random, kind, size):
    def values(low, high):
        return random.uniform(low, high, size)

    fields = {"r": values(0.5, 3)}
    if "L" in kind:
        fields["v_leak"] = values(-0.2, 0.5)
        fields |= (
            {"tau_mem": values(1, 6), "tau_syn": values(1, 4), "w_in": values(1, 3)}
            if "Cuba" in kind
            else {"tau": values(1, 6)}
        )
    if "F" in kind:
        fields |= {"v_threshold": values(-0.1, 1.5), "v_reset": values(-0.5, 0.2)}
    return getattr(nir, kind)(**fields)


def random_network(seed, most_neurons=20, longest_delay=5):
    """A graph for dt = 1 with skips, cycles, delays, biases and read-outs; two samples for it; and its options."""
    random = np.random.default_rng(seed)
    sizes = {f"in{at}": int(random.integers(1, 9)) for at in range(random.integers(1, 3))}
    nodes = {name: nir.Input(np.array([size])) for name, size in sizes.items()}
    steps = random.integers(1, 16)
    x = {name: random.poisson(random.choice([0.1, 0.5, 1.5]), (2, steps, size)) for name, size in sizes.items()}
    edges = []

    def connect(start, end):
        name, shape = f"w{len(nodes)}", (sizes[end], sizes[start])
        weight = random.normal(0.3, 0.8, shape) * (random.random(shape) < random.choice([0.1, 0.4, 1]))
        nodes[name] = (
            nir.Affine(weight, random.normal(0, 0.1, shape[0])) if random.random() < 0.4 else nir.Linear(weight)
        )
        if random.random() < 0.3:
            nodes[f"{name}d"] = nir.Delay(random.integers(0, longest_delay + 1, shape[0]).astype(float))
            name = f"{name}>{name}d"
        edges.append(f"{start}>{name}>{end}")

    layers = [f"layer{at}" for at in range(random.integers(1, 5))]
    for name in layers:
        earlier, sizes[name] = list(sizes), int(random.integers(1, most_neurons + 1))
        nodes[name] = random_neurons(random, random.choice(["IF", "LIF", "CubaLIF"]), sizes[name])
        for start in dict.fromkeys([earlier[-1], random.choice(earlier)]):
            connect(start, name)
    for _ in range(random.integers(0, 3)):
        connect(*random.choice(layers, 2))
    shown = [layers[-1]]
    if random.random() < 0.5:
        sizes["readout"] = int(random.integers(1, 6))
        nodes["readout"] = random_neurons(random, random.choice(["I", "LI", "CubaLI"]), sizes["readout"])
        connect(random.choice(layers), "readout")
        shown.append("readout")
    for name in shown:
        nodes[f"{name}_out"] = nir.Output(np.array([sizes[name]]))
        edges.append(f"{name}>{name}_out")
    options = {"dt": 1, "reset": random.choice(["zero", "subtract"]), "record": layers}
    return graph_of(nodes, " ".join(edges)), x, options


def random_rules(seed, layers):
    """Options that change the neurons of these nodes."""
    random = np.random.default_rng(seed)
    framework = [None, "snntorch", "norse", "sinabs", "rockpool"][seed % 5]
    changes = ["reset=zero", "reset=subtract", "reset=none", "floor=-0.3", "floor=0.1", "output=spikes"]
    changes += ["reset_delay=false"] if framework == "snntorch" else ["spikes=3"]
    return {
        "framework": framework,
        "neuron": [f"{name}:{each}" for name in layers for each in random.choice(changes, 2)],
    }


def random_convolutions(seed):
    """Like `random_network`, with windows, strides, groups, pooling, a skip and any rules. Some inputs are real."""
    random = np.random.default_rng(seed)
    shape = first = (int(random.choice([1, 2, 4])), *random.integers(4, 7, 2).tolist())
    nodes, layers = [], []

    def slide(window, stride, pad):
        return [(size + 2 * pad - window) // stride + 1 for size in shape[1:]]

    def pool():
        nonlocal shape
        if min(shape[1:]) > 2 and random.random() < 0.5:
            stride = int(random.integers(1, 3))
            nodes.append(random.choice([nir.SumPool2d, nir.AvgPool2d])(np.full(2, 2), np.full(2, stride), np.zeros(2)))
            shape = (shape[0], *slide(2, stride, 0))

    def neurons():
        node = random_neurons(random, random.choice(["IF", "LIF", "CubaLIF"]), (shape[0], *[1] * len(shape[1:])))
        node.v_threshold = node.v_threshold + 0.7
        layers.append(f"n{len(nodes)}")
        nodes.append(node)

    for _ in range(random.integers(1, 3)):
        pool()
        filters, stride = int(random.integers(1, 4)), int(random.choice([1, 1, 2]))
        groups = 2 if shape[0] % 2 == filters % 2 == 0 and random.random() < 0.5 else 1
        weight = random.normal(0.1, 0.4, (filters, shape[0] // groups, 3, 3))
        nodes.append(nir.Conv2d(None, weight, stride, 1, 1, groups, random.normal(0, 0.1, filters)))
        shape = (filters, *slide(3, stride, 1))
        pool()
        if random.random() < 0.2:
            nodes.append(nir.Delay(np.array(2.0)))
        neurons()
    pool()
    nodes += [nir.Flatten({"input": None}, 0), nir.Linear(random.normal(0.1, 0.4, (3, np.prod(shape))))]
    shape = (3,)
    neurons()
    graph = chain(first, *nodes)
    if random.random() < 0.3:
        graph.nodes["skip"] = nir.Linear(random.normal(0, 0.1, (3, np.prod(first))))
        graph.edges += [("input", "skip"), ("skip", layers[-1])]
    size = (2, 6, *first)
    x = random.normal(0.2, random.choice([0.3, 3]), size) if seed % 3 == 0 else random.poisson(0.4, size)
    return graph, {"input": x}, {"dt": 1, "record": layers, **random_rules(seed, layers)}


def assert_same_outputs(one, other):
    assert one.outputs.keys() == other.outputs.keys()
    for name, values in one.outputs.items():
        np.testing.assert_array_equal(values, other.outputs[name], err_msg=name)
