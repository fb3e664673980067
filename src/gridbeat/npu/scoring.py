"""How good a run's outputs are: against labels, and against the float model."""

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.errors import InputError
from gridbeat.npu.graph import Array, Signature
from gridbeat.report import Report

POOR_SIMILARITY = 0.9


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
        raise InputError(f"the labels must be class numbers from 0 to {classes - 1}, or one-hot rows of {classes}")
    return rows[:, 0]


def top_1(scores: Array) -> Array:
    return scores.reshape(len(scores), -1).argmax(axis=1)


def cosine_similarity(first: Array, second: Array) -> float:
    """Pooled over the samples. Values that have no direction give 1 if they are equal, and else 0."""
    a, b = first.reshape(-1).astype(np.float64), second.reshape(-1).astype(np.float64)
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if 0 < lengths < np.inf else float(np.array_equal(a, b, equal_nan=True))


def compare_with_float(report: Report, first: Signature, outputs: dict[str, Array], real: dict[str, Array]) -> None:
    if is_classifier(first):
        report.float_agreement = float(np.mean(top_1(outputs[first.name]) == top_1(real[first.name])))
    for name, values in outputs.items():
        if values.shape == real[name].shape:
            similarity = cosine_similarity(values, real[name])
            report.notes.append(f"Output {name!r} has a cosine similarity of {similarity:.4f} with the float model's.")
            if similarity < POOR_SIMILARITY:
                report.warnings.append(
                    f"Output {name!r} is far from the float model's. Calibrate on samples like the inputs, try "
                    "the other --calibration-method, or see at which layer the float error jumps."
                )
