"""Checked numbers and shapes from a node's fields."""

import math
from typing import Any

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.samples.shapes import interchangeable
from gridbeat.spiking.network import MAX_SYNAPSES
from gridbeat.spiking.network.runs import Array

Shape = tuple[int, ...]

MAX_NODE_SIZE = 1 << 24


def as_array(values: Any) -> Array:
    """Also of a PyTorch tensor that holds a gradient or is on a GPU, which NumPy refuses."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def numbers(name: str, node: Any, field: str, *, endless: bool = False) -> Array:
    """A field's values. `endless` lets them be +inf."""
    try:
        values = as_array(getattr(node, field))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"node '{name}': {field} cannot be read ({error}); give it as a NumPy array") from None
    numeric = values.dtype.kind in "biuf" and values.size
    if not numeric or not (values > -np.inf if endless else np.isfinite(values)).all():
        raise ModelError(f"node '{name}': {field} must be finite numbers; correct it and export the network again")
    return values


def spread(name: str, node: Any, field: str, shape: Shape, *, endless: bool = False) -> Array:
    """A field with one value for each element of `shape`, flat."""
    values = numbers(name, node, field, endless=endless).astype(np.float64)
    if values.size == math.prod(shape):
        return values.ravel()
    try:
        return np.broadcast_to(values, shape).ravel()
    except ValueError:
        raise ModelError(f"node '{name}': {field} has shape {values.shape}, which does not suit {shape}") from None


def checked_shape(name: str, sizes: Any) -> Shape:
    try:
        shape = tuple(int(size) for size in np.ravel(sizes))
    except (TypeError, ValueError):
        raise ModelError(f"node '{name}' has no shape; give it one") from None
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_NODE_SIZE:
        raise ModelError(f"node '{name}' has shape {shape}; a node holds from 1 to {MAX_NODE_SIZE:,} values")
    return shape


def check_synapses(name: str, count: int) -> None:
    if count > MAX_SYNAPSES:
        raise ModelError(f"node '{name}' makes up to {count:,} synapses, and the limit is {MAX_SYNAPSES:,}")


def elementwise_shape(name: str, own: Shape, incoming: Shape | None) -> Shape:
    """The shape of a node whose parameters have shape `own`. Exporters write one value for a layer or a channel."""
    if incoming is None or interchangeable(own, incoming):
        return own or incoming or (1,)
    if len(own) <= len(incoming) and all(a in (1, b) for a, b in zip(own[::-1], incoming[::-1], strict=False)):
        return incoming
    raise ModelError(f"node '{name}' has parameters of shape {own} but receives shape {incoming}; make them agree")
