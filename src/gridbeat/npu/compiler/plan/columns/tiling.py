"""Chooses the tile of a column layer. The cycles here are estimates that only rank tiles."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from gridbeat.errors import FitError
from gridbeat.npu.compiler.plan.columns.kernel import Kernel
from gridbeat.npu.compiler.plan.columns.work import Tile, Work
from gridbeat.npu.compiler.plan.constants import setting_slots
from gridbeat.npu.compiler.plan.context import no_room
from gridbeat.npu.compiler.plan.job import accumulator_room
from gridbeat.npu.compiler.plan.search import CONTROL_CYCLES, balanced, halvings, processor_counts, splits
from gridbeat.npu.compiler.plan.streams import STAGES, staged_slots, transfer_cycles
from gridbeat.npu.machine.geometry import ceil_div
from gridbeat.npu.machine.latency import port_cycles

HEIGHTS_TRIED = 6
ENOUGH_ROWS = 8
EDGE_SHARE = 8
JOB_CYCLES = 64
"""About the least that one more job costs."""


class Choice(NamedTuple):
    cycles: int
    processors: int
    tile: Tile
    entries: int
    constants_streamed: bool
    edges: int
    """The cycles of its start and end."""


class Tiled(NamedTuple):
    work: Work
    kernel: Kernel
    choice: Choice

    @property
    def cycles(self) -> int:
        return self.choice.cycles


@dataclass(unsafe_hash=True)
class _Problem:
    """Equal to another if all that costs depend on is, so that a repeated layer is tiled once."""

    key: Hashable
    room: int
    widths: tuple[int, ...]
    work: Work = field(compare=False)
    kernel: Kernel = field(compare=False)

    def __post_init__(self) -> None:
        work = self.work
        self._settings = work.groups * setting_slots(work.requantise, work.geometry)
        self._constants = self._settings + self.kernel.weight_slots(work)

    def estimate(self, tile: Tile) -> Choice | None:
        work, g = self.work, self.work.geometry
        rotation = g.rotation(tile.processors)
        cost = self.kernel.cost(work, tile, rotation)
        if cost is None or cost.entries > g.column_entries // 2:
            return None
        staged, dram, room = cost.staged, cost.dram, self.room // g.slot_words
        if work.target.layout.streamed:
            saved = staged_slots(work.extents(work.target, tile))
            staged += saved
            dram += int(saved * work.target.layout.slot_cycles(g)) + (2 * g.dram_latency if dram else rotation)
        constants_streamed = STAGES * staged + work.parts * self._constants > room
        if constants_streamed:
            if STAGES * (staged + tile.parts * self._constants) > room:
                return None
            dram += (cost.stages + 1) * transfer_cycles(0, 0, g)
        down, across = work.port_strides(work.target, tile)
        store = port_cycles(g, rotation, (tile.columns, across), (tile.rows, down), (work.groups, 0))
        *outer, rows, columns = work.counts
        sweeps = ceil_div(work.parts, tile.parts)
        rounds = prod(outer) * sweeps * ceil_div(rows, tile.bands * tile.rows) * ceil_div(columns, tile.columns)
        settings = (self._settings * g.slot_words + rotation) * (sweeps - 1) // rounds if self._settings else 0
        slowest = max(cost.fill + settings, cost.compute, store, dram, (cost.stages + 1) * CONTROL_CYCLES)
        # Within a round, a stage's fill runs under the stage before.
        first = max(cost.fill, cost.compute) + min(cost.fill, cost.compute) // cost.stages + store + dram
        # The next job can start on the first rows only if all their planes are there.
        first -= store // 2 if sweeps == 1 < rounds else 0
        cycles = (rounds - 1) * slowest + first
        return Choice(cycles, tile.processors, tile, cost.entries, constants_streamed, first - slowest)

    def choices(self, parts: int, bands: int) -> Iterator[Choice]:
        work, rows = self.work, self.work.counts[-2]
        band, widest = ceil_div(rows, bands), float("inf")
        for columns in self.widths:
            most = min(accumulator_room(work.geometry) // (work.groups * columns), band)
            fitting: list[Choice] = []
            while most and len(fitting) < HEIGHTS_TRIED:
                height = balanced(band, most)
                if choice := self.estimate(Tile(parts, min(bands, ceil_div(rows, height)), height, columns)):
                    fitting.append(choice)
                    if len(fitting) > 2 and choice.cycles > fitting[-2].cycles > fitting[-3].cycles:
                        break
                most = min(height * 2 // 3, height - 1)
            yield from fitting
            # Narrower tiles are worth trying while wide ones are held to a few rows, or take long to start and end.
            if fitting and fitting[0].tile.rows >= min(band, columns // 4, ENOUGH_ROWS):
                best = min(fitting)
                if best.cycles >= widest or columns < 2 * ENOUGH_ROWS or best.edges * EDGE_SHARE < best.cycles:
                    break
                widest = best.cycles


@lru_cache(maxsize=256)
def _best(problem: _Problem) -> Choice | None:
    work, rows = problem.work, problem.work.counts[-2]
    row_cycles = prod(work.counts) // rows * problem.kernel.least_cycles(work)
    grids = {grid for count in processor_counts(work.geometry) for grid in splits(count, work.parts, rows)}
    if (cut := work.plane_parts) > 1:
        # Every round must start at a plane's first part.
        grids = {(parts if parts == work.parts else parts - parts % cut, bands) for parts, bands in grids}
        grids = {grid for grid in grids if grid[0] > 1}
    bounds = {grid: ceil_div(work.parts, grid[0]) * ceil_div(rows, grid[1]) * row_cycles for grid in grids}
    best = None
    for grid in sorted(grids, key=lambda grid: (bounds[grid], grid)):
        # Ports and control take about as long on any grid that is not far smaller.
        if best and bounds[grid] - min(bounds.values()) >= (best.cycles - min(bounds.values())) // 2:
            break
        best = min([*problem.choices(*grid), *([best] if best else [])], default=None)
    return best


def _tiled(work: Work, kernel: Kernel, room: int, widths: list[int]) -> Tiled:
    g, walks = work.geometry, (*work.sources, work.target)
    places = tuple((walk.strides, walk.layout.plane_stride, walk.layout.slot_cycles(g)) for walk in walks)
    key = g, work.counts, work.channels, work.plane_parts, setting_slots(work.requantise, g), places, kernel.key
    if choice := _best(_Problem(key, room, tuple(widths), work, kernel)):
        return Tiled(work, kernel, choice)
    raise no_room()


def tile_work(work: Work, kernel: Kernel, room: int) -> list[Tiled]:
    """Where a slot has several tiles, processors may take different ones."""
    g = work.geometry
    ways = [_in_whole_planes(work, kernel, room)]
    for plane_parts in halvings(g.tiles_per_slot):
        cut = replace(work, plane_parts=plane_parts)
        if cut.parts > work.planes and g.processors > 1 and not work.mask:
            with suppress(FitError):
                ways.append(_in_strips(cut, kernel, room))
    return min(ways, key=lambda jobs: sum(job.cycles for job in jobs) + JOB_CYCLES * len(jobs))


def _in_whole_planes(work: Work, kernel: Kernel, room: int) -> list[Tiled]:
    """All planes take as long as the fullest, so a last one of fewer tiles may be better done apart."""
    whole, g = _in_strips(work, kernel, room), work.geometry
    cycles, idle = sum(part.cycles for part in whole), -ceil_div(work.channels, g.cols) % work.groups
    if cycles * idle <= work.planes * work.groups * JOB_CYCLES:
        return whole
    ends = (0, work.planes - 1), (work.planes - 1, 1)
    apart = [part for planes in ends for part in _in_strips(work.of_planes(*planes), kernel, room)]
    return apart if sum(part.cycles for part in apart) < cycles else whole


def _in_strips(work: Work, kernel: Kernel, room: int) -> list[Tiled]:
    """One job, and more where the tile's width leaves a remainder."""
    columns = work.counts[-1]
    best = _tiled(work, kernel, room, list(halvings(columns)))
    whole = columns - columns % best.choice.tile.columns
    if whole == columns:
        return [best]
    widths = [width for width in halvings(best.choice.tile.columns) if whole % width == 0]
    rest = _in_strips(work.cropped(whole, columns - whole), kernel.shifted(whole), room)
    return [_tiled(work.cropped(0, whole), kernel, room, widths), *rest]
