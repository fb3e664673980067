"""How large a model may be. Each limit is checked on declared sizes, before anything is allocated."""

import math
from collections.abc import Sequence

from gridbeat.errors import ModelError

FILE_BYTES = 2**31 - 1
"""Also the weights of a model that runs; external weights of one that only estimates are not counted."""
NODES = 100_000
AXES = 8
ACTIVATION_VALUES = 2**28
CONSTANT_VALUES = 2**31
BATCH = 4096
BATCH_VALUES = 2**31
"""Of one activation, for the whole batch."""
EXACT_PHASES = 1024
"""An exact bilinear resize takes a few operations for each different set of weights."""


def check_shape(name: str, shape: Sequence[int], limit: int) -> None:
    """A size of -1 is not known yet."""
    if len(shape) > AXES:
        raise ModelError(f"tensor '{name}' has {len(shape)} axes, and the limit is {AXES}")
    if min(shape, default=0) < -1:
        raise ModelError(f"tensor '{name}' has the impossible shape {tuple(shape)}; check the input's size")
    if math.prod(max(size, 1) for size in shape) > limit:
        raise ModelError(
            f"tensor '{name}' has the shape {tuple(shape)}, past the limit of {limit:,} values; make it smaller"
        )


def check_nodes(count: int) -> None:
    if count > NODES:
        raise ModelError(f"the model has {count:,} nodes, and the limit is {NODES:,}; split it into parts")
