"""The real functions that a `Function` action names, each of x, alpha and beta."""

import math
from collections.abc import Callable

import numpy as np

from gridbeat.npu.graph import Array

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _gelu_by_tanh(x: Array) -> Array:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


REAL_FUNCTIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "sigmoid": lambda x, alpha, beta: sigmoid(alpha * x),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "leaky_relu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "silu": lambda x, alpha, beta: x * sigmoid(alpha * x),
    "hard_swish": lambda x, alpha, beta: x * np.clip(alpha * x + beta, 0, 1),
    "gelu": lambda x, alpha, beta: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_by_tanh": lambda x, alpha, beta: _gelu_by_tanh(x),
}
