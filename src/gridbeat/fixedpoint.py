"""Integer rescaling: a real factor as a 31-bit multiplier and a right shift."""

import enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SHIFT = 62
FIRST_SHIFT = 31
"""Of the two in `Rounding.TWICE`."""


class Rounding(enum.IntEnum):
    """How `value * multiplier / 2**shift` becomes an integer."""

    ONCE = 0
    """To nearest, halves up."""
    TWICE = 1
    """Halves up in the first 31 bits of the shift, then halves away from zero in the rest, as TFLite's convolutions."""
    AWAY = 2
    """To nearest, halves away from zero."""


def split_factor(factor: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multiplier and shift, from 0 to `MAX_SHIFT`, with `factor` = multiplier / 2**shift to 31 bits."""
    real = np.clip(np.asarray(factor, np.float64), -(2.0**30), 2.0**30)
    fraction, exponent = np.frexp(np.abs(real))
    magnitude = np.floor(fraction * 2.0**31 + 0.5).astype(np.int64)
    overflowed = magnitude == 1 << 31
    magnitude = np.where(overflowed, 1 << 30, magnitude)
    shift = 31 - exponent.astype(np.int64) - overflowed
    multiplier = np.where(shift > MAX_SHIFT, 0, np.where(real < 0, -magnitude, magnitude))
    return multiplier, np.minimum(shift, MAX_SHIFT)


def rescale(value: ArrayLike, multiplier: ArrayLike, shift: ArrayLike, rounding: Rounding) -> NDArray[np.int64]:
    """32-bit `value` times a signed 32-bit `multiplier`, shifted right with `rounding`. The result is not clamped."""
    product = np.asarray(value, np.int64) * np.asarray(multiplier, np.int64)
    bits = np.asarray(shift, np.int64)
    if rounding is Rounding.ONCE:
        return _shift_halves_up(product, bits)
    if rounding is Rounding.AWAY:
        return _shift_halves_away(product, bits)
    first = np.minimum(bits, FIRST_SHIFT)
    return _shift_halves_away(_shift_halves_up(product, first), bits - first)


def _shift_halves_up(value: NDArray[Any], bits: NDArray[Any]) -> NDArray[np.int64]:
    return (value + ((np.int64(1) << bits) >> 1)) >> bits


def _shift_halves_away(value: NDArray[Any], bits: NDArray[Any]) -> NDArray[np.int64]:
    return np.sign(value) * _shift_halves_up(np.abs(value), bits)
