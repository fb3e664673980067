"""How good a run's outputs are: against labels, and against the float model."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.errors import InputError
from gridbeat.npu.batches import Values
from gridbeat.npu.graph import Array, Signature
from gridbeat.report import Report

POOR_SIMILARITY, FAIR_SIMILARITY = 0.9, 0.98
CHOICE_TYPES = ("bool", "int32", "int64")
"""Flags, class numbers and indices. A near tie may change one to any other value, so its size says nothing."""
MOSTLY_EQUAL = 0.8
FAIR_ACCURACY, SHIFT_GAIN = 0.3, 4
"""Labels look shifted if shifting them gives at least this accuracy, and this many times the accuracy as they are."""
OUTLIER = 16
"""A sample this many times as large as a typical one leaves that only 4 of its 8 bits."""
SAMPLES_NAMED = 5


def is_classifier(output: Signature) -> bool:
    """One score for each class, and nothing else."""
    return sum(size != 1 for size in output.shape) == 1


def checked_labels(labels: ArrayLike, samples: int, output: Signature) -> Array:
    """Class numbers, from class numbers or one-hot rows."""
    given = np.asarray(labels)
    if given.dtype.kind not in "biuf" or (given.ndim and len(given) != samples) or (not given.ndim and samples != 1):
        raise InputError(
            f"the labels are {given.dtype} of shape {given.shape}; give one for each of the {samples} samples"
        )
    if not is_classifier(output):
        raise InputError(f"labels need one score for each class, but output {output.name!r} has shape {output.shape}")
    rows, classes = given.reshape(samples, -1), max(output.shape)
    if rows.shape[1] == classes:
        return rows.argmax(axis=1)
    if rows.shape[1] != 1 or not np.isin(rows, np.arange(classes)).all():
        hint = "; these seem to count from 1" if np.isin(rows, np.arange(1, classes + 1)).all() else ""
        raise InputError(
            f"the labels must be class numbers from 0 to {classes - 1}, or one-hot rows of {classes}{hint}"
        )
    return rows[:, 0]


def top_1(scores: Array) -> Array:
    return scores.reshape(len(scores), -1).argmax(axis=1)


class Accuracy:
    """Of the top score against the labels."""

    def __init__(self, output: Signature, classes: Array) -> None:
        self._output, self._classes, self._chosen = output, classes, np.zeros(len(classes), np.int64)

    def add(self, start: int, inputs: Values, outputs: Values) -> None:
        scores = outputs[self._output.name]
        self._chosen[start : start + len(scores)] = top_1(scores)

    def write(self, report: Report) -> None:
        report.accuracy = float(np.mean(self._chosen == self._classes))
        for shift, cure in (1, "add 1 to"), (-1, "subtract 1 from"):
            shifted = float(np.mean(self._chosen == self._classes + shift))
            if shifted >= max(FAIR_ACCURACY, SHIFT_GAIN * report.accuracy):
                report.warnings.append(
                    f"The accuracy is {report.accuracy:.1%}, and would be {shifted:.1%} with the labels shifted by "
                    f"one. A model may have a class for the background, or count from 1; {cure} each label."
                )


class Agreement:
    """With the float model, for each sample apart: one large sample would hide all others in a pooled figure."""

    def __init__(self, first: Signature, run_float: Callable[[Values], Values], cure: str = "") -> None:
        """`cure` suggests another precision."""
        self._first, self._run_float, self._cure = first, run_float, cure
        self._same_choice: list[bool] = []
        self._products: dict[str, list[Array]] = defaultdict(list)
        """For each output and sample: ours times ours, ours times the float model's, and that times itself."""
        self._equal: dict[str, list[float]] = defaultdict(list)
        """For each output that holds choices, and each sample: the share that are the float model's."""
        self._misshapen: dict[str, str] = {}

    def add(self, start: int, inputs: Values, outputs: Values) -> None:
        real, first = self._run_float(inputs), self._first.name
        for name, values in outputs.items():
            if values.shape != real[name].shape:
                self._misshapen.setdefault(name, f"{values.shape[1:]} for {real[name].shape[1:]} in sample {start}")
                continue
            self._products[name] += map(_products, values, real[name])
            if values.dtype.name in CHOICE_TYPES:
                self._equal[name] += [float(each.mean()) if each.size else 1.0 for each in values == real[name]]
        if is_classifier(self._first) and first not in (*self._misshapen, *self._equal):
            self._same_choice += (top_1(outputs[first]) == top_1(real[first])).tolist()

    def write(self, report: Report) -> None:
        if self._same_choice:
            report.float_agreement = float(np.mean(self._same_choice))
        for name, shapes in self._misshapen.items():
            report.notes.append(f"Output {name!r} is not compared with the float model's, as its shape is {shapes}.")
        for name in (name for name in self._products if name not in self._misshapen):
            if shares := self._equal.get(name):
                report.notes.append(_equality_note(name, np.array(shares)))
            if not shares or np.mean(shares) < MOSTLY_EQUAL:
                _write_similarity(report, name, np.array(self._products[name]), self._cure)


