"""What `--input`, `--calibration`, `--mean` and `--std` name, made ready for a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridbeat.errors import InputError
from gridbeat.samples.arrays import open_arrays
from gridbeat.samples.events import binned, is_recording, open_folder, recordings_in
from gridbeat.samples.matching import Signature, by_input_name, match_inputs, shaped
from gridbeat.samples.shapes import spike_axes
from gridbeat.samples.stream import Array, Stream, chunks, converted, first_samples

RANDOM_STEPS = 20


@dataclass
class Samples:
    x: dict[str, Any]
    labels: Array | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return min(map(len, self.x.values()), default=0)

    def first(self, count: int | None) -> "Samples":
        if count is None or count >= len(self):
            return self
        x = {name: first_samples(values, count) for name, values in self.x.items()}
        return replace(self, x=x, labels=None if self.labels is None else self.labels[:count])


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Puts the file's name before the message of any fault in its samples."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith(f"{path}: ")
        raise (error if named else InputError(f"{path}: {error}")) from None


def load_samples(
    path: Path, signatures: Sequence[Signature], mean: Sequence[float] = (), std: Sequence[float] = ()
) -> Samples:
    """Samples for an NPU model, from arrays or images, as (value - mean) / std."""
    with blamed_on(path):
        if (mean or std) and len(signatures) > 1:
            raise InputError("--mean and --std need a model with one input; scale the arrays before saving them")
        from gridbeat.samples.images import FORMATS, open_images  # Pillow would slow every `estimate`

        first, axis = signatures[0], None
        if path.is_dir() or path.suffix.lower() in FORMATS:
            if len(signatures) > 1:
                raise InputError("images need a model with one input; give an .npz with an array for each input")
            pixels, axis, note = open_images(path, first)
            _check_pixel_units(mean, std)
            samples = Samples({first.name: pixels}, notes=[note])
            if np.dtype(first.dtype) == np.int8 and not (mean or std):
                mean = (128,)
                samples.notes.append("The model takes int8, so 128 is subtracted from each pixel.")
        else:
            samples = _named_arrays(path, signatures)
        if mean or std:
            values = shaped(samples.x[first.name], first)
            samples.x[first.name] = _normalised(values, first, mean or (0,), std or (1,), axis)
        samples.warnings = [
            f"{path.name} holds {samples.x[each.name].dtype} values, which the float input {each.name!r} takes as "
            "they are. If the model was trained on scaled values, give --mean and --std."
            for each in signatures
            if np.dtype(each.dtype).kind == "f" and samples.x[each.name].dtype.kind in "iu"
        ]
        samples.x = match_inputs(samples.x, signatures)
        return _finished(samples, path)


def _check_pixel_units(mean: Sequence[float], std: Sequence[float]) -> None:
    """PyTorch's recipes give these for pixels from 0 to 1."""
    if std and all(0 < each < 1 for each in std) and all(abs(each) <= 1 for each in mean):
        means, stds = (",".join(f"{each * 255:g}" for each in numbers) for numbers in (mean or (0,), std))
        raise InputError(
            f"pixels run from 0 to 255, and this --std is for pixels from 0 to 1; give --mean {means} --std {stds}"
        )


def load_spikes(path: Path, signatures: Sequence[Signature], bin_us: float | None = None) -> Samples:
    """Inputs for a spiking network, `[sample, step, ...]`, from arrays or recordings. The program checks the values."""
    with blamed_on(path):
        samples = _recordings(path, signatures, bin_us) or _named_arrays(path, signatures)
        for each in signatures:
            if spike_axes(samples.x[each.name].shape, each.shape) == 1 or samples.x[each.name].ndim == 0:
                samples.x[each.name] = np.asarray(samples.x[each.name])[None]  # one sample, without its first axis
        return _finished(samples, path)


def _recordings(path: Path, signatures: Sequence[Signature], bin_us: float | None) -> Samples | None:
    if path.is_dir():
        recordings, labels = open_folder(path)
    else:
        arrays = open_arrays(path) if path.suffix.lower() in (".npy", ".npz") and path.exists() else {}
        found = list(filter(is_recording, arrays.values()))
        if arrays and not found and bin_us:
            raise InputError(
                "holds no events with the fields x, y, t and p, so --bin-us has nothing to bin; leave it out"
            )
        if not found:
            return None
        recordings = [each for values in found for each in recordings_in(values)]
        labels = None if "y" not in arrays or is_recording(arrays["y"]) else np.asarray(arrays["y"])
    if len(signatures) > 1 or not recordings:
        raise InputError("recordings need a network with one input, and at least one of them; give arrays of counts")
    counts = binned(recordings, signatures[0].shape, bin_us)
    note = f"Events are counted in {counts.shape[1]:,} steps of {bin_us:g} us, from each recording's first."
    if len(recordings) > 1:
        note += " Shorter recordings are padded with empty steps."
    return Samples({signatures[0].name: counts}, labels, [note])


