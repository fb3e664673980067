"""Finding the batch and time axes that an exporter copied into an Input from the sample that it traced."""

from typing import Any

import numpy as np

from gridbeat.spiking.frontend.structure import Structure, kind_of
from gridbeat.spiking.frontend.values import Shape

WEIGHTED = ("Linear", "Affine", "Conv1d", "Conv2d")


def without_batch_axes(structure: Structure, name: str, shape: Shape) -> Shape:
    """An Input's shape, less the leading axes that none of the first layers with weights takes."""
    if not any(map(structure.holds_state, structure.nodes)):
        return shape
    taken, waiting, seen = [], [name], {name}
    while waiting:
        for follower in structure.followers[waiting.pop()]:
            node = structure.nodes[follower]
            if kind_of(node) in WEIGHTED:
                taken.append(_axes_taken(node, shape))
            elif _joins_axes(node) or follower in structure.outputs:
                return shape
            elif follower not in seen:
                seen.add(follower)
                waiting.append(follower)
    return shape[-max(taken, default=len(shape)) :]


def _joins_axes(node: Any) -> bool:
    # Sinabs' FlattenTime is exported as a Flatten of one axis.
    return kind_of(node) == "Flatten" and bool(node.start_dim != node.end_dim)


def _axes_taken(node: Any, shape: Shape) -> int:
    """How many of the last axes the node works on. It is all of them unless its weights clearly fit fewer."""
    weight = np.shape(node.weight)
    axes = {"Conv1d": 2, "Conv2d": 3}.get(kind_of(node), 1)
    if len(weight) != axes + 1 or len(shape) <= axes:
        return len(shape)
    return axes if np.all(weight[1] * np.asarray(getattr(node, "groups", 1)) == shape[-axes]) else len(shape)
