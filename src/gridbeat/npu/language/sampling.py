"""Choosing the next token from its logits."""

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.graph import Array


class Sampler:
    """At a temperature of 0 it takes the likeliest token.

    Otherwise it draws from the fewest tokens whose probabilities add up to `top_p`.
    """

    def __init__(self, temperature: float, top_p: float, seed: int) -> None:
        if not (isinstance(temperature, int | float) and 0 <= temperature < np.inf):
            raise InputError(f"--temperature cannot be {temperature!r}; give 0 or more")
        if not (isinstance(top_p, int | float) and 0 < top_p <= 1):
            raise InputError(f"--top-p cannot be {top_p!r}; give a share above 0, up to 1")
        if not isinstance(seed, int) or seed < 0:
            raise InputError(f"--seed cannot be {seed!r}; give a whole number, 0 or more")
        self._temperature, self._top_p, self._random = temperature, top_p, np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        if not self._temperature:
            return int(logits.argmax())
        order = np.argsort(-logits, kind="stable")
        with np.errstate(over="ignore"):
            running = np.exp((logits[order].astype(np.float64) - logits.max()) / self._temperature).cumsum()
        kept = running[np.searchsorted(running, self._top_p * running[-1])]
        return int(order[np.searchsorted(running, self._random.random() * kept)])
