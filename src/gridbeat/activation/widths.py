"""Every width, constant and latency of the unit, from four parameters."""

import math
from dataclasses import dataclass
from itertools import takewhile

from gridbeat.errors import InputError

SOFTMAX_ROW_BITS = 18
"""A softmax row has at most 2**18 values."""
QUOTIENT_BITS_A_CYCLE = 2
SCALE_GUARD_BITS = 2
"""Bits that the scale stage's operands have beyond a code's."""


@dataclass(frozen=True, init=False)
class Widths:
    width: int
    """Bits of a code, with its sign."""
    fraction_bits: int
    table_bits: int
    """Fraction bits of the exponent, so constants in the table."""
    product_bits: int
    """Fraction bits of the table's constants, of their products and of E."""

    def __init__(
        self, width: int = 16, fraction_bits: int = 11, table_bits: int | None = None, product_bits: int | None = None
    ) -> None:
        self._settle("width", width, 4, 24)
        self._settle("fraction_bits", fraction_bits, 2, min(16, self.width - 2))
        self._settle("table_bits", self.fraction_bits + 3 if table_bits is None else table_bits, 2, 20)
        least = self.table_bits + 3  # with fewer, rounding can carry a product of the constants up to 2
        self._settle("product_bits", least if product_bits is None else product_bits, least, 24)

    def _settle(self, name: str, value: int, low: int, high: int) -> None:
        if not isinstance(value, int) or not low <= value <= high:
            raise InputError(f"activation unit: {name} is {value!r}; give a whole number from {low} to {high}")
        object.__setattr__(self, name, value)

    @property
    def lowest(self) -> int:
        return -(1 << self.width - 1)

    @property
    def highest(self) -> int:
        return (1 << self.width - 1) - 1

    @property
    def numerator_bits(self) -> int:
        """Fraction bits of a softmax numerator."""
        return max(2 * self.fraction_bits, self.width)

    @property
    def total_bits(self) -> int:
        """Bits of the sum of a row's numerators."""
        return self.numerator_bits + SOFTMAX_ROW_BITS + 1

    @property
    def shift_cap(self) -> int:
        """The least shift at which 1 / E always rounds to a numerator of 0."""
        return self.numerator_bits + 2

    @property
    def divider_bits(self) -> int:
        return max(self.shift_cap + 1 + self.product_bits, self.total_bits)

    @property
    def quotient_bits(self) -> int:
        """Fraction bits of the divider's result: a numerator's, and one to round by."""
        return self.numerator_bits + 1

    @property
    def log2e_bits(self) -> int:
        return self.product_bits - 1

    @property
    def log2e(self) -> int:
        return round(math.log2(math.e) * 2**self.log2e_bits)

    @property
    def table(self) -> list[int]:
        """2^(2^-i) for each fraction bit of the exponent, lowest bit first."""
        return [round(2 ** (2.0**-i) * 2**self.product_bits) for i in range(self.table_bits, 0, -1)]

    @property
    def alpha_bits(self) -> int:
        return self.width + SCALE_GUARD_BITS

    @property
    def leaky_alpha_fraction_bits(self) -> int:
        """Leaky ReLU's alpha meets the largest codes, so it needs precision."""
        return self.width

    @property
    def elu_alpha_fraction_bits(self) -> int:
        """ELU's alpha meets values of at most 1, so it can trade precision for range."""
        return min(self.fraction_bits + 3, self.width)

    @property
    def scaled_fraction_bits(self) -> int:
        """Fraction bits of ELU's operand, such that one shift by `alpha_bits` serves both scaled modes."""
        return self.fraction_bits + self.alpha_bits - self.elu_alpha_fraction_bits

    @property
    def stage_latencies(self) -> dict[str, int]:
        return {
            "input": 1,
            "exponential": 2 + math.ceil(math.log2(self.table_bits)),
            "fraction": 1 + math.ceil((self.quotient_bits + 1) / QUOTIENT_BITS_A_CYCLE),
            "scale": 1,
            "output": 1,
        }

    def cycles_before(self, stage: str) -> int:
        """From the circuit's operands to that stage's."""
        return sum(self.stage_latencies[name] for name in takewhile(lambda name: name != stage, self.stage_latencies))

    @property
    def latency(self) -> int:
        """Cycles from the circuit's operands to its result."""
        return sum(self.stage_latencies.values())
