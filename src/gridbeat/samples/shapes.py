"""When two shapes hold the same values."""

import math

Shape = tuple[int, ...]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def interchangeable(one: Shape, other: Shape) -> bool:
    """Whether values of one shape can only mean one thing in the other: they differ by axes of 1, or by flattening."""
    one, other = squeezed(one), squeezed(other)
    return one == other or (math.prod(one) == math.prod(other) and 1 in (len(one), len(other)))


def spike_axes(shape: Shape, step: Shape) -> int | None:
    """The axes before a step's values: 2 for [sample, step, ...], 1 for a lone sample, None for a misfit."""
    # [step, 1, y, x] for a one-channel input is one sample, not many of one step.
    if len(shape) > 2 and shape[1:] != step and interchangeable(shape[2:], step):
        return 2
    return 1 if shape and interchangeable(shape[1:], step) else None
