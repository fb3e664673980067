"""Who has which part of the buffer, and when."""

from collections.abc import Iterable
from typing import NamedTuple


class Claim(NamedTuple):
    """Words `start` up to `end` of the buffer, from time `first` to time `last` inclusive."""

    start: int
    end: int
    first: int
    last: int


def gaps(claims: Iterable[Claim], first: int, last: int, size: int) -> list[tuple[int, int]]:
    """The ranges of a buffer of `size` that are free from `first` to `last`, lowest first."""
    free, start = [], 0
    for claim in sorted([claim for claim in claims if claim[2] <= last and claim[3] >= first]):
        if claim.start > start:
            free.append((start, claim.start))
        start = max(start, claim.end)
    return [*free, (start, size)] if start < size else free
