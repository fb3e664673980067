"""A float matrix to the wide graph's: 8 bits by rounding, or 4 bits in groups by GPTQ (Frantar et al., 2022)."""

from collections.abc import Sequence

import numpy as np

from gridbeat.npu.graph.arithmetic import ELEMENT, Array
from gridbeat.npu.graph.floats import MOST_GROUP_SCALE, NIBBLE, Floats
from gridbeat.npu.graph.wide import Matrix, groups_of

DAMPING = 0.5
"""Of the median of the Hessian's diagonal. It is high because the calibration text is short, and unlike the user's."""
MENDED = 0.5
"""The share of earlier errors that a matrix makes up for. It is not all, for the same reason."""
CLIPPINGS = np.linspace(1, 0.7, 7, dtype=np.float32)
"""The shares of a group's range that are tried."""
STRIDE = 64
"""Inputs whose errors are passed on to the rest in one product."""


def in_8_bits(weights: Floats, bias: Floats | None = None) -> Matrix:
    """`weights` is (inputs, outputs)."""
    scales = _nonzero(np.maximum(weights.max(0), -weights.min(0)) / ELEMENT.highest)
    steps = weights / scales
    return Matrix(np.rint(steps, out=steps).astype(np.int8), scales, bias)


def in_4_bits(
    weights: Floats, bias: Floats | None, inputs: Floats, parts: Sequence[int], wanted: Floats | None = None
) -> Matrix:
    """Rounds an input's weights at a time, and has those still unrounded make up for it on the sample `inputs`.

    `wanted` is the outputs to aim for, where earlier rounding has moved the inputs from the float model's.
    """
    hessian = (inputs.T @ inputs).astype(np.float64)
    energy = hessian.diagonal().copy()
    # Not the usual mean: a few channels of a sequence's first token would then drown all the others.
    hessian += np.diag(DAMPING * _nonzero(np.median(energy, keepdims=True)).repeat(len(energy)) + 1e-4 * energy)
    if wanted is not None:
        missing = wanted - inputs @ weights - (0 if bias is None else bias)
        weights = weights + MENDED * np.linalg.solve(hessian, inputs.T @ missing).astype(np.float32)
    groups = groups_of(parts)
    scales, group_scales = _scales(weights, groups, hessian.diagonal().astype(np.float32))
    order = np.argsort(-energy, kind="stable")
    codes = np.empty(weights.shape, np.int8)
    codes[order] = _compensated(weights[order], (group_scales * scales)[groups[order]], hessian[np.ix_(order, order)])
    return Matrix(codes, scales, bias, group_scales)


def real_weights(matrix: Matrix, parts: Sequence[int]) -> Floats:
    steps = matrix.scales if matrix.group_scales is None else (matrix.group_scales * matrix.scales)[groups_of(parts)]
    return matrix.codes * steps


def columns(matrix: Matrix, outputs: slice | Array) -> Matrix:
    return Matrix._make(None if field is None else field[..., outputs] for field in matrix)


def _nonzero(scales: Array) -> Array:
    return np.where(scales > 1e-30, scales, 1)


def _nibbles(steps: Floats) -> Floats:
    return np.rint(steps).clip(NIBBLE.lowest, NIBBLE.highest)


def _scales(weights: Floats, groups: Array, importance: Floats) -> tuple[Floats, Array]:
    """Each output's scale, and the whole-number scale of each of its groups that rounds with least error."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    members = [slice(start, end) for start, end in zip(starts, [*starts[1:], len(groups)], strict=True)]
    full = np.stack(
        [np.maximum(weights[own].max(0) / NIBBLE.highest, weights[own].min(0) / NIBBLE.lowest) for own in members]
    )
    scales = _nonzero(full.max(0) / MOST_GROUP_SCALE)
    chosen = np.empty(full.shape, np.uint8)
    for group, own in enumerate(members):
        tried = np.ceil(CLIPPINGS[:, None] * full[group] / scales).clip(1, MOST_GROUP_SCALE)
        steps = (tried * scales)[:, None]
        errors = importance[own] @ np.square(_nibbles(weights[own] / steps) * steps - weights[own])
        chosen[group] = np.take_along_axis(tried, errors.argmin(0)[None], 0)
    return scales, chosen


def _compensated(weights: Floats, steps: Floats, hessian: Array) -> Floats:
    """With hessian = U D U', U being unit upper triangular, row i best moves by U[:i, i] times the earlier errors."""
    upper = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
    codes, errors = np.empty(weights.shape, np.float32), np.empty(weights.shape, np.float32)
    for start in range(0, len(weights), STRIDE):
        wanted = weights[start : start + STRIDE] + feedback[start : start + STRIDE, :start] @ errors[:start]
        for row, values in enumerate(wanted, start):
            codes[row] = _nibbles((values + feedback[row, start:row] @ errors[start:row]) / steps[row])
            errors[row] = weights[row] - codes[row] * steps[row]
    return codes
