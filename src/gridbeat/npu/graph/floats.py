"""The arithmetic of the float units, for the reference, compiler, simulator and circuit alike.

A value is an IEEE float32, and each product and sum is rounded to the nearest, ties to even. Then it is *tidied*: a
magnitude below `LEAST` becomes +0, and one past `LARGEST` becomes that. So there is no subnormal, infinity or NaN.
"""

import enum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridbeat.npu.graph.arithmetic import ELEMENT, SUM, ElementType

Floats = NDArray[np.float32]

FLOAT_BYTES = 4
FRACTION_BITS = 23
EXPONENT_BIAS = 127
LEAST_BITS = 2 << FRACTION_BITS
"""One binade above IEEE's least normal number, so that it does not matter how a host rounds a subnormal one."""
LARGEST_BITS = (255 << FRACTION_BITS) - 1
LEAST, LARGEST = (float(np.int32(bits).view(np.float32)) for bits in (LEAST_BITS, LARGEST_BITS))

TOTAL = ElementType(48)
"""Of a sum over a row. Its terms are whole numbers, so it does not depend on their order, and so not on the chip."""

SEGMENT_BITS = 6
STEP_BITS = 12
"""A function's table has 2 ** SEGMENT_BITS straight segments, and each has 2 ** STEP_BITS steps."""
PLACE_BITS = SEGMENT_BITS + STEP_BITS

GROUP = 32
"""4-bit weights that share a whole-number scale."""
GROUP_BYTES = 1 + GROUP // 2
NIBBLE = ElementType(4)
MOST_GROUP_SCALE = 31
"""Times a nibble, it is still a PE's operand."""


class Join(enum.IntEnum):
    ADD = 0
    MAXIMUM = 1
    MINIMUM = 2


class Function(enum.IntEnum):
    """The tabulated ones are within 1 part in 15,000."""

    NONE = 0
    EXP2 = 1
    RECIPROCAL = 2
    """Of zero, it is `LARGEST`."""
    RSQRT = 3
    """One over the root of the magnitude. Of zero, it is `LARGEST`."""
    POWER = 4
    """The least power of two that is no less than the magnitude. Of zero, it is zero."""


class Reduction(enum.IntEnum):
    SUM = 0
    """Of `whole` numbers, in a `TOTAL` that wraps."""
    MAXIMUM = 1
    MAGNITUDE = 2
    """The largest."""


def _table(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(values * (1 << FRACTION_BITS)).astype(np.int64)


_KNOTS = np.linspace(0, 1, (1 << SEGMENT_BITS) + 1)
CURVES = np.stack(
    [_table(2**_KNOTS), _table(2 / (1 + _KNOTS)), _table(2 / np.sqrt(1 + _KNOTS)), _table(2 / np.sqrt(2 + 2 * _KNOTS))]
)
"""Significands, from 1 to 2, at the segments' ends."""
EXP2_CURVE, RECIPROCAL_CURVE, EVEN_ROOT_CURVE, ODD_ROOT_CURVE = range(len(CURVES))


def highest_code(digits: int) -> int:
    """A code is one element, or a high and a low one that are both signed."""
    return sum(ELEMENT.highest << ELEMENT.bits * digit for digit in range(digits))


def bits_of(value: float) -> int:
    """As an instruction holds a constant."""
    return int(tidy(value).view(np.int32))


def tidy(values: ArrayLike) -> Floats:
    with np.errstate(over="ignore"):
        bits = np.asarray(values, np.float32).view(np.int32)
    return _signed(bits & SUM.highest, bits < 0)


def _signed(magnitude: NDArray[np.integer], negative: ArrayLike = False) -> Floats:
    """Tidy floats from the bits of their magnitudes, whose exponents may be out of range."""
    bits = np.minimum(magnitude, LARGEST_BITS) | np.where(negative, np.int32(SUM.lowest), np.int32(0))
    return np.where(magnitude < LEAST_BITS, 0, bits).astype(np.int32).view(np.float32)


def multiply(a: Floats, b: Floats) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return tidy(a * b)


def join(how: Join, a: Floats, b: Floats) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return tidy((np.add, np.maximum, np.minimum)[how](a, b))


def whole(values: ArrayLike, highest: int = SUM.highest) -> NDArray[np.int64]:
    """The nearest whole numbers, ties to even, within plus and minus `highest`."""
    return np.clip(np.rint(np.asarray(values, np.float64)), -highest, highest).astype(np.int64)


def split(codes: NDArray[np.int64], digits: int) -> list[NDArray[np.int64]]:
    """The digits, highest first."""
    low = ELEMENT.wrap(codes)
    return [codes] if digits == 1 else [(codes - low) >> ELEMENT.bits, low]


def reduce(how: Reduction, values: Floats) -> Floats:
    """Over the last axis, which stays."""
    if how is Reduction.SUM:
        return TOTAL.wrap(whole(values).sum(-1, keepdims=True)).astype(np.float32)
    return (np.abs(values) if how is Reduction.MAGNITUDE else values).max(-1, keepdims=True)


def _on_curve(curve: ArrayLike, place: NDArray[np.int64], exponent: NDArray[np.int64]) -> NDArray[np.int64]:
    """The bits of the curve's value times 2 ** `exponent`."""
    segment, step = np.divmod(place, 1 << STEP_BITS)
    start, end = CURVES[np.asarray(curve), segment], CURVES[np.asarray(curve), segment + 1]
    return (exponent + EXPONENT_BIAS - 1 << FRACTION_BITS) + start + ((end - start) * step >> STEP_BITS)


def apply(function: Function, values: Floats) -> Floats:
    if function is Function.NONE:
        return values
    if function is Function.EXP2:
        exponent, place = np.divmod(whole(values.astype(np.float64) * (1 << PLACE_BITS)), 1 << PLACE_BITS)
        return _signed(_on_curve(EXP2_CURVE, place, exponent))
    magnitude = np.abs(values).view(np.int32).astype(np.int64)
    if function is Function.POWER:
        return _signed(-(-magnitude >> FRACTION_BITS) << FRACTION_BITS)
    exponent = (magnitude >> FRACTION_BITS) - EXPONENT_BIAS
    place = magnitude >> FRACTION_BITS - PLACE_BITS & (1 << PLACE_BITS) - 1
    if function is Function.RECIPROCAL:
        bits, negative = _on_curve(RECIPROCAL_CURVE, place, -1 - exponent), values < 0
    else:
        bits, negative = _on_curve(EVEN_ROOT_CURVE + (exponent & 1), place, -1 - (exponent >> 1)), np.array(False)
    return _signed(np.where(magnitude == 0, LARGEST_BITS, bits), negative)
