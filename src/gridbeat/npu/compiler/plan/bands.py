"""Consecutive tasks as one loop over bands of their last output, so that the tensors between them stay small.

Each band computes all that it needs, so rows that two bands' windows share are computed twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gridbeat.npu.compiler.plan.tasks import Addition, Task
from gridbeat.npu.graph import Conv, Operation, Pointwise, Pool, Softmax, Tensor
from gridbeat.npu.machine.geometry import Geometry, ceil_div


class Need(NamedTuple):
    """With bands of n units, band t needs `pace` * n + `halo` slots of a plane from t * `pace` * n + `first` on."""

    pace: int
    first: int = 0
    halo: int = 0

    def count(self, units: int) -> int:
        return self.pace * units + self.halo

    def joined(self, other: "Need") -> "Need":
        first = min(self.first, other.first)
        return Need(self.pace, first, max(self.first + self.halo, other.first + other.halo) - first)


@dataclass(frozen=True)
class Banding:
    images: int
    units: int
    """In one image of the last output. A unit is a row, or where no task has a window, a round of all the arrays."""
    needs: dict[str, Need]
    """Of every tensor that the tasks touch."""


def is_windowed(operation: Operation) -> bool:
    """Whether an output pixel needs any input pixel but that of its own number."""
    if not isinstance(operation, Conv | Pool):
        return False
    window = operation.window
    plain = (window.kernel, window.stride, window.before) == ((1, 1), (1, 1), (0, 0))
    return not plain or operation.input.shape[:3] != operation.output.shape[:3]


def can_band(task: Task) -> bool:
    operation = task.operation
    if isinstance(operation, Pointwise):
        return all(term.input.shape == operation.output.shape for term in operation.terms)
    if isinstance(operation, Pool) and operation.divide:
        # Its divisor must be the same in every band.
        window, rows = operation.window, operation.output.shape[1]
        reach = (rows - 1) * window.stride[0] + window.extent[0] - window.before[0]
        return window.before[0] <= 0 and reach <= operation.input.shape[1]
    return isinstance(operation, Conv | Pool | Softmax)


def input_need(task: Task, output: Need) -> Need | None:
    """Of its operation's inputs. None unless a band is whole rows and whole slots."""
    operation = task.operation
    if not is_windowed(operation):
        whole = task.block == 1 or not any(value % task.block for value in output)
        return Need(*(value // task.block for value in output)) if whole else None
    assert isinstance(operation, Conv | Pool)
    window, width = operation.window, operation.output.shape[2]
    if output.pace % width or output.first % width or output.halo % width:
        return None
    stride, slots = window.stride[0], operation.input.shape[2] // task.block
    first, halo = output.first // width * stride - window.before[0], (output.halo // width - 1) * stride
    return Need(output.pace // width * stride * slots, first * slots, (halo + window.extent[0]) * slots)


def banding_of(tasks: Sequence[Task], geometry: Geometry) -> Banding | None:
    """None unless all but the last are read by later ones, at one pace."""
    last = tasks[-1].operation.output
    windowed = [task.operation.output for task in tasks if is_windowed(task.operation)]
    if windowed:
        images, unit = windowed[-1].shape[0], windowed[-1].shape[2]
        if any(tensor.shape[0] != images for tensor in windowed):
            return None
    else:
        images, unit = 1, geometry.processors * geometry.rows * max(task.block for task in tasks)
    needs = {tasks[-1].output.name: Need(unit)}
    for task in reversed(tasks):
        output = needs.get(task.output.name)
        if output is None or (own := input_need(task, output)) is None:
            return None
        for index, tensor in enumerate(task.inputs):
            need = output if task.addition and index else own
            if tensor.name in needs:
                if needs[tensor.name].pace != need.pace:
                    return None
                need = need.joined(needs[tensor.name])
            needs[tensor.name] = need
    return Banding(images, ceil_div(last.pixels // images, unit), needs)


def band_of(task: Task, pixels: int) -> tuple[Operation, Addition | None]:
    """What a task does for `pixels` outputs of a band."""

    def flat(tensor: Tensor) -> Tensor:
        return replace(tensor, shape=(1, 1, pixels, tensor.channels))

    def flat_terms(pointwise: Pointwise) -> Pointwise:
        terms = tuple(replace(term, input=flat(term.input)) for term in pointwise.terms)
        return replace(pointwise, terms=terms, output=flat(pointwise.output))

    operation, addition = task.operation, task.addition
    if addition:
        addition = addition._replace(operation=flat_terms(addition.operation))
    if isinstance(operation, Pointwise):
        return flat_terms(operation), addition
    assert isinstance(operation, Conv | Pool | Softmax)
    if isinstance(operation, Softmax) or not is_windowed(operation):
        return replace(operation, input=flat(operation.input), output=flat(operation.output)), addition
    window, rows = operation.window, pixels // operation.output.shape[2]
    source = replace(
        operation.input, shape=(1, (rows - 1) * window.stride[0] + window.extent[0], *operation.input.shape[2:])
    )
    target = replace(operation.output, shape=(1, rows, *operation.output.shape[2:]))
    return replace(
        operation, input=source, output=target, window=replace(window, before=(0, window.before[1]))
    ), addition
