"""Who has which part of the buffer, and when."""

from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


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


class Wish(NamedTuple, Generic[Key]):
    key: Key
    words: int
    life: tuple[int, int]
    room: int
    """It must end by this address."""


def allocate(wishes: Iterable[Wish[Key]]) -> dict[Key, Claim]:
    """Gives each in turn the lowest address that is free, if there is one."""
    claims: dict[Key, Claim] = {}
    for key, words, life, room in wishes:
        for start, end in gaps(claims.values(), *life, room) if words <= room else ():
            if min(end, room) - start >= words:
                claims[key] = Claim(start, start + words, *life)
                break
    return claims
