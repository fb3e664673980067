"""Operands for the activation circuit, and the model's answers to them."""

import numpy as np

from gridbeat.activation import Mode
from gridbeat.activation.stages import evaluate


def random_operands(unit, count, seed=0, modes=tuple(Mode)):
    """Any bits at all, in mixed modes, with magnitudes spread over the whole range."""
    random = np.random.default_rng(seed)

    def spread(low, high):
        return random.integers(low, high, count) >> random.integers(0, high.bit_length() * 2 // 3, count)

    return {
        "mode": random.choice(modes, count),
        "x": spread(unit.lowest, unit.highest + 1),
        "maximum": spread(unit.lowest, unit.highest + 1),
        "alpha": spread(-(1 << unit.alpha_bits - 1), 1 << unit.alpha_bits - 1),
        "numerator": spread(0, 2 << unit.numerator_bits),
        "total": spread(0, 1 << unit.total_bits),
    }


def expected_results(unit, mode, **operands):
    return np.choose(mode, [evaluate(unit, candidate, **operands) for candidate in Mode])
