"""Folding the linear nodes between neurons into sparse synapses."""

import contextlib
import graphlib
import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from gridbeat.errors import ModelError
from gridbeat.samples.shapes import interchangeable, squeezed
from gridbeat.spiking.frontend.batch_axes import without_batch_axes
from gridbeat.spiking.frontend.neurons import discretise, gain_warnings, summing
from gridbeat.spiking.frontend.operators import Operator, operator_of
from gridbeat.spiking.frontend.structure import SPIKING, Structure, kind_of
from gridbeat.spiking.frontend.values import (
    Shape,
    check_synapses,
    checked_shape,
    elementwise_shape,
)
from gridbeat.spiking.network import Array, Group, Network, Neurons, Synapses, run_starts

MAX_DELAY_STEPS = 4095
CLOCK = None
"""Stands for `Network.clock` among the names of sources."""


@dataclass
class Value:
    """What a node gives: `bias` plus, for each (source, delay), a matrix times that source's spikes so long ago."""

    bias: Array
    terms: dict[tuple[str | None, int], sparse.csr_array] = field(default_factory=dict)

    def add(self, source: str | None, delay: int, matrix: sparse.csr_array) -> None:
        key = (source, delay)
        self.terms[key] = self.terms[key] + matrix if key in self.terms else matrix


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
            for (source, delay), matrix in value.terms.items():
                total.add(source, delay + late, matrix)
        return total

    def value(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        size = math.prod(self.shapes[name])
        return Value(np.zeros(size), {(name, 0): sparse.eye_array(size, format="csr")})

    def _apply(self, name: str, value: Value) -> Value:
        operator = self.operators[name]
        if operator.delay_seconds is not None:
            return self._delayed(name, value, operator.delay_seconds)
        if operator.matrix is None:
            return value
        uses = np.bincount(operator.matrix.indices, minlength=len(value.bias))
        for matrix in value.terms.values():
            check_synapses(name, min(int(uses @ np.diff(matrix.indptr)), operator.matrix.shape[0] * matrix.shape[1]))
        bias = operator.matrix @ value.bias + (0 if operator.bias is None else operator.bias)
        return Value(bias, {key: operator.matrix @ matrix for key, matrix in value.terms.items()})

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
            for (source, delay), matrix in value.terms.items():
                result.add(source, delay + extra, chosen @ matrix)
            if extra and value.bias.any():
                result.add(CLOCK, extra, chosen @ sparse.csr_array(value.bias[:, None]))
        return result

    def shown_by(self, output: str) -> str:
        """The neurons whose own spikes or voltages an Output gives, or else the Output, which then needs read-outs."""
        name = output
        while name in self.operators:
            operator, feeders = self.operators[name], self.structure.feeders[name]
            if len(feeders) > 1 or operator.matrix is not None or operator.delay_seconds is not None:
                return output
            name = feeders[0]
        return name if self.structure.holds_state(name) else output

    def output_shape(self, name: str) -> Shape:
        shape, declared = self.shapes[name], self.structure.nodes[name].output_type["output"]
        declared = shape if declared is None else checked_shape(name, declared)
        reshaped = squeezed(declared) != squeezed(shape) and math.prod(declared) == math.prod(shape)
        return declared if reshaped else shape


def fold(structure: Structure, name: str, dt: float, *, subtract: bool) -> Network:
    """The network, without its Inputs' batch axes unless a later node needs them."""
    declared = {node: checked_shape(node, structure.nodes[node].input_type["input"]) for node in structure.inputs}
    trimmed = {node: without_batch_axes(structure, node, shape) for node, shape in declared.items()}
    try:
        network = _network(Folder(structure, trimmed, dt), name, subtract)
    except ModelError:
        if trimmed != declared:
            with contextlib.suppress(ModelError):
                return _network(Folder(structure, declared, dt), name, subtract)
        raise
    warnings = [
        f"Input '{node}' has shape {declared[node]}, but its layers take {shape}. The axes before that are taken "
        "for the batch or the steps of the sample that the network was exported with, and left out."
        for node, shape in trimmed.items()
        if math.prod(shape) != math.prod(declared[node])
    ]
    return replace(network, warnings=(*warnings, *network.warnings))


def _network(folder: Folder, name: str, subtract: bool) -> Network:
    structure, dt = folder.structure, folder.dt
    shown = {output: folder.shown_by(output) for output in structure.outputs}
    drives = {
        node: folder.received(node) for node in structure.order if structure.holds_state(node) or node in shown.values()
    }
    groups = _number(structure, folder.shapes, drives)
    populations = [group for group in groups.values() if group.level]

    constants, blocks = [], []
    for group in populations:
        node, drive = structure.nodes[group.name], drives[group.name]
        neurons, gain = summing(group.size) if group.name in shown else discretise(group.name, node, group.shape, dt)
        folder.warnings += gain_warnings(group.name, node, dt)
        constants.append(replace(neurons, current_bias=gain * drive.bias))
        for (source, delay), matrix in drive.terms.items():
            if not groups[source].spiking:
                raise ModelError(
                    f"node '{source}' ({groups[source].kind}) gives a voltage, and it leads on to '{group.name}'. "
                    "Only spikes travel on the chip: connect it straight to an Output, or use a spiking neuron"
                )
            entries = matrix.tocoo()
            weight = entries.data * gain[entries.row]
            blocks.append((entries.col + groups[source].first, entries.row + group.first, delay, weight))
    return Network(
        name=name,
        dt=dt,
        subtract=subtract,
        populations=tuple(populations),
        inputs=tuple(groups[node] for node in structure.inputs),
        outputs=tuple(replace(groups[shown[node]], name=node, shape=folder.output_shape(node)) for node in shown),
        clock=groups[CLOCK].first if CLOCK in groups else None,
        neurons=Neurons(*(np.concatenate([getattr(part, key.name) for part in constants]) for key in fields(Neurons))),
        synapses=_gather(blocks, sum(group.size for group in groups.values())),
        warnings=tuple(folder.warnings),
    )


def _number(structure: Structure, shapes: dict[str, Shape], drives: dict[str, Value]) -> dict[str | None, Group]:
    """Gives each population its level, past all that it hears in the same step, and every source its addresses."""
    levels: dict[Any, int] = {}
    for name, drive in drives.items():
        levels[name] = 1 + max((levels.get(source, 0) for source, delay in drive.terms if not delay), default=0)
    groups: dict[str | None, Group] = {}
    first = 0
    for name in [*sorted(levels, key=levels.__getitem__), *structure.inputs]:
        kind = kind_of(structure.nodes[name])
        groups[name] = Group(name, kind, shapes[name], first, kind in (*SPIKING, "Input"), levels.get(name, 0))
        first += groups[name].size
    if any(source is CLOCK for drive in drives.values() for source, _ in drive.terms):
        groups[CLOCK] = Group("", "Input", (1,), first)
    return groups


def _gather(blocks: list[tuple[Array, Array, int, Array]], addresses: int) -> Synapses:
    """Blocks of (sources, targets, delay, weights) in order of source, without zero weights."""
    nothing = np.zeros(0, np.int32)
    sources, targets, delays, weights = zip(*blocks, (nothing, nothing, 0, np.zeros(0)), strict=True)
    source, weight = np.concatenate(sources), np.concatenate(weights)
    delay = np.repeat(np.array(delays, np.int32), [len(part) for part in sources])
    order = np.argsort(source, kind="stable")
    order = order[weight[order] != 0]
    start = run_starts(np.bincount(source[order], minlength=addresses))
    return Synapses(start, np.concatenate(targets)[order].astype(np.int32), delay[order], weight[order])
