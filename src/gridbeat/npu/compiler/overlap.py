"""How far a job can start before the job that writes its input has ended."""

from collections.abc import Sequence

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Box, Variable
from gridbeat.npu.compiler.nest.expression import Range
from gridbeat.npu.compiler.survey import Frame, Use

STORE = int(machine.Engine.STORE)
FREE_LAG = 6
"""A fill that may be this many stores ahead is never held up: the rings between them are no longer."""
LEADS = (1, 2, 3, FREE_LAG)
SHORT_JOB = 16
"""Stores. Such a job gains more by starting early than it loses to a smaller lag."""


def _bounds(box: Box, frames: tuple[Frame, ...], rounds: list[Range]) -> tuple[Range, Range]:
    """The planes and pixels that a box takes in these rounds of its loops."""
    ranges: dict[Variable, Range] = {}
    moved: dict[Variable, Range] = {}
    for frame, (low, high) in zip(frames, rounds, strict=True):
        axis, first = frame.loop.axis, frame.loop.first
        ranges[axis.variable] = first + low, first + high
        if axis.cursor:
            least, most = moved.get(axis.cursor, (0, 0))
            moved[axis.cursor] = least + (first + low) * axis.pace, most + (first + high) * axis.pace
    for cursor, (least, most) in moved.items():
        if cursor.carries_to:
            ranges[cursor.carries_to] = least // cursor.limit, most // cursor.limit
    (first_plane, last_plane), (first_pixel, last_pixel) = box.plane.bounds(ranges), box.pixel.bounds(ranges)
    return (first_plane, last_plane + box.planes - 1), (first_pixel, last_pixel + box.pixels - 1)


def _first_rounds(frames: tuple[Frame, ...], stores: int) -> tuple[list[Range], int]:
    """The fewest first rounds that hold `stores`, and how many they do hold. The job's end counts as enough."""
    rounds: list[Range] = [(0, frame.loop.count - 1) for frame in frames]
    for depth in reversed(range(len(frames))):
        each, count = frames[depth].round[STORE], frames[depth].loop.count
        if each * count > stores or (depth and each * count == stores):
            taken = min(-(-stores // each), count)
            return [*[(0, 0)] * depth, (0, taken - 1), *rounds[depth + 1 :]], taken * each
    return rounds, machine.NO_WAIT


def _meet(first: tuple[Range, Range], second: tuple[Range, Range]) -> bool:
    return all(a[0] <= b[1] and b[0] <= a[1] for a, b in zip(first, second, strict=True))


def _last_written(writers: Sequence[Use], stores: int, count: int) -> list[tuple[Range, Range]]:
    """What the last `count` of a job's `stores` may write."""
    boxes = []
    for writer in writers:
        if writer.region.box and writer.visit.last(STORE) >= stores - count:
            frames = writer.visit.frames
            mirrored = zip(frames, _first_rounds(frames, count)[0], strict=True)
            rounds = [(frame.loop.count - 1 - high, frame.loop.count - 1 - low) for frame, (low, high) in mirrored]
            boxes.append(_bounds(writer.region.box, frames, rounds))
    return boxes


def lead(reader: Use, own_stores: int, writers: Sequence[Use]) -> tuple[int, int]:
    """How many of the writing job's last stores the reader's first rounds can do without.

    Also gives the reading job's own stores in those rounds, after which its reads need them all.
    """
    if reader.region.box is None or any(writer.region.box is None for writer in writers):
        return 0, 0
    stores = max(writer.visit.last(STORE) for writer in writers) + 1
    lags = [FREE_LAG] if own_stores > SHORT_JOB else [min(own_stores - 1, FREE_LAG), min(own_stores // 2, 3)]
    best = 0, 0
    for lag in dict.fromkeys(lag for lag in lags if lag > 0):
        rounds, own = _first_rounds(reader.visit.frames, lag)
        read = _bounds(reader.region.box, reader.visit.frames, rounds)
        for count in LEADS:
            if count > best[0]:
                if count > stores or any(_meet(read, box) for box in _last_written(writers, stores, count)):
                    break
                best = count, own
    return best
