"""Gives tensors their places in the buffer for as long as they live. One that does not fit stays in DRAM."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gridbeat.npu.machine.geometry import Geometry, round_up

LEAST_WORKSPACE_SLOTS = 512


class Claim(NamedTuple):
    """Words `start` up to `end` of the buffer, from time `first` to time `last` inclusive."""

    start: int
    end: int
    first: int
    last: int


def gaps(claims: Iterable[Claim], first: int, last: int, size: int) -> list[tuple[int, int]]:
    """The ranges of a buffer of `size` that are free from `first` to `last`, lowest first."""
    free, start = [], 0
    for claim in sorted(claim for claim in claims if claim.first <= last and claim.last >= first):
        if claim.start > start:
            free.append((start, claim.start))
        start = max(start, claim.end)
    return [*free, (start, size)] if start < size else free


def allocate(words: Mapping[str, int], lives: Mapping[str, tuple[int, int]], geometry: Geometry) -> dict[str, Claim]:
    """Largest first, each at the lowest address that is free. The top of the buffer is kept for weights and streams."""
    size = geometry.buffer_words - max(geometry.buffer_words // 4, LEAST_WORKSPACE_SLOTS * geometry.slot_words)
    claims: dict[str, Claim] = {}
    for name in sorted(words, key=lambda name: -words[name]):
        need = round_up(words[name], geometry.dma_ports)
        for start, end in gaps(claims.values(), *lives[name], size) if need <= size else ():
            if end - start >= need:
                claims[name] = Claim(start, start + need, *lives[name])
                break
    return claims
