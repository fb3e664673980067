"""Recordings of an event camera or a cochlea, as Tonic gives them, binned into steps of counts."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridbeat.errors import InputError
from gridbeat.samples.arrays import open_arrays
from gridbeat.samples.shapes import Shape, squeezed
from gridbeat.samples.stream import Array, Stream

SUFFIXES = (".npy", ".npz")
MAX_CELLS = 1 << 29
"""Steps times inputs, of one sample."""
MAX_COUNT = np.iinfo(np.uint16).max

Recording = tuple[str, Callable[[], Any]]
"""What to call it in a message, and what reads its events."""


def is_recording(values: Any) -> bool:
    return bool(getattr(getattr(values, "dtype", None), "names", None))


def recordings_in(values: Any) -> list[Recording]:
    """Of an array of events, or a list or 2-D array of them. Anything else has none."""
    if is_recording(values) and values.ndim < 2:
        return [("the recording", lambda: values)]
    several = is_recording(values) or (isinstance(values, list | tuple) and all(map(is_recording, values)))
    return [(f"recording {at}", lambda at=at: values[at]) for at in range(len(values))] if several else []  # type: ignore[misc]


def recording_files(folder: Path) -> list[Path]:
    """In name order, from the folder and those directly in it."""
    paths = sorted([*folder.glob("*"), *folder.glob("*/*")])
    files = [path for path in paths if path.suffix.lower() in SUFFIXES and path.is_file()]
    return [path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def open_folder(folder: Path) -> tuple[list[Recording], Array | None]:
    """The recordings, and their classes if each lies in a folder that is named by a number."""
    files = recording_files(folder)
    if not files:
        raise InputError("holds no .npy or .npz file; save each recording in it with np.save")
    labelled = all(
        path.parent != folder and path.parent.name.isdecimal() and len(path.parent.name) < 10 for path in files
    )
    labels = np.array([int(path.parent.name) for path in files]) if labelled else None
    return [(str(path.relative_to(folder)), lambda path=path: _read(path)) for path in files], labels  # type: ignore[misc]


def _read(path: Path) -> Any:
    found = list(filter(is_recording, open_arrays(path).values()))
    if len(found) != 1:
        raise InputError("is not one recording; save a structured array with the fields x, y, t and p")
    return found[0]


def binned(recordings: Sequence[Recording], step: Shape, bin_us: float | None) -> Stream:
    """Counts, [sample, step, ...]. A recording starts at its first event, and is padded to the longest."""
    if bin_us is None:
        raise InputError("the samples are event recordings; give the length of a step in microseconds with --bin-us")

    def cells(recording: Recording) -> Array:
        name, read = recording
        try:
            return _cells(np.asarray(read()), step, bin_us)
        except InputError as error:
            raise InputError(f"{name} {error}") from None

    size = math.prod(step)
    steps = 1 + max(int(cells(each).max(initial=0)) for each in recordings) // size

    def read(start: int, stop: int) -> Array:
        counts = np.zeros((stop - start, steps * size), np.uint16)
        for sample, recording in zip(counts, recordings[start:stop], strict=True):
            where, events = np.unique(cells(recording), return_counts=True)
            if events.max(initial=0) > MAX_COUNT:
                raise InputError(f"{recording[0]} has over {MAX_COUNT:,} events of one input in a step; lower --bin-us")
            sample[where] = events
        return counts.reshape(-1, steps, *step)

    return Stream((len(recordings), steps, *step), np.dtype(np.uint16), read)


def _cells(events: Array, step: Shape, bin_us: float) -> Array:
    """Each event's step times the inputs, plus its input."""
    names = events.dtype.names or ()
    if events.ndim != 1 or not {"x", "t"} <= set(names):
        raise InputError(
            f"has shape {events.shape} and the fields {', '.join(names)}; give one row of events with x, y, t and p"
        )
    fields = {name: events[name] for name in "pyxt" if name in names}
    for name, values in fields.items():
        if values.dtype.kind not in "biuf" or values.ndim != 1 or not np.isfinite(values).all():
            raise InputError(f"has a field {name} that is not one finite number for each event")
    if not len(events):
        return np.zeros(0, np.int64)
    times = fields.pop("t")
    elapsed = times.astype(np.float64) - float(times.min())
    steps = elapsed // bin_us
    if (steps.max() + 1) * math.prod(step) > MAX_CELLS:
        raise InputError(
            f"lasts {elapsed.max():,.0f} us, which makes {steps.max() + 1:,.0f} steps of {math.prod(step):,} inputs, "
            f"and the limit is {MAX_CELLS:,} in all; raise --bin-us"
        )
    sensor, cell = _sensor(step, "y" in fields), steps.astype(np.int64)
    # Off events are 0 in some recordings and -1 in others. An input of one channel takes both polarities.
    fields["p"] = np.maximum(fields["p"].astype(np.float64), 0) if "p" in fields and sensor[0] > 1 else np.zeros(1)
    for name, size in zip("pyx", sensor, strict=True):
        values = fields.get(name, np.zeros(1))
        wrong = (values < 0) | (values >= size) | (values % 1 != 0)
        if wrong.any():
            raise InputError(
                f"has an event at {name} = {values[wrong.argmax()]:g}, but an input of shape {step} takes 0 to "
                f"{size - 1}; crop or downsample it as in training"
            )
        cell = cell * size + values.astype(np.int64)
    return cell


def _sensor(step: Shape, camera: bool) -> Shape:
    """The polarities, rows and columns that an input stands for."""
    size, axes = math.prod(step), squeezed(step)
    if not camera:
        return (axes[0], 1, axes[1]) if len(axes) == 2 else (1, 1, size)
    if len(step) >= 3 and math.prod(step[-3:]) == size:
        return step[-3:]
    if len(axes) == 2:
        return (1, *axes)
    for polarities in 2, 1:
        if len(axes) < 2 and polarities * (side := math.isqrt(size // polarities)) ** 2 == size:
            return polarities, side, side
    raise InputError(f"has x and y, but an input of shape {step} is no image; give the Input as (2, height, width)")
