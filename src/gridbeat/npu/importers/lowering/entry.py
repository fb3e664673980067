"""The layout in which a value should enter the chip. A port gives any for nothing, so its readers choose."""

import math

from gridbeat.npu.importers.network import Shape
from gridbeat.npu.importers.steps import (
    Convolve,
    Dense,
    Host,
    Normalise,
    Permute,
    Plan,
    Pooling,
    Product,
    Rearrange,
    Reduce,
    Scale,
    Step,
)

Channels = tuple[int, int]
"""How many channels there are, and how many elements apart they are in the value's own order."""


def wanted_channels(plan: Plan) -> dict[str, Channels]:
    """A wish of the arrays outranks one of the vector unit."""
    wishes: dict[str, tuple[int, Channels]] = {}
    for step in reversed(plan.steps):
        for name in [] if isinstance(step, Host) else step.inputs:
            if plan.network.values[name].constant is None:
                shape = plan.shapes[name]
                found = [
                    _own_wish(step, shape),
                    _passed_back(step, shape, plan.shapes[step.output], wishes),
                    wishes.get(name),
                ]
                if any(found):
                    wishes[name] = max(filter(None, found), key=lambda wish: wish[0])
    return {name: channels for name, (_, channels) in wishes.items()}


def _along(shape: Shape, axis: int) -> Channels:
    return shape[axis], math.prod(shape[axis + 1 :])


def _own_wish(step: Step, shape: Shape) -> tuple[int, Channels] | None:
    match step:
        case Convolve() | Pooling():
            return 2, _along(shape, 1)
        case Dense():
            return 2, _along(shape, step.summed_axis)
        case Product():
            return 2, _along(shape, len(shape) - 1)
        case Normalise():
            return 2, (math.prod(shape[axis] for axis in step.axes), _along(shape, step.axes[-1])[1])
        case Reduce() if kept := [axis for axis, size in enumerate(shape) if axis not in step.axes and size > 1]:
            return 2, _along(shape, kept[-1])
        case Scale() if step.axis is not None:
            return 1, _along(shape, step.axis)
    return None


def _passed_back(
    step: Step, shape: Shape, output_shape: Shape, wishes: dict[str, tuple[int, Channels]]
) -> tuple[int, Channels] | None:
    if step.output not in wishes:
        return None
    rank, channels = wishes[step.output]
    moves = step.moves if isinstance(step, Rearrange) else ()
    if not moves and math.prod(shape) == math.prod(output_shape):
        return rank, channels
    axes = [axis for axis in range(len(output_shape)) if _along(output_shape, axis) == channels]
    if not axes or len(shape) != len(output_shape):
        return None
    return rank, _along(
        shape, moves[0].order[axes[-1]] if len(moves) == 1 and isinstance(moves[0], Permute) else axes[-1]
    )
