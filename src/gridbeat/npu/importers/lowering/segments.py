"""Lowers a plan's stages to the segments of an integer graph, for one run of the model as it is declared."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gridbeat.npu.graph import Array, ChipSegment, HostSegment, Layer, Port
from gridbeat.npu.importers import steps
from gridbeat.npu.importers.lowering import joining, linear, pointwise, pooling
from gridbeat.npu.importers.lowering.context import Context
from gridbeat.npu.importers.lowering.emitter import Emitter, Names
from gridbeat.npu.importers.lowering.entry import wanted_channels
from gridbeat.npu.importers.lowering.host import host_macs, host_runner
from gridbeat.npu.importers.lowering.views import Layout, View, rows
from gridbeat.npu.importers.passes.partition import stages_of
from gridbeat.npu.importers.quantisation import Quantisation
from gridbeat.npu.importers.refinement import Features
from gridbeat.npu.importers.scales import Ranges, Scales
from gridbeat.npu.ports import FeaturePort, TflitePort


def _rearrange(context: Context, step: steps.Rearrange) -> View:
    view = original = context.views[step.inputs[0]]
    if step.moves or (view.shape != context.shape(step.output) and not view.origin):
        view = replace(original, origin=step.node.name)
    for move in (*step.moves, steps.Reshape(context.shape(step.output))):
        match move:
            case steps.Reshape():
                view = context.emitter.reshaped(view, move.shape)
            case steps.Permute():
                view = view.permuted(move.order)
            case steps.Take():
                view = view.taken(move.axis, move.indices)
    return view


def _dequantise(context: Context, step: steps.Dequantise) -> View:
    return context.views[step.inputs[0]].labelled(step.quantisation)


LOWERINGS: dict[type, Callable[[Context, Any], View]] = {
    steps.Convolve: linear.convolve,
    steps.Dense: linear.dense,
    steps.Product: linear.product,
    steps.Pooling: pooling.pool,
    steps.Reduce: pooling.reduce,
    steps.Normalise: pooling.softmax,
    steps.Scale: pointwise.scale,
    steps.Combine: pointwise.combine,
    steps.Function: pointwise.function,
    steps.Quantise: pointwise.quantise,
    steps.Dequantise: _dequantise,
    steps.Concat: joining.concat,
    steps.Pad: joining.pad,
    steps.Rearrange: _rearrange,
}


@dataclass(eq=False)
class Lowering:
    plan: steps.Plan
    scales: Scales
    ranges: Ranges | None
    with_weights: bool
    shares: dict[str, Array] = field(default_factory=dict)
    """As `refinement.refined` gives them."""
    features: Features = field(default_factory=dict)
    probes: dict[str, tuple[str, View]] = field(default_factory=dict)
    """For each layer, a value of the float model that it computes, and where that is stored."""

    def __post_init__(self) -> None:
        self._tensor_names, self._layer_names = Names(), Names()
        self._channels = wanted_channels(self.plan)
        self._left_chip: dict[str, Quantisation] = {}

    def segments(self) -> list[ChipSegment | HostSegment]:
        network, stages = self.plan.network, stages_of(self.plan)
        segments: list[ChipSegment | HostSegment] = []
        for index, stage in enumerate(stages):
            later = {name for rest in stages[index + 1 :] for step in rest for name in step.inputs} | {*network.outputs}
            results = [name for step in stage for name in step.outputs if name in later]
            segments.append((self._host if isinstance(stage[0], steps.Host) else self._chip)(stage, results))
        if constants := [name for name in network.outputs if network.values[name].constant]:
            segments.append(HostSegment((), host_runner(network, [], constants)))
        return segments

    def real_values(self, name: str, view: View, stored: Array) -> Array:
        """What a probe's tensor stands for."""
        real = (view.gather(stored).astype(float) - view.tensor.zero_point) * view.tensor.scale
        return real * self.shares[name].reshape(-1, *[1] * (real.ndim - 2)) if name in self.shares else real

    def _host(self, stage: list[steps.Step], results: list[str]) -> HostSegment:
        network = self.plan.network
        layers = tuple(
            Layer(self._layer_names.claim(step.node.name), "host", (), host_macs(network, step.node))
            for step in stage
            if isinstance(step, steps.Host) and step.reason
        )
        return HostSegment(layers, host_runner(network, [step.node for step in stage], results))

    def _chip(self, stage: list[steps.Step], results: list[str]) -> ChipSegment:
        emitter = Emitter(self._tensor_names, self._layer_names, self.with_weights)
        context = Context(self.plan, self.scales, self.ranges, self.with_weights, emitter)
        inputs = []
        for step in stage:
            emitter.reader = step.node.name
            for name in step.inputs:
                if name not in context.views and not context.constant(name):
                    context.views[name] = self._enter(context, name)
                    inputs.append(self._port(name, context.views[name]))
            context.views[step.output] = LOWERINGS[type(step)](context, step)
        outputs = [self._leave(context, name, {port.tensor.name for port in inputs}) for name in results]
        for layer, value in context.layer_values.items():
            final = self.scales.final_form(value)
            if final in context.views:
                self.probes[layer] = final, context.views[final]
            else:  # what was folded into the layer waits for a later segment
                self.probes[layer] = self.scales.unmoved_form(value), context.views[value]
        return ChipSegment(tuple(inputs), tuple(outputs), tuple(emitter.layers), emitter.constants)

    def _enter(self, context: Context, name: str) -> View:
        quantisation = self._left_chip.get(name) or self.scales.of(name, self.ranges)
        assert quantisation is not None
        shape = context.shape(name)
        guess = (shape[1], shape[2] * shape[3]) if len(shape) == 4 else (math.prod(shape[-1:]), 1)
        channels, apart = self._channels.get(name, guess)
        split, layout = (math.prod(shape) // (channels * apart), channels, apart), Layout((0, 2), (1,))
        tensor = context.emitter.tensor(name, layout.tensor_shape(split), quantisation)
        if view := View.dense(tensor, split, layout).reshaped(shape):
            return replace(view, tensor=replace(tensor, shape=_natural(view)))
        return View.dense(replace(tensor, shape=rows(len(shape)).tensor_shape(shape)), shape, rows(len(shape)))

    def _leave(self, context: Context, name: str, entered: set[str]) -> Port:
        view = context.views[name]
        self._left_chip[name] = view.quantisation
        if view.transposition() is None or view.tensor.name in entered:
            layout = view.nearest_layout()
            view = View.dense(context.emitter.arranged(view, layout, copy=True), view.shape, layout)
        return self._port(name, view)

    def _port(self, name: str, view: View) -> Port:
        transposition = view.transposition()
        assert transposition is not None
        fields = name, view.shape, self.plan.network.values[name].dtype, view.tensor, *transposition
        if name in self.features:
            return FeaturePort(*fields, *self.features[name])
        return TflitePort(*fields) if self.plan.network.tflite else Port(*fields)


def _natural(view: View) -> tuple[int, int, int, int]:
    """The tensor's shape with the value's own height and width, where it has them."""
    shape = view.nearest_layout().tensor_shape(view.shape)
    return shape if shape[3] == view.tensor.channels else view.tensor.shape
