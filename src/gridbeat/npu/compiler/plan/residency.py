"""Gives tensors their places in the buffer for as long as they live. One that does not fit stays in DRAM."""

from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from gridbeat.npu.compiler.claims import Claim, gaps
from gridbeat.npu.machine.geometry import Geometry

LEAST_WORKSPACE_SLOTS = 512

Key = TypeVar("Key", bound=Hashable)


def tensor_room(geometry: Geometry) -> int:
    """The top of the buffer is kept for weights and streams."""
    return geometry.buffer_words - max(geometry.buffer_words // 4, LEAST_WORKSPACE_SLOTS * geometry.slot_words)


def band_room(constant_words: int, geometry: Geometry) -> int:
    """Bands need to leave only what their own weights take, and a little for the next."""
    least = LEAST_WORKSPACE_SLOTS * geometry.slot_words
    return geometry.buffer_words - max(constant_words * 9 // 8 + geometry.buffer_words // 32, least)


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
