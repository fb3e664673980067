"""What the lowering of one step has to hand."""

from dataclasses import dataclass, field

import numpy as np

from gridbeat.fixedpoint import Rounding
from gridbeat.npu.graph import Array, Operation, Requantise, Tensor
from gridbeat.npu.importers.lowering.emitter import Emitter
from gridbeat.npu.importers.lowering.views import Layout, View
from gridbeat.npu.importers.network import Constant, Shape
from gridbeat.npu.importers.quantisation import Quantisation, quantise_tensor, requantiser
from gridbeat.npu.importers.scales import PLACEHOLDER, Ranges, Scales
from gridbeat.npu.importers.steps import Arithmetic, Plan, Step
from gridbeat.report import LayerKind


@dataclass(eq=False)
class Context:
    plan: Plan
    scales: Scales
    ranges: Ranges | None
    with_weights: bool
    emitter: Emitter
    views: dict[str, View] = field(default_factory=dict)
    layer_values: dict[str, str] = field(default_factory=dict)
    """The value that each layer computes."""

    @property
    def rounding(self) -> Rounding:
        return Rounding.TWICE if self.plan.network.tflite else Rounding.ONCE

    def shape(self, name: str) -> Shape:
        return self.plan.shapes.get(name) or self.plan.network.values[name].shape

    def constant(self, name: str) -> Constant | None:
        return self.plan.network.values[name].constant

    def codes(self, name: str, floor: float = -np.inf) -> tuple[Array, Quantisation]:
        value = self.plan.network.values[name]
        assert value.constant is not None
        if not self.with_weights:
            return np.broadcast_to(np.int8(0), value.shape), PLACEHOLDER
        if floor > -np.inf and value.constant.values().min() < floor:
            return quantise_tensor(Constant(np.maximum(value.constant.values(), floor)), value.dtype)
        return quantise_tensor(value.constant, value.dtype)

    def quantisation(self, step: Step) -> Quantisation:
        """Of the step's result."""
        if found := self.scales.of(step.output, self.ranges):
            return found
        inputs = [self.views[name].quantisation if name in self.views else self.codes(name)[1] for name in step.inputs]
        return self.scales.of_result(step, inputs, self.ranges)

    def result(self, step: Step, shape: tuple[int, int, int, int]) -> Tensor:
        return self.emitter.tensor(step.output, shape, self.quantisation(step))

    def requantise(
        self, step: Arithmetic, unit: Array | float, bias: Array | float = 0.0, rounding: Rounding | None = None
    ) -> Requantise:
        rounding = self.rounding if rounding is None else rounding
        return requantiser(unit, self.quantisation(step), bias=bias, clamp=(step.low, step.high), rounding=rounding)

    def emit(self, step: Step, kind: LayerKind, operations: list[Operation], macs: int = 0) -> Tensor:
        self.layer_values[self.emitter.layer(step.node.name, kind, operations, macs)] = step.output
        return operations[-1].output

    def dense_result(self, step: Step, tensor: Tensor, shape: Shape, layout: Layout) -> View:
        """The step's value, from a tensor that holds it as `shape`, which may differ by axes of size 1."""
        return self.emitter.reshaped(View.dense(tensor, shape, layout), self.shape(step.output))
