"""Tries the ways to share and cut a product, and takes the quickest that fits."""

from collections.abc import Iterator
from functools import lru_cache

from gridbeat.npu.compiler.product.cost import Costing
from gridbeat.npu.compiler.product.plan import Chunk, Plan, Setting
from gridbeat.npu.compiler.product.shape import Shape
from gridbeat.npu.compiler.search import balanced, halvings, splits
from gridbeat.npu.machine.geometry import Geometry, ceil_div, round_up


def _chunks(shape: Shape, setting: Setting) -> set[Chunk]:
    g = setting.geometry
    planes, (kernel_rows, taps) = ceil_div(shape.channels, g.slot_channels), shape.window.kernel
    most = min(g.row_entries // 2, g.column_bytes // 2 // min(shape.channels, g.slot_channels), 1023)
    budgets = [most, max(512 // g.slot_channels, 1), max(160 // g.slot_channels, 1)]
    if setting.input_streamed or setting.weights_streamed or g.tiles_per_slot > 1:
        budgets += [taps, 1]
    return {
        Chunk(
            balanced(planes, max(entries // (kernel_rows * taps), 1)),
            balanced(kernel_rows, max(entries // taps, 1)),
            balanced(taps, entries),
        )
        for entries in budgets
        if 0 < entries <= most
    }


def _tile_counts(shape: Shape, filter_groups: int, geometry: Geometry) -> set[int]:
    """A store must write whole slots, or stay inside one."""
    per_slot, tiles = geometry.tiles_per_slot, ceil_div(shape.filters, geometry.cols)
    if shape.sets > 1 or shape.two_activations:
        return {min(per_slot, tiles)}
    if filter_groups == 1 and tiles < per_slot:
        return {tiles}
    own = ceil_div(tiles, filter_groups)
    counts = set()
    for most in (1, 2, 3, 4, 6, 8, 16):
        count = balanced(own, most)
        inside_slots = per_slot % count == 0 and (count == own or count * filter_groups % per_slot == 0)
        counts.add(count if inside_slots else round_up(count, per_slot))
    return counts


def _allocations(
    shape: Shape, setting: Setting, processors: int, rows: int
) -> Iterator[tuple[int, int, int, int, int]]:
    """(pixel groups, filter groups, rows, steps, grain)"""
    g = setting.geometry
    if setting.even:
        groups = min(processors, shape.pixels)
        steps = ceil_div(shape.pixels, groups * rows)
        if setting.input_streamed or setting.output_streamed:
            rows = ceil_div(shape.pixels, groups * steps)
            yield groups, 1, rows, steps, rows
        else:
            yield groups, 1, min(rows, ceil_div(shape.pixels, groups)), steps, 1
        return
    across = (
        shape.sets if shape.sets > 1 else ceil_div(shape.filters, g.slot_channels if shape.two_activations else g.cols)
    )
    pixel_tiles = ceil_div(shape.pixels, rows)
    for pixel_groups, filter_groups in splits(processors, pixel_tiles, across):
        yield pixel_groups, filter_groups, rows, ceil_div(pixel_tiles, pixel_groups), rows


def _plans(shape: Shape, setting: Setting, processors: int, most_rows: int) -> Iterator[Plan]:
    chunks = sorted(_chunks(shape, setting))
    for pixel_groups, filter_groups, rows, steps, grain in _allocations(shape, setting, processors, most_rows):
        tile_counts = sorted(_tile_counts(shape, filter_groups, setting.geometry))
        shared = sorted({balanced(steps, most) for most in (1, 2, 4, 8)})
        for chunk in chunks:
            outline = Plan(pixel_groups, filter_groups, rows, 0, chunk, 0, steps, grain)
            costing = Costing(shape, setting, outline)
            for tiles in tile_counts:
                for block in (0, *shared) if costing.chunks > 1 else (0,):
                    if cycles := costing.cycles(tiles, block):
                        yield Plan(pixel_groups, filter_groups, rows, tiles, chunk, block, steps, grain, cycles)


@lru_cache(maxsize=4096)
def best_plan(shape: Shape, setting: Setting) -> Plan | None:
    """The quickest, and of those the one on fewest processors. Rows and processors are given up only to fit."""
    g = setting.geometry
    attempts = [(g.processors, rows) for rows in halvings(min(g.rows, shape.pixels))]
    attempts += [(count, 1) for count in halvings(g.processors)][1:]
    for processors, rows in attempts:
        plans = _plans(shape, setting, processors, rows)
        if best := min(plans, key=lambda plan: (plan.cycles, plan.processors), default=None):
            return best._replace(reduced=(processors, rows) != attempts[0])
    return None
