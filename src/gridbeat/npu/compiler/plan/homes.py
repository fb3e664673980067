"""Where every tensor is while the program runs: whole in the buffer, a band at a time, or in DRAM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gridbeat.npu.compiler.claims import Claim, Wish, allocate, gaps
from gridbeat.npu.compiler.nest import Area, Ring, Space
from gridbeat.npu.compiler.plan.context import no_room
from gridbeat.npu.compiler.plan.grouping import Group
from gridbeat.npu.compiler.plan.layouts import Layout, buffer_words, in_buffer
from gridbeat.npu.compiler.plan.residency import band_room, tensor_room
from gridbeat.npu.compiler.plan.streams import STAGES
from gridbeat.npu.compiler.plan.tasks import Task
from gridbeat.npu.compiler.plan.tensors import Stored
from gridbeat.npu.machine.geometry import Geometry


@dataclass(frozen=True)
class Homes:
    in_dram: dict[str, Layout]
    in_buffer: dict[str, Layout]
    bands: list[dict[str, Layout]]
    """For each group."""
    claims: dict[Area, Claim]
    """Their times count groups."""

    def whole(self, name: str) -> Layout:
        return self.in_buffer.get(name) or self.in_dram[name]

    def room(self, group: int, geometry: Geometry) -> int:
        """The longest stretch of the buffer that no tensor takes during a group."""
        return max(
            (end - start for start, end in gaps(self.claims.values(), group, group, geometry.buffer_words)), default=0
        )


def find_homes(groups: Sequence[Group], tasks: Sequence[Task], tensors: Mapping[str, Stored], g: Geometry) -> Homes:
    """Whole tensors get their places first, the largest first, unless that leaves some band none."""
    group_of = [index for index, group in enumerate(groups) for _ in range(group.first, group.last + 1)]
    bands = [_band_layouts(group, tasks, tensors, g) for group in groups]
    band_wishes = [
        Wish(layout.area, layout.area.extent, (number, number), band_room(groups[number].constant_words, g))
        for number, layouts in enumerate(bands)
        for layout in sorted(layouts.values(), key=lambda layout: -layout.area.extent)
    ]
    inside = {name for group in groups for name in group.inside}
    staged = {name for group in groups for name in group.staged}
    whole, wishes = {}, []
    for name, stored in tensors.items():
        if name not in inside and name not in staged and (stored.readers or stored.writers):
            whole[name] = in_buffer(Area(Space.BUFFER, stored.words(g), name), stored.pixels + stored.spare, g)
            first, last = stored.life
            wishes.append(
                Wish(whole[name].area, whole[name].area.size, (group_of[first], group_of[last]), tensor_room(g))
            )
    wishes.sort(key=lambda wish: -wish.words)
    for ordered in [*wishes, *band_wishes], [*band_wishes, *wishes]:
        claims = allocate(ordered)
        if all(wish.key in claims for wish in band_wishes):
            break
    else:
        raise no_room()
    resident = {name: layout for name, layout in whole.items() if layout.area in claims}
    in_dram = {
        name: stored.dram_layout(g)
        for name, stored in tensors.items()
        if stored.in_dram or not (name in resident or name in inside)
    }
    return Homes(in_dram, resident, bands, claims)


def _band_layouts(group: Group, tasks: Sequence[Task], tensors: Mapping[str, Stored], g: Geometry) -> dict[str, Layout]:
    if group.banding is None:
        return {}
    last, layouts = tasks[group.last], {}
    output = tensors[last.output.name]
    written = group.bands * group.banding.needs[output.name].count(group.height)
    output.spare = max(output.spare, written - output.pixels // group.banding.images)
    for name in (*group.inside, *group.staged):
        pixels = group.banding.needs[name].count(group.height)
        words = buffer_words(
            pixels, last.operation.output.channels if name == output.name else tensors[name].channels, g
        )
        area = Ring(Space.BUFFER, words, STAGES) if name in group.staged else Area(Space.BUFFER, words, name)
        layouts[name] = in_buffer(area, pixels, g)
    return layouts
