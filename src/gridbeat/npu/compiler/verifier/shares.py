"""The processors' shares, as `Begin` and `Share` deal them."""

from typing import Any, NamedTuple

from gridbeat.npu.machine.geometry import Geometry

Fields = Any
"""An instruction's fields by name, with each operand as a number."""


class Dealt(NamedTuple):
    """One processor's share. `rows` are those from its first to the last of all, and `size` the most in a round."""

    rows: int
    size: int
    tiles: int
    channel: int
    x: int
    y: int
    source_0: int
    source_1: int
    source_2: int
    target: int


def deal(begin: Fields, share: Fields, geometry: Geometry) -> dict[int, Dealt]:
    """By number, for each processor that is in a group."""
    dealt, first, x, y, source, target = {}, 0, 0, 0, 0, 0
    for member in range(share.processors):
        longer = member < share.longer
        for group in range(begin.groups):
            planes, channel = divmod(group * begin.channel_step, geometry.slot_channels)
            steps = [planes if begin.plane_sources >> source_number & 1 else group for source_number in range(3)]
            dealt[group * begin.every + member] = Dealt(
                rows=share.count - first,
                size=share.size + longer,
                tiles=begin.tiles - group * begin.tile_step,
                channel=channel,
                x=x,
                y=y,
                source_0=steps[0] * begin.source_0 + source,
                source_1=steps[1] * begin.source_1 + member * share.source_1,
                source_2=steps[2] * begin.source_2 + member * share.source_2,
                target=group * begin.target + planes * begin.plane_stride + target,
            )
        first += share.size + longer
        usual = share.x, share.y, share.source_0, share.target
        extra = share.extra_x, 0, share.extra_source, share.extra_target
        for rise in (usual, extra)[: 1 + longer]:
            x, y, source, target = x + rise[0], y + rise[1], source + rise[2], target + rise[3]
            if 0 < share.x_limit <= x:
                x, y, source = x - share.x_limit, y + share.wrap_y, source + share.wrap_words
    return dealt
