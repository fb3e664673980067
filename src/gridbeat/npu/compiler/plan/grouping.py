"""Chooses which tasks run band by band, and how high the bands are. The cycles here only rank choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt

from gridbeat.npu.compiler.claims import Wish, allocate
from gridbeat.npu.compiler.plan.bands import Banding, banding_of, can_band
from gridbeat.npu.compiler.plan.layouts import buffer_words, planes_of
from gridbeat.npu.compiler.plan.residency import band_room, tensor_room
from gridbeat.npu.compiler.plan.rough import Rough
from gridbeat.npu.compiler.plan.streams import STAGES
from gridbeat.npu.compiler.plan.tasks import Task
from gridbeat.npu.compiler.plan.tensors import Stored
from gridbeat.npu.machine.geometry import Geometry, ceil_div

MOST_TASKS = 6
INSTRUCTIONS_A_TASK = 160
"""Of the program memory: its job stands twice, and the next group must fit too."""
TRAFFIC_WEIGHT = 0.5
"""Hidden transfers still cost energy, and time that prefetches could have had."""
STREAM_WEIGHT = 1.5
"""Tiles that are streamed one by one share more of their input than bands do, and some is read several times."""


@dataclass
class Group:
    """Tasks `first` to `last`. With a `banding` they take turns, on bands of `height` units."""

    first: int
    last: int
    cycles: float
    banding: Banding | None = None
    height: int = 0
    inside: list[str] = field(default_factory=list)
    """Tensors of which only a band exists."""
    staged: list[str] = field(default_factory=list)
    """Those that stay in DRAM, and are loaded or saved a band at a time."""
    constant_words: int = 0

    @property
    def bands(self) -> int:
        assert self.banding is not None
        return ceil_div(self.banding.units, self.height)


class _Grouper:
    def __init__(
        self, tasks: Sequence[Task], roughs: Sequence[Rough], tensors: Mapping[str, Stored], g: Geometry, share: int
    ):
        """A tensor of more than one `share` of the room stays in DRAM if any beside it must."""
        self._tasks, self._roughs, self._tensors, self._geometry = tasks, roughs, tensors, g
        used = [stored for stored in tensors.values() if stored.readers or stored.writers]
        self._words = {stored.name: stored.words(g) for stored in used}
        self._room = tensor_room(g)
        wishes = [Wish(stored.name, self._words[stored.name], stored.life, self._room) for stored in used]
        claims = allocate(sorted(wishes, key=lambda wish: -wish.words))
        self.spilled = self._words.keys() - claims.keys()
        lives = [tensors[name].life for name in self.spilled]
        for name, claim in claims.items():
            if share * self._words[name] > self._room and any(a <= claim.last and b >= claim.first for a, b in lives):
                self.spilled.add(name)
        self._resident: list[list[str]] = [[] for _ in tasks]
        for name, claim in claims.items():
            for index in range(claim.first, claim.last + 1) if name not in self.spilled else ():
                self._resident[index].append(name)
        moved = [stored for stored in used if stored.in_dram or stored.name in self.spilled]
        self._pixel_cycles = {stored.name: stored.pixel_cycles(g) for stored in moved}

    def groups(self) -> tuple[float, list[Group]]:
        """The cheapest way to cut the tasks into groups."""
        longest = min(MOST_TASKS, max(self._geometry.program_entries // INSTRUCTIONS_A_TASK, 1))
        best: list[tuple[float, list[Group]]] = [(0, [])]
        for last in range(len(self._tasks)):
            ways = [self._alone(last)]
            for first in range(last, max(last - longest, -1), -1):
                task = self._tasks[first]
                if not (task.options.fuses and can_band(task)) or (first < last and not self._ends_inside(first, last)):
                    break
                ways += self._banded(first, last)
            group = min(ways, key=lambda way: best[way.first][0] + way.cycles)
            best.append((best[group.first][0] + group.cycles, [*best[group.first][1], group]))
        return best[-1]

    def _ends_inside(self, index: int, last: int) -> bool:
        """Whether nothing after `last` needs a task's output."""
        stored = self._tensors[self._tasks[index].output.name]
        return not stored.is_port and len(stored.writers) == 1 and 0 < max(stored.readers, default=0) <= last

    def _alone(self, index: int) -> Group:
        g, task, rough = self._geometry, self._tasks[index], self._roughs[index]
        cycles = rough.cycles(task.operation.output.pixels, g) + rough.restart
        streamed = whole = 0.0
        for name in {tensor.name for tensor in (*task.inputs, task.output)} & self._pixel_cycles.keys():
            stored = self._tensors[name]
            transfer = stored.pixels * self._pixel_cycles[name] + g.dram_latency
            if name in self.spilled:
                streamed += STREAM_WEIGHT * transfer + 2 * g.dram_latency
            elif index == (stored.writers[-1] if stored.writers else stored.readers[0]):
                whole += transfer
        cycles = max(cycles, streamed) + min(cycles, streamed) / 4 + whole
        return Group(index, index, cycles + TRAFFIC_WEIGHT * (streamed + whole))

    def _is_staged(self, name: str, first: int, last: int) -> bool:
        if name not in self._pixel_cycles:
            return False
        begins, ends = self._tensors[name].life
        return name in self.spilled or (first <= begins and ends <= last)

    def _banded(self, first: int, last: int) -> list[Group]:
        g, tasks = self._geometry, self._tasks[first : last + 1]
        inside = [task.output.name for task in tasks[:-1]]
        ends = dict.fromkeys(t.name for task in tasks for t in (*task.inputs, task.output) if t.name not in inside)
        staged = [name for name in ends if self._is_staged(name, first, last)]
        worthwhile = self.spilled.intersection(inside) if inside else staged
        if not worthwhile or (banding := banding_of(tasks, g)) is None:
            return []
        kept = {name for names in self._resident[first : last + 1] for name in names}.difference(inside, staged)
        taken = sum(self._words[name] for name in kept)
        constants = sum(rough.constant_words for rough in self._roughs[first : last + 1])
        room = band_room(constants, g) - taken
        copies = [(name, 1) for name in inside] + [(name, STAGES) for name in staged]
        for_unit = 0
        for name, count in copies:
            need, channels = banding.needs[name], self._tensors[name].channels
            for_unit += count * planes_of(channels, g) * need.pace * g.slot_words
            room -= count * buffer_words(need.halo + g.banks, channels, g)
        if room < for_unit:
            return []
        restarts = sum(rough.restart for rough in self._roughs[first : last + 1])
        moved = sum(self._pixel_cycles[name] * banding.needs[name].pace for name in staged) * banding.units
        bands = max(ceil_div(banding.units, room // for_unit), int(sqrt(moved / restarts / banding.images)), 1)
        heights = {ceil_div(banding.units, count) for count in (bands, bands + 1, bands + 2, 2 * bands)}
        heights = {height for height in heights if height < banding.units or banding.images > 1}
        groups = [Group(first, last, 0, banding, height, inside, staged, constants) for height in sorted(heights)]
        for group in groups:
            group.cycles = self._cycles(group)
        return groups

    def _cycles(self, group: Group) -> float:
        assert group.banding is not None
        g, needs, height, work = self._geometry, group.banding.needs, group.height, 0.0
        for index in range(group.first, group.last + 1):
            rough, pixels = self._roughs[index], needs[self._tasks[index].output.name].count(height)
            # A job that needs nothing of the one before it overlaps with most of that.
            work += rough.cycles(pixels, g) + rough.restart / (1 if group.inside else 2)
            if pixels < 2 * rough.grain * g.processors:
                work += rough.constant_words / g.processors / 2
        moved = sum(self._pixel_cycles[name] * needs[name].count(height) for name in group.staged)
        turns = self._tasks[group.last].output.name in group.staged and len(group.staged) > 1
        image = group.bands * max(work, moved + turns * 2 * g.dram_latency) + min(work, moved) + g.dram_latency
        image += TRAFFIC_WEIGHT * group.bands * moved
        # All its weights must be there before its first band ends, and earlier layers hide only some of that.
        loading = group.constant_words * g.word_bytes / g.beat_bytes
        return group.banding.images * image + (loading / 4 if group.first else loading / 2)


def choose_groups(
    tasks: Sequence[Task], roughs: Sequence[Rough], tensors: Mapping[str, Stored], geometry: Geometry
) -> list[Group]:
    """Large tensors that stay in the buffer save traffic, but leave their neighbours' bands less room."""
    groupers = [_Grouper(tasks, roughs, tensors, geometry, 2)]
    if groupers[0].spilled and (other := _Grouper(tasks, roughs, tensors, geometry, 4)).spilled != groupers[0].spilled:
        groupers.append(other)
    return min((grouper.groups() for grouper in groupers), key=lambda found: found[0])[1]
