"""Arrays whose samples are read or converted only when asked for, so that memory does not grow with their number."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CHUNK_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Stream:
    """Stands in for an array: indexing its first axis gives real arrays, and `np.asarray` gives the whole."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]
    """Samples from a start up to a stop."""
    finite: bool = False
    """Known to hold no NaN or infinity, which saves a pass over the file."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> Array:
        if not isinstance(index, slice):
            start = range(len(self))[index]
            return self.read(start, start + 1)[0]
        chosen = range(len(self))[index]
        if not chosen:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.read(chosen.start, chosen.stop) if chosen.step == 1 else np.stack([self[i] for i in chosen])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def converted(source: Any, convert: Callable[[Array], Array], *, finite: bool = False) -> Stream:
    """`convert` applied to whichever samples of an array or stream are read."""
    first = convert(source[:1])
    return Stream((len(source), *first.shape[1:]), first.dtype, lambda start, stop: convert(source[start:stop]), finite)


def first_samples(source: Any, count: int) -> Any:
    """Those of a stream stay unread, and those of an array are copied, since its owner may change it."""
    if isinstance(source, Stream):
        return replace(source, shape=(min(count, len(source)), *source.shape[1:]))
    return np.array(source[:count])


def chunks(source: Any) -> Iterator[tuple[int, Array]]:
    """A few samples at a time, each lot with the index of its first."""
    step = max(1, CHUNK_VALUES // max(1, math.prod(source.shape[1:])))
    for start in range(0, len(source), step):
        yield start, source[start : start + step]
