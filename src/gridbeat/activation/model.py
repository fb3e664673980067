"""The activation unit as users call it: checked forward and backward passes on integer codes."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.activation.modes import FUNCTIONS, Mode
from gridbeat.activation.stages import Integers, evaluate, round_off
from gridbeat.activation.widths import SOFTMAX_ROW_BITS, Widths
from gridbeat.errors import InputError

DEFAULT_ALPHAS = {Mode.LEAKY_RELU: 0.01, Mode.ELU: 1.0}


class ActivationUnit(Widths):
    """The bit-exact model of the circuit. A code c stands for c / 2**fraction_bits."""

    def forward(self, mode: str | Mode, codes: ArrayLike, alpha: float | None = None) -> Integers:
        """The function's codes; softmax goes along the last axis. `alpha` matters to leaky ReLU and ELU alone."""
        function = _function(mode)
        x = self._checked(codes, "codes")
        if function is not Mode.SOFTMAX:
            return self.apply(function, x, self.alpha_code(function, alpha))
        if x.ndim == 0 or not 0 < x.shape[-1] <= 1 << SOFTMAX_ROW_BITS:
            raise InputError(
                f"activation unit: softmax needs 1 to {1 << SOFTMAX_ROW_BITS} codes along the last axis, "
                f"and the shape is {x.shape}"
            )
        numerators = self.numerator(x, x.max(axis=-1, keepdims=True))
        return self.normalise(numerators, numerators.sum(axis=-1, keepdims=True))

    def backward(self, mode: str | Mode, codes: ArrayLike, upstream: ArrayLike, alpha: float | None = None) -> Integers:
        """The gradient at the input, from the gradient `upstream` at the output and the unit's own outputs."""
        function = _function(mode)
        x, gradient = self._checked(codes, "codes"), self._checked(upstream, "upstream")
        if gradient.shape != x.shape:
            raise InputError(f"activation unit: upstream has shape {gradient.shape}; give it the codes' {x.shape}")
        y = self.forward(function, x, alpha)
        bits, one = self.fraction_bits, 1 << self.fraction_bits
        if function is Mode.SIGMOID:
            result = round_off(gradient * y * (one - y), 2 * bits)
        elif function is Mode.TANH:
            result = round_off(gradient * (one * one - y * y), 2 * bits)
        elif function is Mode.SOFTMAX:
            result = round_off(y * (gradient * one - (gradient * y).sum(axis=-1, keepdims=True)), 2 * bits)
        else:
            slope_bits = self._alpha_fraction_bits(function)
            slope = self.alpha_code(function, alpha) + (y << slope_bits - bits if function is Mode.ELU else 0)
            result = np.where(x > 0, gradient, round_off(gradient * slope, slope_bits))
        return np.clip(result, self.lowest, self.highest)

    def encode(self, values: ArrayLike) -> Integers:
        """The nearest codes to real values, saturating."""
        try:
            real = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"activation unit: the values are not an array of real numbers: {error}") from None
        if np.isnan(real).any():
            raise InputError("activation unit: NaN has no code; remove it from the values")
        return np.clip(np.rint(real * 2**self.fraction_bits), self.lowest, self.highest).astype(np.int64)

    def decode(self, codes: ArrayLike) -> np.ndarray:
        return self._checked(codes, "codes") / 2**self.fraction_bits

    def alpha_code(self, mode: Mode, alpha: float | None = None) -> int:
        """What the circuit's `alpha` port takes in this mode."""
        if mode not in DEFAULT_ALPHAS:
            return 0
        value = DEFAULT_ALPHAS[mode] if alpha is None else alpha
        bits = self._alpha_fraction_bits(mode)
        limit = 1 << self.alpha_bits - 1
        if not isinstance(value, numbers.Real) or not abs(float(value)) <= limit / 2**bits:
            raise InputError(
                f"activation unit: alpha is {value!r}; "
                f"{mode.name.lower()} takes a number from {-limit / 2**bits:g} to {limit / 2**bits:g}"
            )
        return min(round(math.ldexp(value, bits)), limit - 1)

    def apply(self, mode: Mode, codes: ArrayLike, alpha_code: ArrayLike = 0) -> Integers:
        """An elementwise mode, unchecked."""
        return evaluate(self, mode, codes, alpha=alpha_code)

    def numerator(self, codes: ArrayLike, maximum: ArrayLike) -> Integers:
        """Softmax's first trip, unchecked: e^(x - maximum) with `numerator_bits` fraction bits, and at most 1."""
        return evaluate(self, Mode.SOFTMAX, codes, maximum=maximum)

    def normalise(self, numerators: ArrayLike, total: ArrayLike) -> Integers:
        """Softmax's second trip, unchecked: the codes of numerators / total, and at most 1."""
        return evaluate(self, Mode.NORMALISE, numerator=numerators, total=total)

    def _alpha_fraction_bits(self, mode: Mode) -> int:
        return self.elu_alpha_fraction_bits if mode is Mode.ELU else self.leaky_alpha_fraction_bits

    def _checked(self, codes: ArrayLike, name: str) -> Integers:
        try:
            array = np.asarray(codes)
        except ValueError as error:
            raise InputError(f"activation unit: {name} is not an array: {error}") from None
        if array.size == 0:
            return np.zeros(array.shape, np.int64)
        if array.dtype.kind not in "iu":
            raise InputError(
                f"activation unit: {name} must be integers, not {array.dtype}; `encode` turns real values into codes"
            )
        if array.min() < self.lowest or array.max() > self.highest:
            raise InputError(
                f"activation unit: {name} span {array.min()} to {array.max()}; "
                f"clip them to the {self.width}-bit range, {self.lowest} to {self.highest}"
            )
        return array.astype(np.int64)


def _function(mode: str | Mode) -> Mode:
    name = mode.name.lower() if isinstance(mode, Mode) else mode
    if not isinstance(name, str) or name not in FUNCTIONS:
        raise InputError(f"activation unit: there is no mode {name!r}; choose from {', '.join(FUNCTIONS)}")
    return FUNCTIONS[name]
