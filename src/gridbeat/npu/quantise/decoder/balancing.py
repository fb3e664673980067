"""Rescalings that leave the float model's function as it is, and make its rounding cost less.

The error of a product whose two sides are each rounded to one scale is least when, channel by channel, the sides have
the same spread. So each channel of one side is divided by the root of their ratio, and the other side multiplied.
"""

import numpy as np

from gridbeat.npu.frontend.checkpoint.decoder import Decoder, Dense, Norm
from gridbeat.npu.graph.arithmetic import Array
from gridbeat.npu.graph.floats import Floats

FLOOR = 1e-3
"""Of the median power. A channel that is silent on the calibration text need not be on another."""


def _factors(power: Array, other_power: Array) -> Floats:
    ours, others = (each + FLOOR * np.median(each) + 1e-30 for each in (power, other_power))
    ratio = (ours.astype(np.float64) / others) ** 0.25
    return (ratio / np.median(ratio)).astype(np.float32)


def balanced(norm: Norm, dense: Dense, between: Floats) -> tuple[Norm, Dense, Floats]:
    """A norm, the matrix after it and samples of what passes between. A layer norm's mean moves into the bias."""
    shift, bias = norm.shift, dense.bias
    if shift is not None:
        mean = between.mean(0)
        between, shift, bias = between - mean, shift - mean, mean @ dense.weights + (0 if bias is None else bias)
    power = np.einsum("io,io->i", dense.weights, dense.weights)
    factors = _factors(np.square(between).mean(0), power)
    norm = Norm(norm.gain / factors, None if shift is None else shift / factors)
    return norm, Dense(dense.weights * factors[:, None], bias), between / factors


def key_factors(decoder: Decoder, queries: Floats, keys: Floats) -> Floats:
    """(cache heads, channels): what to divide keys by, and multiply queries by, so that 8 bits hold the keys well."""

    def power(x: Floats) -> Floats:
        powers = np.square(x).reshape(len(x), decoder.cache_heads, -1, decoder.head_size).mean((0, 2))
        if decoder.rotary:  # a pair turns together
            powers = powers + np.roll(powers, decoder.head_size // 2, -1)
        return np.broadcast_to(powers.mean(0), powers.shape) if decoder.head_norms else powers  # heads share a gain

    return _factors(power(keys), power(queries))