def _equality_note(name: str, shares: Array) -> str:
    lowest = f" The lowest is {shares.min():.1%}, in sample {shares.argmin()}." if np.ptp(shares) else ""
    return f"Output {name!r} equals the float model's in {shares.mean():.1%} of its values.{lowest}"


def _write_similarity(report: Report, name: str, products: Array, cure: str) -> None:
    pooled, each = _cosine(products.sum(axis=0)), [_cosine(sample) for sample in products]
    lowest = f" The lowest is {min(each):.4f}, in sample {np.argmin(each)}." if len(each) > 1 else ""
    report.notes.append(f"Output {name!r} has a cosine similarity of {pooled:.4f} with the float model's.{lowest}")
    if (far := _far_samples(products)) or pooled < POOR_SIMILARITY:
        where = f" in {_numbered(far)} of {len(products)}" if far else ""
        report.warnings.append(
            f"Output {name!r} is far from the float model's{where}. Calibrate on samples like the inputs, "
            f"try the other --calibration-method, or see at which layer the float error jumps. {cure}".strip()
        )
    elif cure and pooled < FAIR_SIMILARITY:
        report.warnings.append(f"Output {name!r} has lost accuracy: its cosine similarity is {pooled:.4f}. {cure}")


def _products(ours: Array, real: Array) -> Array:
    """Where both hold the same NaN or infinity, they agree."""
    a, b = ours.ravel().astype(np.float64), real.ravel().astype(np.float64)
    with np.errstate(all="ignore"):
        if not np.isfinite(b).all():
            kept = np.isfinite(b) | ~((a == b) | (np.isnan(a) & np.isnan(b)))
            a, b = a[kept], b[kept]
        return np.array([np.einsum("i,i", *pair) for pair in ((a, a), (a, b), (b, b))])


def _cosine(products: Array) -> float:
    """Values that have no direction give 1 if both are zero, and else 0."""
    ours, both, real = products.tolist()
    lengths = math.sqrt(ours * real)
    return both / lengths if 0 < lengths < math.inf else float(ours == real == 0)


def _far_samples(products: Array) -> list[int]:
    """A cosine is blind to a wrong gain, so this goes by the error. A sample near zero is held to a typical one."""
    ours, both, real = products.T
    with np.errstate(all="ignore"):
        allowed = (1 - POOR_SIMILARITY**2) * np.maximum(real, np.quantile(real, 0.9, method="lower"))
        return np.flatnonzero(~(ours - 2 * both + real <= allowed)).tolist()


class Outliers:
    """Samples on another scale than the rest, such as pixels left at 0..255 among others at 0..1."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._reaches: dict[str, list[float]] = defaultdict(list)

    def add(self, start: int, inputs: Values, outputs: Values) -> None:
        for name, values in inputs.items():
            if values.dtype.kind == "f":
                self._reaches[name] += np.abs(values).reshape(len(values), -1).max(axis=1).tolist()

    def write(self, report: Report) -> None:
        for name, reaches in self._reaches.items():
            typical = statistics.median_low([reach for reach in reaches if reach] or [0])
            if found := [index for index, reach in enumerate(reaches) if reach > OUTLIER * typical]:
                report.warnings.append(
                    f"Among the {self._role}, {name!r} reaches {max(reaches):.3g} in {_numbered(found)}, and only "
                    f"{typical:.3g} in a typical one. One 8-bit scale cannot hold both; scale all samples alike."
                )


def _numbered(samples: list[int]) -> str:
    more = f" and {len(samples) - SAMPLES_NAMED} more" if len(samples) > SAMPLES_NAMED else ""
    return f"sample{'s' * (len(samples) > 1)} {', '.join(map(str, samples[:SAMPLES_NAMED]))}{more}"


Judge = Accuracy | Agreement | Outliers
"""It is shown each batch of a run, and then writes its findings into the report."""
