"""Nodes that run on the host."""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.network import ForeignNode, Network, Node
from gridbeat.npu.frontend.runtime import Relay, Runner, cut_before
from gridbeat.npu.frontend.windows import landing_taps, transposed_sliding_of
from gridbeat.npu.graph import Array

Values = dict[str, Array]


def host_runner(network: Network, nodes: list[Node], results: list[str]) -> Callable[[Values], Values]:
    return for_each_run(network, Relay(network, nodes, results), results)


def for_each_run(network: Network, session: Runner, results: list[str]) -> Callable[[Values], Values]:
    """The values may hold several runs of the model, one after another."""

    def run_once(feeds: Values) -> Values:
        found = session.run(feeds)
        for name in network.outputs:
            if name in found and not (isinstance(found[name], np.ndarray) and found[name].dtype != object):
                _refuse_output(network, name)
        return found

    def run(values: Values) -> Values:
        if not all(network.values[name].static for name in (*session.inputs, *results)):
            shapes = {name: network.values[name].shape for name in session.inputs if network.values[name].static}
            return run_once(values | {name: values[name].reshape(shape) for name, shape in shapes.items()})
        count = values[network.inputs[0]].size // math.prod(network.values[network.inputs[0]].shape)
        stacked = {name: values[name].reshape(count, *network.values[name].shape) for name in session.inputs}
        runs = [run_once({name: value[index, ...] for name, value in stacked.items()}) for index in range(count)]
        return {name: np.stack([each[name] for each in runs]) for name in results}

    return run


def _refuse_output(network: Network, name: str) -> NoReturn:
    """scikit-learn's classifiers end in a map, and may have text for their labels."""
    reads = (read for node in network.nodes if name in node.outputs for read in node.reads)
    cure = cut_before(filter(network.can_end_at, dict.fromkeys([*network.outputs, *reads])))
    raise ModelError(f"output '{name}' is a sequence, a map or text, and a run can store only arrays of numbers{cure}")


def host_macs(network: Network, node: Node) -> int:
    """The multiply-adds of a node that the arrays would do if they could."""
    if isinstance(node, ForeignNode):
        return node.kernel.macs
    values = [network.values[name] for name in (*node.reads[:3], node.outputs[0])]
    if len(values) < 3 or not all(value.static for value in values):
        return 0
    (x, weights, *rest), outputs = (value.shape for value in values), math.prod(values[-1].shape)
    match node.op:
        case "Conv" | "ConvInteger":
            return outputs * math.prod(weights[1:])
        case "ConvTranspose":
            sliding = transposed_sliding_of(node.attributes, x[2:], weights[2:], values[-1].shape[2:])
            return math.prod(x[:2]) * weights[1] * landing_taps(sliding, x[2:])
        case "MatMul" | "MatMulInteger":
            return outputs * x[-1]
        case "LSTM" | "GRU" | "RNN":
            return math.prod(x[:2]) * (math.prod(weights) + math.prod(rest[0]))
    return 0
