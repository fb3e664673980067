"""The select stage: the table that the model and the circuit's decoder both read."""

import enum
from typing import NamedTuple


class Mode(enum.IntEnum):
    SIGMOID = 0
    TANH = 1
    RELU = 2
    LEAKY_RELU = 3
    ELU = 4
    SOFTMAX = 5
    """Softmax's first trip: the numerator, e^(x - maximum)."""
    NORMALISE = 6
    """Softmax's second trip: a numerator over the sum of its row."""


FUNCTIONS = {mode.name.lower(): mode for mode in Mode if mode is not Mode.NORMALISE}


class Selects(NamedTuple):
    """The select signal of every multiplexer, and which stages work."""

    from_maximum: bool = False
    """u is maximum - x, not x."""
    exponential: bool = False
    double: bool = False
    """The exponent is 2u."""
    fraction: bool = False
    minus_one: bool = False
    """The subtractor forms E - 1, not E."""
    plus_one: bool = False
    """The adder forms E + 1, not E."""
    unit_numerator: bool = False
    unit_denominator: bool = False
    given_operands: bool = False
    """The divider takes a softmax numerator and sum from the ports."""
    long_result: bool = False
    """The fraction keeps a numerator's bits."""
    scale: bool = False
    """Multiply by alpha."""
    rectify: bool = False
    """The sign of u chooses the output."""


SELECTS = {
    Mode.SIGMOID: Selects(exponential=True, fraction=True, plus_one=True),
    Mode.TANH: Selects(exponential=True, double=True, fraction=True, minus_one=True, plus_one=True),
    Mode.RELU: Selects(rectify=True),
    Mode.LEAKY_RELU: Selects(scale=True, rectify=True),
    Mode.ELU: Selects(exponential=True, fraction=True, minus_one=True, unit_denominator=True, scale=True, rectify=True),
    Mode.SOFTMAX: Selects(from_maximum=True, exponential=True, fraction=True, unit_numerator=True, long_result=True),
    Mode.NORMALISE: Selects(fraction=True, given_operands=True),
}
