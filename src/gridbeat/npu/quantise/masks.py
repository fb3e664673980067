"""Attention masks: a huge negative number, or minus infinity, added to the scores that a softmax is to ignore.

Eight bits cannot hold that beside the scores. They need not: a score well below its row's best counts for nothing.
"""

from collections.abc import Iterator

import numpy as np

from gridbeat.npu.frontend.actions import Action, Combine, Normalise, Outline, Rearrange, readers_of
from gridbeat.npu.frontend.network import REAL_TYPES
from gridbeat.npu.graph import Array

MASKED = 64.0
"""A score this far below its row's best is taken to be masked. The mildest masks in use are -100."""
NEGLIGIBLE = 10.0
"""A score this far below it has a weight that the activation unit rounds to zero."""
MASKED_ROW = -1000.0
"""A row whose best score is below this is masked as a whole, and its result is not meant to be used."""
LOWEST = float(np.finfo(np.float32).min)


def _sums_before_softmax(outline: Outline) -> Iterator[Action]:
    """The additions, and the moves between them, whose results only softmaxes use."""
    readers = readers_of(outline.actions)
    found: set[Action] = set()
    for action in reversed(outline.actions):
        later = readers[action.output]
        private = later and action.output not in outline.network.outputs
        adds = (action.node.op == "Add" and action.node not in outline.network.hosted) or isinstance(action, Rearrange)
        if adds and private and all(isinstance(reader, Normalise) or reader in found for reader in later):
            found.add(action)
            yield action


def add_masks_as_tensors(outline: Outline) -> None:
    """A constant mask would otherwise be folded into a bias, or go to the host for being infinite."""
    values = outline.network.values
    for action in list(_sums_before_softmax(outline)):
        operands = [values[name] for name in action.node.reads]
        if action.node.op != "Add" or not all(value.static and value.dtype in REAL_TYPES for value in operands):
            continue
        constants = [value.constant.values() for value in operands if value.constant]
        if len(constants) == 1 and constants[0].min(initial=0) < -MASKED and constants[0].max() < np.inf:
            masking = Combine(node=action.node, inputs=action.node.inputs, output=action.output, how="add")
            outline.actions[outline.actions.index(action)] = masking


class Masks:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        sums = list(_sums_before_softmax(outline))
        self.additions = {action.output for action in sums if isinstance(action, Combine)}
        self._addends = {name for action in sums for name in (*action.inputs, action.output)}
        readers = readers_of(outline.actions)
        only = {name: outline.only_reader(name, readers) for name in list(readers)}
        self._softmaxes = {name: action for name, action in only.items() if isinstance(action, Normalise)}

    def for_calibration(self, name: str, value: Array) -> Array:
        """The value with its masked entries no lower than they have to be."""
        if name not in self._softmaxes:
            return np.maximum(value, LOWEST, dtype=np.float32) if name in self._addends else value
        softmax = self._softmaxes[name]
        scores = value.reshape(self._outline.network.values[name].shape) * np.float64(softmax.gain)
        best = scores.max(softmax.axes, keepdims=True)
        raised = np.where(scores < best - MASKED, best - NEGLIGIBLE, scores)
        return np.where(best < MASKED_ROW, 0, raised) / softmax.gain

    def unmasked(self, name: str, value: Array) -> Array:
        """Where the value is worth comparing with the chip's."""
        return value > -MASKED if name in self._addends or name in self._softmaxes else np.full(value.shape, True)
