"""The five stages as integer arithmetic on arrays. `circuit.py` has the same stages as a circuit."""

from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridbeat.activation.modes import SELECTS, Mode, Selects
from gridbeat.activation.widths import SCALE_GUARD_BITS, Widths

Integers = NDArray[np.int64]


def evaluate(
    widths: Widths,
    mode: Mode,
    x: ArrayLike = 0,
    *,
    maximum: ArrayLike = 0,
    alpha: ArrayLike = 0,
    numerator: ArrayLike = 0,
    total: ArrayLike = 0,
) -> Integers:
    """One trip through the unit. Operands have the names and ranges of the circuit's ports."""
    selects = SELECTS[mode]
    u = input_stage(selects, _integers(x), _integers(maximum))
    power = exponential_stage(widths, selects, u) if selects.exponential else _integers(0)
    quotient = _integers(0)
    if selects.fraction:
        quotient = fraction_stage(widths, selects, power, _integers(numerator), _integers(total))
    return output_stage(widths, selects, u, scale_stage(widths, selects, u, quotient, _integers(alpha)))


def round_off(value: Any, bits: int) -> Any:
    """Drops `bits` low bits, to nearest with halves up. Serves integers, arrays and the circuit's values."""
    return (value + (1 << bits - 1)) >> bits if bits > 0 else value << -bits


def input_stage(selects: Selects, x: Integers, maximum: Integers) -> Integers:
    difference = x - (maximum if selects.from_maximum else 0)
    return -difference if selects.from_maximum else difference


def exponential_stage(widths: Widths, selects: Selects, u: Integers) -> Integers:
    """E, with `product_bits` fraction bits."""
    exponent = round_off(
        u * widths.log2e << selects.double, widths.fraction_bits + widths.log2e_bits - widths.table_bits
    )
    one = 1 << widths.product_bits
    factors = [np.where(exponent >> bit & 1, constant, one) for bit, constant in enumerate(widths.table)]
    while len(factors) > 1:
        pairs = zip_longest(factors[::2], factors[1::2], fillvalue=one)
        factors = [multiply_factors(widths, left, right) for left, right in pairs]
    shift = np.clip(exponent >> widths.table_bits, -widths.shift_cap, widths.shift_cap)
    return factors[0] << np.maximum(shift, 0) >> np.maximum(-shift, 0)


def multiply_factors(widths: Widths, left: Any, right: Any) -> Any:
    return round_off(left * right, widths.product_bits)


def fraction_stage(widths: Widths, selects: Selects, power: Integers, numerator: Integers, total: Integers) -> Integers:
    """The signed quotient, with `quotient_bits` fraction bits."""
    one = _integers(1 << widths.product_bits)
    if selects.given_operands:
        dividend, divisor = numerator, total
    else:
        dividend = one if selects.unit_numerator else power - one * selects.minus_one
        divisor = one if selects.unit_denominator else power + one * selects.plus_one
    magnitude = _divide(widths, np.abs(dividend), divisor)
    return np.where(dividend < 0, -magnitude, magnitude)


def _divide(widths: Widths, dividend: Integers, divisor: Integers) -> Integers:
    """Long division that stops at 1, as many bits at a time as int64 has room for."""
    whole = dividend >= divisor
    remainder, divisor = np.where(whole, 0, dividend), np.maximum(divisor, 1)
    quotient = whole.astype(np.int64)
    room = 63 - widths.divider_bits
    for done in range(0, widths.quotient_bits, room):
        bits = min(room, widths.quotient_bits - done)
        digits, remainder = np.divmod(remainder << bits, divisor)
        quotient = quotient << bits | digits
    return quotient


def scale_stage(widths: Widths, selects: Selects, u: Integers, quotient: Integers, alpha: Integers) -> Integers:
    if not selects.scale:
        kept = widths.numerator_bits if selects.long_result else widths.fraction_bits
        return round_off(quotient, widths.quotient_bits - kept)
    if selects.fraction:
        operand = round_off(quotient, widths.quotient_bits - widths.scaled_fraction_bits)
    else:
        operand = u << SCALE_GUARD_BITS
    return round_off(operand * alpha, widths.alpha_bits)


def output_stage(widths: Widths, selects: Selects, u: Integers, scaled: Integers) -> Integers:
    if not selects.rectify:
        return scaled
    return np.where(u < 0, np.clip(scaled, widths.lowest, widths.highest) if selects.scale else 0, u)


def _integers(values: ArrayLike) -> Integers:
    return np.asarray(values, np.int64)