def random_samples(signatures: Sequence[Signature]) -> Samples:
    """One seeded sample, for commands that only need the chip to compute something."""
    random, x = np.random.default_rng(0), {}
    for each in signatures:
        if -1 in each.shape:
            raise InputError(f"input {each.name!r} has sizes that the model leaves open; give --shape or --input")
        dtype, shape = np.dtype(each.dtype), (1, *each.shape)
        values = (
            random.uniform(-1, 1, shape)
            if dtype.kind == "f"
            else random.integers(256 if _byte(dtype) else 2, size=shape)
        )
        x[each.name] = values.astype(dtype)
    return Samples(x, notes=["No --input was given, so the sample is random."])


def _byte(dtype: np.dtype[Any]) -> bool:
    return dtype in (np.int8, np.uint8)


def random_spikes(signatures: Sequence[Signature]) -> Samples:
    random = np.random.default_rng(0)
    x = {each.name: (random.random((1, RANDOM_STEPS, *each.shape)) < 0.2).astype(np.uint8) for each in signatures}
    return Samples(x, notes=[f"No --input was given, so the sample is {RANDOM_STEPS} steps of random spikes."])


def _named_arrays(path: Path, signatures: Sequence[Signature]) -> Samples:
    if path.suffix.lower() not in (".npy", ".npz"):
        problem = "is not a kind of file that samples come in" if path.exists() else "does not exist"
        raise InputError(f"{problem}; give an .npy or .npz file, or for an NPU model an image or a folder of images")
    arrays = open_arrays(path)
    x = by_input_name(arrays, signatures)
    labelled = "y" in arrays and "y" not in x
    samples = Samples(x, np.asarray(arrays["y"]) if labelled else None)
    unused = [repr(name) for name in arrays if name not in {*x, "x", "y"}]
    if unused and not labelled and len(arrays) > len(x):
        samples.notes.append(f"{path.name} also holds {', '.join(unused)}, which is not used. Labels are named 'y'.")
    return samples


def _finished(samples: Samples, path: Path) -> Samples:
    labels = None if samples.labels is None else class_labels(samples.labels, len(samples))
    return replace(samples, x={name: _naming(values, path) for name, values in samples.x.items()}, labels=labels)


def _naming(values: Any, path: Path) -> Any:
    """A stream can meet damage long after it was opened."""
    if not isinstance(values, Stream):
        return values
    return replace(values, read=blamed_on(path)(values.read))


def class_labels(labels: Array, count: int) -> Array:
    """One class number for each sample, from numbers or one-hot rows."""
    if labels.dtype.kind in "biuf":
        if labels.size == count and np.isfinite(labels).all() and not (labels % 1).any():
            return labels.reshape(count).astype(np.int64)
        if labels.ndim == 2 and len(labels) == count and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            return labels.argmax(1)
    raise InputError(
        f"the labels 'y' are {labels.dtype} of shape {labels.shape}; give a class number for each of the {count} "
        "samples, or leave 'y' out"
    )


def _normalised(
    values: Any, signature: Signature, mean: Sequence[float], std: Sequence[float], axis: int | None
) -> Stream:
    wanted = np.dtype(signature.dtype)
    if not np.isfinite([*mean, *std]).all() or min(std) <= 0:
        raise InputError("--mean must be finite and --std above zero")
    offset = _per_channel("--mean", mean, values.shape[1:], axis)
    divisor = _per_channel("--std", std, values.shape[1:], axis)
    real = converted(values, lambda lot: (lot.astype(np.float32) - offset) / divisor)
    if wanted.kind == "f":
        return replace(real, finite=values.dtype.kind != "f")
    low, high = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    for start, lot in chunks(real):
        if (lot != np.round(lot)).any() or lot.min() < low or lot.max() > high:
            raise InputError(
                f"input {signature.name!r} takes whole numbers from {low} to {high}, and (value - mean) / std gives "
                f"others from sample {start} on; a quantised input holds its own scale, so leave out --mean and --std"
            )
    return converted(real, lambda lot: lot.astype(wanted))


def _per_channel(option: str, numbers: Sequence[float], shape: tuple[int, ...], axis: int | None) -> Array:
    if len(numbers) == 1:
        return np.array(numbers[0], np.float32)
    axes = [each for each in ({0, len(shape) - 1} if axis is None else {axis}) if shape[each:][:1] == (len(numbers),)]
    if len(axes) != 1:
        raise InputError(
            f"{option} has {len(numbers)} values, which do not pick out the channels of a sample of shape {shape}; "
            "give one value, or one for each channel"
        )
    return np.array(numbers, np.float32).reshape(-1, *[1] * (len(shape) - 1 - axes[0]))
