"""Where a run's outputs go as each batch ends: to memory, to a scratch file, or nowhere.

An output whose size depends on the data is as large as the largest sample's, and zeros fill the others.
"""

import math
import tempfile
import weakref
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from gridbeat.errors import needing_memory
from gridbeat.files import writing
from gridbeat.npu.graph import Array
from gridbeat.samples.stream import Stream

Shape = tuple[int, ...]


class Outputs:
    """Keeps nothing."""

    def add(self, batch: dict[str, Array], start: int, count: int) -> None:
        """The outputs of the samples from `start` on, of `count` in all."""

    def arrays(self) -> dict[str, Any]:
        return {}


class InMemory(Outputs):
    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def add(self, batch: dict[str, Array], start: int, count: int) -> None:
        with needing_memory(lambda: f"for the outputs of {count:,} samples; run fewer at a time"):
            for name, values in batch.items():
                shape = count, *values.shape[1:]
                whole = _grown(self._arrays[name], shape) if start else np.zeros(shape, values.dtype)
                whole[start : start + len(values)] = _grown(values, (0, *whole.shape[1:]))
                self._arrays[name] = whole

    def arrays(self) -> dict[str, Any]:
        return self._arrays


class OnDisk(Outputs):
    """In a nameless file on the disk where they are to go, to be read back as streams."""

    def __init__(self, destination: Path) -> None:
        self._destination = destination
        self._places: dict[str, list[tuple[int, Shape]]] = defaultdict(list)
        self._types: dict[str, np.dtype[Any]] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        folder = self._destination.parent if self._destination.is_file() else None
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - the streams outlive the run
        weakref.finalize(self, file.raw.close)
        return file

    def add(self, batch: dict[str, Array], start: int, count: int) -> None:
        with writing(self._destination):
            for name, values in batch.items():
                self._types[name] = values.dtype
                for sample in values:
                    self._places[name].append((self._file.tell(), sample.shape))
                    self._file.write(sample.tobytes())
            self._file.flush()

    def arrays(self) -> dict[str, Any]:
        streams = {}
        for name, places in self._places.items():
            largest = tuple(map(max, zip(*(shape for _, shape in places), strict=True)))
            streams[name] = Stream((len(places), *largest), self._types[name], partial(self._read, name, largest))
        return streams

    def _read(self, name: str, largest: Shape, start: int, stop: int) -> Array:
        samples, dtype = [], self._types[name]
        for offset, shape in self._places[name][start:stop]:
            self._file.seek(offset)
            stored = self._file.read(math.prod(shape) * dtype.itemsize)
            samples.append(_grown(np.frombuffer(stored, dtype).reshape(shape), largest))
        return np.stack(samples)


def _grown(array: Array, shape: Shape) -> Array:
    """The array with zeros after it on each axis that is shorter than `shape`."""
    widths = [(0, max(wanted - size, 0)) for wanted, size in zip(shape, array.shape, strict=True)]
    return np.pad(array, widths) if any(after for _, after in widths) else array
