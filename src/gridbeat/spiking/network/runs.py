"""Arrays that are cut into consecutive runs, as a sparse matrix's rows are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def run_starts(lengths: Array) -> Array:
    """Where each of some consecutive runs starts, and last where they end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def expand_runs(starts: Array, lengths: Array) -> Array:
    """The indices in all the runs, one run after another."""
    offsets = run_starts(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def split_by(key: Array, keys: int) -> list[Array]:
    """For each key, the indices that hold it, in order."""
    order = np.argsort(key.astype(np.min_scalar_type(keys)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(key, minlength=keys))[:-1])


def as_indices(values: Array) -> Array:
    """Narrow, to spare the cache, and unsigned, so that Numba need not allow for negative indices."""
    return values.astype(np.uint32 if values.max(initial=0) < 1 << 32 else np.uint64)


def scrambled(values: Array) -> Array:
    """SplitMix64's mixing. Sums of these tell sets apart far faster than sorting them does."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)
