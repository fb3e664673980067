"""Folding the linear nodes between neurons into one set of weights for each source and delay."""

import graphlib
import math
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from gridbeat.errors import ModelError
from gridbeat.samples.shapes import interchangeable, squeezed
from gridbeat.spiking.frontend.operators import Operator, Weights, operator_of
from gridbeat.spiking.frontend.structure import Structure
from gridbeat.spiking.frontend.values import Shape, checked_shape, elementwise_shape
from gridbeat.spiking.frontend.weights import applied, as_matrix, chained
from gridbeat.spiking.network.runs import Array

MAX_DELAY_STEPS = 4095
CLOCK = None
"""Stands for `Network.clock` among the names of sources."""


@dataclass
class Value:
    """What a node gives: `bias` plus, for each (source, delay), weights times that source's spikes so long ago.

    Weights of None pass the spikes on unchanged.
    """

    bias: Array
    terms: dict[tuple[str | None, int], Weights | None] = field(default_factory=dict)

    def add(self, name: str, source: str | None, delay: int, weights: Weights | None) -> None:
        """`name` is the node to blame if that makes too many synapses."""
        key, size = (source, delay), len(self.bias)
        if key in self.terms:
            weights = as_matrix(name, self.terms[key], size) + as_matrix(name, weights, size)
        self.terms[key] = weights


class Folder:
    """Works out each node's shape, then its value in terms of spikes."""

    def __init__(self, structure: Structure, input_shapes: dict[str, Shape], dt: float) -> None:
        self.structure = structure
        self.dt = dt
        self.warnings: list[str] = []
        self.shapes = dict(input_shapes)
        self.operators: dict[str, Operator] = {}
        self._incoming: dict[str, Shape] = {}
        self._values: dict[str, Value] = {}
        for name in structure.order:
            if name not in input_shapes:
                self._settle_shape(name)
        linear = {name: structure.feeders[name] for name in self.operators}
        try:
            order = list(graphlib.TopologicalSorter(linear).static_order())
        except graphlib.CycleError as error:
            raise ModelError(f"the loop {' -> '.join(error.args[1])} has no neuron in it; add one") from None
        for name in order:
            if name in self.operators:
                self._values[name] = self._apply(name, self.received(name))

    def _settle_shape(self, name: str) -> None:
        structure, node = self.structure, self.structure.nodes[name]
        known = [self.shapes[start] for start in structure.feeders[name] if (start, name) not in structure.late_edges]
        incoming = max(known, key=lambda shape: len(squeezed(shape)), default=None)
        if structure.holds_state(name):
            self.shapes[name] = checked_shape(name, elementwise_shape(name, np.shape(node.r), incoming))
        elif incoming is None:
            raise ModelError(f"no input or neuron leads to node '{name}'; connect or remove it")
        else:
            self.operators[name] = operator_of(name, node, incoming)
            self.shapes[name] = self.operators[name].shape
        self._incoming[name] = self.shapes[name] if incoming is None else incoming

    def received(self, name: str) -> Value:
        """The sum of the edges into a node."""
        shape = self._incoming[name]
        total = Value(np.zeros(math.prod(shape)))
        for start in self.structure.feeders[name]:
            if not interchangeable(self.shapes[start], shape):
                raise ModelError(
                    f"node '{name}' receives shape {self.shapes[start]} from '{start}' but takes {shape}; "
                    "edges into one node are added, so they need one shape"
                )
            value = self.value(start)
            total.bias = total.bias + value.bias
            late = (start, name) in self.structure.late_edges
            for (source, delay), weights in value.terms.items():
                total.add(name, source, delay + late, weights)
        return total

    def value(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        return Value(np.zeros(math.prod(self.shapes[name])), {(name, 0): None})

    def _apply(self, name: str, value: Value) -> Value:
        operator = self.operators[name]
        if operator.delay_seconds is not None:
            return self._delayed(name, value, operator.delay_seconds)
        if operator.weights is None:
            return value
        bias = applied(operator.weights, value.bias) + (0 if operator.bias is None else operator.bias)
        return Value(bias, {key: chained(name, weights, operator.weights) for key, weights in value.terms.items()})

    def _delayed(self, name: str, value: Value, seconds: Array) -> Value:
        exact = seconds / self.dt
        steps = np.rint(exact)
        if steps.min() < 0 or steps.max() > MAX_DELAY_STEPS:
            raise ModelError(
                f"node '{name}' delays by {steps.min():g} to {steps.max():g} steps of {self.dt:g} s, "
                f"and a delay is 0 to {MAX_DELAY_STEPS} steps; check --dt"
            )
        if np.abs(steps - exact).max() > 1e-3:
            self.warnings.append(f"Delays of node '{name}' were rounded to whole steps of {self.dt:g} s.")
        result = Value(np.where(steps == 0, value.bias, 0))
        for extra in np.unique(steps).astype(int).tolist():
            chosen = sparse.diags_array((steps == extra).astype(float), format="csr")
            for (source, delay), weights in value.terms.items():
                part = weights if (steps == extra).all() else chosen @ as_matrix(name, weights, len(steps))
                result.add(name, source, delay + extra, part)
            if extra and value.bias.any():
                result.add(name, CLOCK, extra, chosen @ sparse.csr_array(value.bias[:, None]))
        return result

    def shown_by(self, output: str) -> str:
        """The neurons whose own spikes or voltages an Output gives, or else the Output, which then needs read-outs."""
        name = output
        while name in self.operators:
            operator, feeders = self.operators[name], self.structure.feeders[name]
            if len(feeders) > 1 or operator.weights is not None or operator.delay_seconds is not None:
                return output
            name = feeders[0]
        return name if self.structure.holds_state(name) else output

    def output_shape(self, name: str) -> Shape:
        shape, declared = self.shapes[name], self.structure.nodes[name].output_type["output"]
        declared = shape if declared is None else checked_shape(name, declared)
        reshaped = squeezed(declared) != squeezed(shape) and math.prod(declared) == math.prod(shape)
        return declared if reshaped else shape
