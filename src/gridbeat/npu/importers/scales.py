"""Chooses each tensor's scale: the file's own where it has one, else from calibration."""

import math

from gridbeat.npu.importers.network import BYTE_TYPES
from gridbeat.npu.importers.passes.masks import Masks
from gridbeat.npu.importers.quantisation import Quantisation
from gridbeat.npu.importers.steps import (
    Arithmetic,
    Concat,
    Function,
    Host,
    Normalise,
    Pad,
    Plan,
    Pooling,
    Quantise,
    Rearrange,
    Reduce,
    Scale,
    Step,
    readers_of,
)

Ranges = dict[str, tuple[float, float]]

PLACEHOLDER = Quantisation(math.pi / 64, 0)
FRACTION = Quantisation(1 / 256, -128)
BOUNDED = {"sigmoid": FRACTION, "hard_sigmoid": Quantisation(1 / 255, -128), "tanh": Quantisation(1 / 128, 0)}


def _bounded(step: Step) -> Quantisation | None:
    return FRACTION if isinstance(step, Normalise) else BOUNDED.get(step.name) if isinstance(step, Function) else None


def _selects(step: Step) -> bool:
    """Its results are among its inputs' values, a fill and a clamp's bounds."""
    return (
        isinstance(step, Rearrange | Concat | Pad)
        or (isinstance(step, Pooling) and step.maximum)
        or (isinstance(step, Reduce) and step.how == "max")
        or (isinstance(step, Scale) and step.only_clamps)
    )


def _averages(step: Step) -> bool:
    return isinstance(step, Pooling) or (isinstance(step, Reduce) and step.how == "mean")


def _fills(step: Step) -> list[float]:
    """A value that its scale must reach. Every scale has zero, and its lowest code serves for minus infinity."""
    return [step.fill] if isinstance(step, Pad) and step.fill not in (0, -math.inf) else []


def _keeps_scale(step: Step) -> bool:
    """A finer scale would add a rounding and no information."""
    return _selects(step) and not isinstance(step, Concat) and not _fills(step)


class Scales:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._readers = readers_of(plan.steps)
        self.masks = Masks(plan)
        self._in_file = {step.quantisation for step in plan.steps if isinstance(step, Quantise)}
        made = {step.output: step for step in plan.steps if isinstance(step, Arithmetic | Concat | Pad)}
        on_host = [*plan.network.inputs, *(n for step in plan.steps if isinstance(step, Host) for n in step.outputs)]
        entering = [name for name in on_host if any(not isinstance(step, Host) for step in self._readers[name])]
        self._fixed = {name: fixed for name in [*entering, *made] if (fixed := self._from_file(name))}
        free = {name: step for name, step in made.items() if name not in self._fixed}
        entering = [name for name in entering if name not in self._fixed]
        needed = entering or not all(_bounded(step) or _selects(step) or _averages(step) for step in free.values())
        wanted = entering + [name for name, step in free.items() if self._worth_measuring(step)] if needed else []
        self._measured = {name: self.final_form(name, through_concat=True) for name in wanted}
        for name in entering:
            if clamp := self._clamp_of(self._measured[name]):  # no codes are spent on what it removes
                self._measured[name] = clamp.output
        self.to_measure = list(dict.fromkeys(self._measured.values()))
        """The values whose ranges calibration must find."""

    def final_form(self, name: str, through_concat: bool = False) -> str:
        """The last value that holds the same numbers, and so comes after all that was folded into their step."""
        while reader := self._plan.only_reader(name, self._readers):
            if not (
                (isinstance(reader, Rearrange) and reader.keeps_all) or (through_concat and type(reader) is Concat)
            ):
                break
            name = reader.output
        return name

    def bounds_of(self, name: str) -> tuple[float, float]:
        """The model itself cuts the value to these before it uses it, so its scale need reach no further."""
        if clamp := self._clamp_of(self.final_form(name, through_concat=True)):
            return clamp.low, clamp.high
        return fixed.range if (fixed := self._from_file(name)) else (-math.inf, math.inf)

    def unmoved_form(self, name: str) -> str:
        """As `final_form`, but only as far as the shape stays the same."""
        while (reader := self._plan.only_reader(name, self._readers)) and self._plan.changes_nothing(reader):
            name = reader.output
        return name

    def of(self, name: str, ranges: Ranges | None) -> Quantisation | None:
        """None where the scale follows from the step's inputs."""
        if name not in self._measured:
            return self._fixed.get(name)
        if ranges is None:
            return PLACEHOLDER
        measured = Quantisation.covering(*ranges[self._measured[name]])
        if measured in self._in_file:  # the match would save a layer that an estimate cannot know to leave out
            return Quantisation(math.nextafter(measured.scale, math.inf), measured.zero_point)
        return measured

    def of_result(self, step: Step, inputs: list[Quantisation], ranges: Ranges | None) -> Quantisation:
        if found := self.of(step.output, ranges) or _bounded(step):
            return found
        ends = [end for quantisation in inputs for end in quantisation.range]
        low, high = min(ends), max(ends)
        forced = _fills(step)
        if isinstance(step, Arithmetic):
            forced = [max(step.low, 0), min(step.high, 0)]
        if len(set(inputs)) == 1 and all(low <= value <= high for value in forced):
            return inputs[0]
        return Quantisation.covering(min([low, *forced]), max([high, *forced]))

    def _clamp_of(self, name: str) -> Scale | None:
        reader = self._plan.only_reader(name, self._readers)
        return reader if isinstance(reader, Scale) and reader.only_clamps else None

    def _worth_measuring(self, step: Step) -> bool:
        # A probability that leaves the model keeps its whole range, or confident answers would tie at the top.
        leaves = self.final_form(step.output) in self._plan.network.outputs
        return not _keeps_scale(step) and not (_bounded(step) and leaves)

    def _from_file(self, name: str) -> Quantisation | None:
        dtype = self._plan.network.values[name].dtype
        if dtype in BYTE_TYPES:
            return Quantisation.of_type(dtype)
        while True:
            if found := [step.quantisation for step in self._readers[name] if isinstance(step, Quantise)]:
                return max(found, key=lambda quantisation: quantisation.scale)
            reader = self._plan.only_reader(name, self._readers)
            if reader is None or not _selects(reader):
                return None
            name = reader.output
