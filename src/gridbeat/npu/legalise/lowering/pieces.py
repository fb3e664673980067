"""Finds the strided loops in a list of elements to be copied."""

import itertools

import numpy as np

from gridbeat.npu.graph import Array, Axis, Piece, Requantise, Tensor

MOST_AXES = 4
MOST_RUNS = 64
"""Each run of channels is a pass over the pixels. Past this many, a `Swap` is the cheaper way."""

Places = tuple[Array, Array]
"""As `View.places` gives them."""
Nest = tuple[int, int, tuple[Axis, ...]]


def find_pieces(
    tensor: Tensor, source: Places, target: Places, target_channels: int, requantise: Requantise, most: int = MOST_RUNS
) -> list[Piece] | None:
    """None if they would take more than `most` runs of adjacent channels. The target's pixels start at one channel."""
    source_pixels, lanes = np.divmod(source[0], tensor.channels)
    runs: list[tuple[int, int, int, int, int]] = []
    for lane in np.flatnonzero(np.bincount(lanes)).tolist():
        ahead, channels = np.divmod(lane + source[1], tensor.channels)
        breaks = (np.diff(ahead) != 0) | (np.diff(channels) != 1) | (np.diff(target[1]) != 1)
        if len(runs) + np.count_nonzero(breaks) >= most:
            return None
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(channels)]
        runs += [(lane, start, stop, ahead[start], channels[start]) for start, stop in itertools.pairwise(edges)]
    target_pixels, target_lanes = np.divmod(target[0], target_channels)
    nests = {lane: _nests(source_pixels[lanes == lane], target_pixels[lanes == lane]) for lane in {r[0] for r in runs}}
    return [
        Piece(
            tensor,
            axes,
            stop - start,
            requantise,
            source_pixel=source_pixel + int(skipped),
            target_pixel=target_pixel,
            source_channel=int(channel),
            target_channel=int(target_lanes[0] + target[1][start]),
        )
        for lane, start, stop, skipped, channel in runs
        for source_pixel, target_pixel, axes in nests[lane]
    ]


def _nests(sources: Array, targets: Array) -> list[Nest]:
    """Loops that visit each (source, target) pair once.

    Neighbours one fixed step apart form runs. Runs of one length share an inner loop, and their starts are a shorter
    list of the same kind.
    """
    nests: list[Nest] = []
    work: list[tuple[Array, tuple[Axis, ...]]] = [(np.stack([sources, targets]), ())]
    while work:
        pairs, inner = work.pop()
        if pairs.shape[1] == 1 or len(inner) == MOST_AXES:
            nests += [(source, target, inner or (Axis(1, 0, 0),)) for source, target in pairs.T.tolist()]
            continue
        steps = np.diff(pairs)
        joined = _joined((steps[0] << 32) + steps[1])
        source_stride, target_stride = steps[:, joined.argmax()].tolist()
        starts = np.flatnonzero(np.append(True, ~joined))
        lengths = np.diff(starts, append=pairs.shape[1])
        for length in np.unique(lengths).tolist():
            loop = (Axis(length, source_stride, target_stride),) if length > 1 else ()
            work.append((pairs[:, starts[lengths == length]], loop + inner))
    return nests


def _joined(steps: Array) -> Array:
    """Which neighbours are in one run: all runs like the first if that fits, else those of the commonest step."""
    length = int(np.argmax(np.append(steps != steps[0], True))) + 1
    regular = np.arange(1, len(steps) + 1) % length != 0
    if (len(steps) + 1) % length == 0 and (steps[regular] == steps[0]).all():
        return regular
    kinds, counts = np.unique(steps, return_counts=True)
    return steps == kinds[counts.argmax()]
