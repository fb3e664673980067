"""Attention masks: a huge negative number, or minus infinity, added to the scores that a softmax is to ignore.

Eight bits cannot hold that beside the scores. They need not: a score well below its row's best counts for nothing.
"""

from collections.abc import Iterator

import numpy as np

from gridbeat.npu.graph import Array
from gridbeat.npu.importers.network import REAL_TYPES
from gridbeat.npu.importers.steps import Combine, Normalise, Plan, Rearrange, Step, readers_of

MASKED = 64.0
"""A score this far below its row's best is taken to be masked. The mildest masks in use are -100."""
NEGLIGIBLE = 10.0
"""A score this far below it has a weight that the activation unit rounds to zero."""
MASKED_ROW = -1000.0
"""A row whose best score is below this is masked as a whole, and its result is not meant to be used."""
LOWEST = float(np.finfo(np.float32).min)


def _sums_before_softmax(plan: Plan) -> Iterator[Step]:
    """The additions, and the moves between them, whose results only softmaxes use."""
    readers = readers_of(plan.steps)
    found: set[Step] = set()
    for step in reversed(plan.steps):
        later = readers[step.output]
        private = later and step.output not in plan.network.outputs
        adds = step.node.op == "Add" or isinstance(step, Rearrange)
        if adds and private and all(isinstance(reader, Normalise) or reader in found for reader in later):
            found.add(step)
            yield step


def add_masks_as_tensors(plan: Plan) -> None:
    """A constant mask would otherwise be folded into a bias, or go to the host for being infinite."""
    values = plan.network.values
    for step in list(_sums_before_softmax(plan)):
        operands = [values[name] for name in step.node.inputs]
        if step.node.op != "Add" or not all(value.static and value.dtype in REAL_TYPES for value in operands):
            continue
        constants = [value.constant.values() for value in operands if value.constant]
        if len(constants) == 1 and constants[0].min(initial=0) < -MASKED and constants[0].max() < np.inf:
            masking = Combine(node=step.node, inputs=step.node.inputs, output=step.output, how="add")
            plan.steps[plan.steps.index(step)] = masking


class Masks:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        sums = list(_sums_before_softmax(plan))
        self.additions = {step.output for step in sums if isinstance(step, Combine)}
        self._addends = {name for step in sums for name in (*step.inputs, step.output)}
        readers = readers_of(plan.steps)
        only = {name: plan.only_reader(name, readers) for name in list(readers)}
        self._softmaxes = {name: step for name, step in only.items() if isinstance(step, Normalise)}

    def for_calibration(self, name: str, value: Array) -> Array:
        """The value with its masked entries no lower than they have to be."""
        if name not in self._softmaxes:
            return np.maximum(value, LOWEST, dtype=np.float32) if name in self._addends else value
        softmax = self._softmaxes[name]
        scores = value.reshape(self._plan.network.values[name].shape) * np.float64(softmax.gain)
        best = scores.max(softmax.axes, keepdims=True)
        raised = np.where(scores < best - MASKED, best - NEGLIGIBLE, scores)
        return np.where(best < MASKED_ROW, 0, raised) / softmax.gain

    def unmasked(self, name: str, value: Array) -> Array:
        """Where the value is worth comparing with the chip's."""
        return value > -MASKED if name in self._addends or name in self._softmaxes else np.full(value.shape, True)
