"""The ranges of a float model's values over some samples, in memory that does not grow with their size."""

from collections.abc import Iterable

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.graph import Array
from gridbeat.npu.quantise.scales import Ranges

PERCENTILE = 99.99
MOST_ROWS = 4096
"""Of each value that 4-bit weights multiply."""


class _Largest:
    """The `count` largest values seen so far."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.values: Array = np.full(count, -np.inf)

    def add(self, values: Array) -> None:
        larger = values.max(keepdims=True) if self._count == 1 else values[~(values <= self.values[0])]
        self.values = np.partition(np.concatenate([self.values, larger]), -self._count)[-self._count :]


def measure(runs: Iterable[dict[str, Array]], run_count: int, method: str) -> Ranges:
    """`percentile` leaves out the most extreme values at each end."""
    left_out = (100 - PERCENTILE) / 100 if method == "percentile" else 0
    tails: dict[str, tuple[_Largest, _Largest]] = {}
    for values in runs:
        for name, value in values.items():
            if name not in tails:
                count = 1 + int(left_out * value.size * run_count)
                tails[name] = _Largest(count), _Largest(count)
            tails[name][0].add(-value.ravel())
            tails[name][1].add(value.ravel())
    for name, ends in tails.items():
        if not all(np.isfinite(end.values).all() for end in ends):
            raise InputError(
                f"the float model's value '{name}' is NaN or infinite on the calibration samples; "
                "check their range and the model's weights"
            )
    return {name: (-float(low.values[0]), float(high.values[0])) for name, (low, high) in tails.items()}


class Rows:
    """An even sample of a value's rows, over so many runs."""

    def __init__(self, runs: int) -> None:
        self._share = -(-MOST_ROWS // runs)
        self._kept: list[Array] = []

    def add(self, value: Array) -> None:
        rows = value.reshape(-1, value.shape[-1])
        self._kept.append(rows[:: -(-len(rows) // self._share)].astype(np.float32))

    def kept(self) -> Array:
        return np.concatenate(self._kept)
