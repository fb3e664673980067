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


def assert_same_outputs(one, other):
    assert one.outputs.keys() == other.outputs.keys()
    for name, values in one.outputs.items():
        np.testing.assert_array_equal(values, other.outputs[name], err_msg=name)
