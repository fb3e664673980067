"""Chooses the tile of a column layer. The cycles here are estimates that only rank tiles."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from gridbeat.npu.compiler.columns.work import Tile, Work
from gridbeat.npu.compiler.job import accumulator_room, no_room
from gridbeat.npu.compiler.search import CONTROL_CYCLES, balanced, halvings, splits
from gridbeat.npu.compiler.streams import STAGES, is_transferable, staged_words, transfer_cycles
from gridbeat.npu.machine.geometry import ceil_div
from gridbeat.npu.machine.latency import port_cycles

HEIGHTS_TRIED = 6
ENOUGH_ROWS = 8


class Planned(NamedTuple):
    cycles: int
    work: Work
    tile: Tile
    constants_streamed: bool


def constant_slots(work: Work) -> tuple[int, int]:
    """Of requantiser settings and of weights, for each plane."""
    weights = work.kernel.weights(work)
    return work.per_channel * work.groups * work.geometry.setting_slots, weights[0] if weights else 0


def _estimate(work: Work, tile: Tile, room: int) -> Planned | None:
    g = work.geometry
    cost = work.kernel.cost(work, tile)
    if cost is None or cost.entries > g.column_entries // 2:
        return None
    staged, moved, transfers = cost.staged, cost.loaded, cost.stages * bool(cost.loaded)
    extents = work.extents(work.target, tile)
    if work.target.home.streamed:
        if not is_transferable(extents, g):
            return None
        staged += staged_words(extents, g)
        moved += staged_words(extents, g)
        transfers += 1
    constants = sum(constant_slots(work)) * g.slot_words
    constants_streamed = STAGES * staged + work.planes * constants > room
    if constants_streamed and STAGES * (staged + tile.planes * constants) > room:
        return None
    transfers += constants_streamed * (cost.stages + 1)
    dram = g.beats(moved) + transfers * transfer_cycles(0, g)
    store = port_cycles(g, g.banks, (tile.columns, extents[2].stride), (tile.rows, extents[1].stride), (work.groups, 0))
    *outer, rows, columns = work.counts
    rounds = prod(outer) * ceil_div(work.planes, tile.planes) * ceil_div(rows, tile.bands * tile.rows)
    rounds *= ceil_div(columns, tile.columns)
    parts = cost.fill, cost.compute, store, dram
    slowest = max(*parts, (cost.stages + 1) * CONTROL_CYCLES)
    return Planned((rounds - 1) * slowest + sum(parts), work, tile, constants_streamed)


def _candidates(work: Work, room: int, processors: int, widths: list[int]) -> Iterator[Planned]:
    rows = work.counts[-2]
    for planes, bands in {*splits(processors, work.planes, rows), (1, balanced(rows, processors))}:
        band = ceil_div(rows, bands)
        for columns in widths:
            most = min(accumulator_room(work.geometry) // (work.groups * columns), band)
            fitting: list[Planned] = []
            while most and len(fitting) < HEIGHTS_TRIED:
                height = balanced(band, most)
                if planned := _estimate(work, Tile(planes, min(bands, ceil_div(rows, height)), height, columns), room):
                    fitting.append(planned)
                most = min(height * 2 // 3, height - 1)
            yield from fitting
            # Narrower tiles are worth trying only while wide ones are held to a few rows.
            if fitting and fitting[0].tile.rows >= min(band, columns // 4, ENOUGH_ROWS):
                break


def _best(work: Work, room: int, widths: list[int]) -> Planned:
    for processors in halvings(work.geometry.processors):
        candidates = _candidates(work, room, processors, widths)
        if best := min(
            candidates, key=lambda planned: (planned.cycles, planned.tile.processors, planned.tile), default=None
        ):
            return best
    raise no_room()


def plan(work: Work, room: int) -> list[Planned]:
    """One job, and more where the tile's width leaves a remainder."""
    columns = work.counts[-1]
    best = _best(work, room, list(halvings(columns)))
    whole = columns - columns % best.tile.columns
    if whole == columns:
        return [best]
    widths = [width for width in halvings(best.tile.columns) if whole % width == 0]
    return [_best(work.cropped(0, whole), room, widths), *plan(work.cropped(whole, columns - whole), room)]
