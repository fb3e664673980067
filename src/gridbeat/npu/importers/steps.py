"""What a network asks of the chip, in real values and the model's own axes: between the nodes and the integer graph."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gridbeat.npu.graph import Array
from gridbeat.npu.importers.network import Constant, Network, Node, Shape
from gridbeat.npu.importers.quantisation import Quantisation
from gridbeat.npu.importers.windows import Geometry


@dataclass(kw_only=True, eq=False)
class Step:
    node: Node
    inputs: list[str]
    output: str

    @property
    def outputs(self) -> list[str]:
        return [self.output]


@dataclass(kw_only=True, eq=False)
class Host(Step):
    """The node itself, through onnxruntime."""

    reason: str

    @property
    def outputs(self) -> list[str]:
        return self.node.outputs


@dataclass(kw_only=True, eq=False)
class Arithmetic(Step):
    """A step that ends by requantising, so that a clamp after it is free."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def clamps(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)


@dataclass(kw_only=True, eq=False)
class Affine(Arithmetic):
    """Its result times `gain` plus `bias`, before the clamp. Each has one value, or one for each index of `axis`."""

    gain: Array = field(default_factory=lambda: np.ones(1))
    bias: Array = field(default_factory=lambda: np.zeros(1))
    axis: int | None = None


@dataclass(kw_only=True, eq=False)
class Scale(Affine):
    """Nothing but the gain, the bias and the clamp."""

    only_clamps: bool = False


@dataclass(kw_only=True, eq=False)
class Convolve(Affine):
    weights: Constant
    """(filters, channels / groups, *kernel), or (channels, filters / groups, *kernel) if transposed."""
    geometry: Geometry
    groups: int
    transposed: bool = False


@dataclass(kw_only=True, eq=False)
class Dense(Affine):
    weights: Constant
    """(filters, values summed)"""
    summed_axis: int


@dataclass(kw_only=True, eq=False)
class Product(Affine):
    """The matrix product of two tensors."""


@dataclass(kw_only=True, eq=False)
class Pooling(Arithmetic):
    geometry: Geometry
    maximum: bool
    counts_padding: bool = False


@dataclass(kw_only=True, eq=False)
class Reduce(Arithmetic):
    how: Literal["mean", "sum", "max"]
    axes: tuple[int, ...]


@dataclass(kw_only=True, eq=False)
class Combine(Arithmetic):
    """Of tensors that broadcast against each other."""

    how: str
    """add, subtract, multiply, max, min or prelu."""


@dataclass(kw_only=True, eq=False)
class Function(Arithmetic):
    name: str
    alpha: float = 1.0
    beta: float = 1.0


@dataclass(kw_only=True, eq=False)
class Normalise(Arithmetic):
    """The softmax of the input times `gain`, over all of `axes` together."""

    axes: tuple[int, ...]
    gain: float = 1.0


@dataclass(frozen=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True)
class Permute:
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Take:
    axis: int
    indices: Array


Move = Reshape | Permute | Take


@dataclass(kw_only=True, eq=False)
class Rearrange(Step):
    """The moves in order, then a reshape to the output's shape."""

    moves: tuple[Move, ...] = ()

    @property
    def keeps_all(self) -> bool:
        return not any(isinstance(move, Take) for move in self.moves)


@dataclass(kw_only=True, eq=False)
class Concat(Step):
    axis: int


@dataclass(kw_only=True, eq=False)
class Pad(Step):
    before: Shape
    after: Shape
    fill: float


@dataclass(kw_only=True, eq=False)
class Quantise(Step):
    quantisation: Quantisation


@dataclass(kw_only=True, eq=False)
class Dequantise(Step):
    quantisation: Quantisation


def multiplies(step: Step) -> bool:
    """Whether it is work for the arrays."""
    return isinstance(step, Convolve | Dense | Product)


def readers_of(steps: list[Step]) -> dict[str, list[Step]]:
    readers: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        for name in dict.fromkeys(step.inputs):
            readers[name].append(step)
    return readers


@dataclass(eq=False)
class Plan:
    """What the passes rewrite."""

    network: Network
    steps: list[Step]
    shapes: dict[str, Shape]
    """The network's, until a pass takes padding out of a value."""
    unpadded: dict[str, tuple[slice, ...]] = field(default_factory=dict)
    """For each such value, the part of the network's that is left."""

    def only_reader(self, name: str, readers: dict[str, list[Step]]) -> Step | None:
        return readers[name][0] if len(readers[name]) == 1 and name not in self.network.outputs else None

    def changes_nothing(self, step: Step) -> bool:
        return (
            isinstance(step, Rearrange) and not step.moves and self.shapes[step.inputs[0]] == self.shapes[step.output]
        )

    def drop_unused(self) -> None:
        wanted, kept = set(self.network.outputs), []
        for step in reversed(self.steps):
            if wanted.intersection(step.outputs):
                kept.append(step)
                wanted.update(step.inputs)
        self.steps = kept[::-1]
