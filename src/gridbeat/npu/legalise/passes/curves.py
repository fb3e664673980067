"""Finds activation functions that an exporter has spelt out, in whatever order it wrote the arithmetic.

Any run of elementwise nodes with scalar constants is a curve of one earlier value. The curve is evaluated at some
points and compared with the functions that the chip has.
"""

import math
from collections.abc import Callable

import numpy as np

from gridbeat.npu.frontend.actions import Function, Outline
from gridbeat.npu.frontend.functions import REAL_FUNCTIONS, erf, sigmoid
from gridbeat.npu.frontend.network import REAL_TYPES, Network, Node
from gridbeat.npu.frontend.operators.registry import Site
from gridbeat.npu.graph import Array

POINTS = np.concatenate([np.linspace(-8, 8, 65), -np.logspace(1, 6, 6), np.logspace(1, 6, 6)])
TOLERANCE = 1e-3
"""Wide enough for GELU's approximation by tanh, and for constants printed to four digits."""
LONGEST_RUN = 12


def _clip(node: Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    bounds = zip(("min", "max"), (low, high), (-np.inf, np.inf), strict=True)
    return np.clip(x, *(node.attributes.get(name, end) if given is None else given for name, given, end in bounds))


ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": lambda node, a, b: a + b,
    "Sub": lambda node, a, b: a - b,
    "Mul": lambda node, a, b: a * b,
    "Div": lambda node, a, b: a / b,
    "Pow": lambda node, a, b: a**b,
    "Neg": lambda node, x: -x,
    "Exp": lambda node, x: np.exp(x),
    "Erf": lambda node, x: erf(x),
    "Tanh": lambda node, x: np.tanh(x),
    "Sigmoid": lambda node, x: sigmoid(x),
    "Relu": lambda node, x: np.maximum(x, 0),
    "Identity": lambda node, x: x,
    "Clip": _clip,
    "HardSigmoid": lambda node, x: np.clip(
        node.attributes.get("alpha", 0.2) * x + node.attributes.get("beta", 0.5), 0, 1
    ),
}
KNOWN = [
    ("sigmoid", 1.0, 1.0),
    ("silu", 1.0, 1.0),
    ("silu", 1.702, 1.0),
    ("gelu", 1.0, 1.0),
    ("hard_sigmoid", 1 / 6, 0.5),
    ("hard_swish", 1 / 6, 0.5),
    ("hard_swish", 0.2, 0.5),
]
_TABLE = np.array([REAL_FUNCTIONS[name](POINTS, alpha, beta) for name, alpha, beta in KNOWN])

Curves = dict[str, Array]
"""A value at `POINTS`, as a function of each earlier value that alone decides it, the nearest first."""


def recognise_functions(outline: Outline) -> None:
    curves: dict[str, Curves] = {}
    for index, action in enumerate(outline.actions):
        found = _curves(outline.network, action.node, curves)
        curves[action.output] = found
        for root, points in found.items():
            matches = (np.abs(points - _TABLE) <= TOLERANCE * np.maximum(np.abs(_TABLE), 1)).all(axis=1)
            if matches.any() and not isinstance(action, Function):
                name, alpha, beta = KNOWN[matches.argmax()]
                site = Site(outline.network, action.node)
                outline.actions[index] = site.action(Function, inputs=[root], name=name, alpha=alpha, beta=beta)
                break
    outline.drop_unused()


def _curves(network: Network, node: Node, curves: dict[str, Curves]) -> Curves:
    output = network.values[node.outputs[0]]
    if node.op not in ARITHMETIC or node in network.hosted or output.dtype not in REAL_TYPES or not output.static:
        return {}
    varying = {}
    for name in node.reads:
        value = network.values[name]
        if value.constant is None and value.shape == output.shape:
            varying[name] = {name: POINTS} | curves.get(name, {})
        elif value.constant is None or math.prod(value.shape) != 1:
            return {}

    def operand(name: str, root: str) -> Array | None:
        return varying[name][root] if name in varying else network.values[name].array().ravel() if name else None

    roots = [root for root in next(iter(varying.values()), ()) if all(root in each for each in varying.values())]
    with np.errstate(all="ignore"):
        return {
            root: ARITHMETIC[node.op](node, *(operand(name, root) for name in node.inputs))
            for root in roots[:LONGEST_RUN]
        }
