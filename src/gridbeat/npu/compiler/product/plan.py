"""Chooses how a product is shared between processors and cut to fit their memories.

The cycles here are estimates that only rank plans. Reported cycles come from timing the program.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gridbeat.npu.compiler.job import accumulator_room
from gridbeat.npu.compiler.product.shape import Shape
from gridbeat.npu.compiler.search import balanced, halvings, splits
from gridbeat.npu.compiler.streams import STAGES, transfer_cycles
from gridbeat.npu.geometry import PARAMETER_ENTRIES, Geometry, ceil_div, round_up
from gridbeat.npu.latency import port_cycles

CONTROL_CYCLES = 14
"""About what dispatching a gather and a multiply, or a store, takes with its steps."""


class Setting(NamedTuple):
    """What a plan has to live with."""

    geometry: Geometry
    room: int
    """Words of the buffer."""
    even: bool
    input_streamed: bool = False
    weights_streamed: bool = False
    output_streamed: bool = False
    settings_streamed: bool = False


class Chunk(NamedTuple):
    """The part of a window that the row memories take at a time."""

    planes: int
    kernel_rows: int
    taps: int


class Plan(NamedTuple):
    cycles: int
    pixel_groups: int
    filter_groups: int
    """Processors form a grid of these two. With several sets, filter groups take different sets."""
    rows: int
    tiles: int
    """Of filters, on each processor at a time."""
    chunk: Chunk
    block: int
    """Tiles of pixels that share each chunk of the weights, or 0 if all chunks stay in the column memories."""
    steps: int
    """Tiles of pixels on each processor."""
    grain: int
    """Every tile starts at a multiple of this many pixels."""
    reduced: bool = False
    """Rows or processors were given up to fit."""

    @property
    def processors(self) -> int:
        return self.pixel_groups * self.filter_groups


class Run(NamedTuple):
    """How a port reads the windows of one tile along one kernel row."""

    span: int
    wrap_gap: int
    skip: int


def run_of(shape: Shape, rows: int, grain: int, taps: int, geometry: Geometry) -> Run:
    stride, step = shape.window.stride[1], shape.wrap_step
    extent = (taps - 1) * shape.window.dilation[1] + 1
    gap = extent + (step - extent) % geometry.banks
    if 0 < step < gap:
        gap = step
    span = (rows - 1) * stride + extent + max(wraps * (gap - stride) for wraps in shape.wraps(rows, grain))
    return Run(span, gap, (step - gap) * geometry.slot_words)


class Patch(NamedTuple):
    """The input that all processors need of one plane in a round: runs of slots, from `before` the first window."""

    before: int
    runs: int
    length: int


def patch_of(shape: Shape, pixels: int, chunk: Chunk) -> Patch:
    stride, dilation = shape.window.stride[1], shape.window.dilation
    drift = shape.wraps(pixels, pixels)[1] * (shape.wrap_step - stride)
    before = -drift if shape.wrap_step < 0 else 0
    length = before + (pixels - 1) * stride + max(drift, 0) + (chunk.taps - 1) * dilation[1] + 1
    pitch = dilation[0] * shape.input_size[1]
    if pitch <= length:
        return Patch(before, 1, length + (chunk.kernel_rows - 1) * pitch)
    return Patch(before, chunk.kernel_rows, length)


def pieces(shape: Shape, chunk: Chunk, geometry: Geometry) -> list[tuple[int, int]]:
    """(how many, products) for each size of chunk. The first is the largest."""
    sizes = [(1, 1)]
    totals = shape.channels, *shape.window.kernel
    for total, size in zip(totals, (chunk.planes * geometry.slot_channels, *chunk[1:]), strict=True):
        parts = [(count, part) for count, part in ((total // size, size), (1, total % size)) if count and part]
        sizes = [(count * more, products * part) for count, products in sizes for more, part in parts]
    return sizes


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


def outer_counts(shape: Shape, filter_groups: int, tiles: int, geometry: Geometry) -> tuple[int, int]:
    """Rounds over sets, and over the filters of one."""
    all_tiles = ceil_div(shape.filters, geometry.cols)
    if shape.sets > 1:
        return ceil_div(shape.sets, filter_groups), ceil_div(all_tiles, tiles)
    return 1, ceil_div(all_tiles, tiles * filter_groups)


def _plans(shape: Shape, setting: Setting, processors: int, most_rows: int) -> Iterator[Plan]:
    g = setting.geometry
    words, per_slot, sums = g.slot_words, g.tiles_per_slot, accumulator_room(g)
    planes, (kernel_rows, taps) = ceil_div(shape.channels, g.slot_channels), shape.window.kernel
    drain = 2 * g.rows + g.cols
    for pixel_groups, filter_groups, rows, steps, grain in _allocations(shape, setting, processors, most_rows):
        tile_counts = sorted(_tile_counts(shape, filter_groups, g))
        for chunk in sorted(_chunks(shape, setting)):
            sizes = pieces(shape, chunk, g)
            chunks = sum(count for count, _ in sizes)
            array = sum(count * max(products, g.rows) for count, products in sizes)
            entries = sum(count * ceil_div(products, per_slot) for count, products in sizes)
            first_entries = ceil_div(sizes[0][1], per_slot)
            span = run_of(shape, rows, grain, chunk.taps, g).span
            pitch = shape.window.dilation[0] * shape.input_size[1] * words
            first_gather = port_cycles(g, (span, words), (chunk.kernel_rows, pitch), (chunk.planes, 0))
            gather = (first_gather - g.banks) * planes * kernel_rows * taps // (chunk[0] * chunk[1] * chunk[2])
            gather += chunks * (g.banks + 1)
            patch = 0
            if setting.input_streamed:
                _, runs, length = patch_of(shape, pixel_groups * rows, chunk)
                patch = (filter_groups if shape.sets > 1 else 1) * chunk.planes * runs * length * words
            for tiles in tile_counts:
                held = per_slot if shape.two_activations else tiles
                if tiles > PARAMETER_ENTRIES // 2 or held * first_entries > g.column_entries // 2:
                    continue
                set_rounds, filter_rounds = outer_counts(shape, filter_groups, tiles, g)
                rounds = set_rounds * filter_rounds
                settings = tiles * g.parameter_slots * words
                weights = held * entries * words
                store = tiles * round_up(rows * shape.spread * words, g.banks) + g.banks + 1
                stationary = [0] if held * entries <= g.column_entries // 2 else []
                for block in stationary + sorted(
                    {balanced(steps, most) for most in (1, 2, 4, 8)} if chunks > 1 else ()
                ):
                    together = max(block, 1)
                    if together * tiles * rows > sums:
                        continue
                    blocks = ceil_div(steps, together)
                    padded = blocks * together
                    first_fill = held * first_entries * words if block else weights
                    fills = blocks * chunks if block else 1
                    port = padded * gather + (blocks if block else 1) * weights + settings + (fills + 1) * g.banks
                    head = settings + first_fill + first_gather
                    tail = drain + together * store
                    room = dram = 0
                    if setting.input_streamed:
                        room += STAGES * patch
                        dram += padded * chunks * transfer_cycles(patch, g)
                        head += transfer_cycles(patch, g)
                    if setting.weights_streamed:
                        room += STAGES * filter_groups * first_fill
                        dram += fills * transfer_cycles(filter_groups * first_fill, g)
                        head += transfer_cycles(filter_groups * first_fill, g)
                    elif not shape.two_activations:
                        room += rounds * filter_groups * weights
                    room += (STAGES if setting.settings_streamed else rounds) * filter_groups * settings
                    if setting.output_streamed:
                        saved = ceil_div(filter_groups * tiles, per_slot) * together * pixel_groups * rows
                        saved *= shape.spread * words
                        room += STAGES * saved
                        dram += blocks * transfer_cycles(saved, g)
                        tail += 2 * transfer_cycles(saved, g)
                    if room > setting.room:
                        continue
                    rounds *= shape.images
                    control = padded * (chunks + 1) * CONTROL_CYCLES
                    cycles = max(
                        head + rounds * padded * tiles * array + tail,
                        rounds * max(port, dram, control) + tiles * max(sizes[-1][1], g.rows) + tail,
                        head + tiles * array + drain + rounds * padded * store,
                    )
                    rounds //= shape.images
                    yield Plan(cycles, pixel_groups, filter_groups, rows, tiles, chunk, block, steps, grain)


@lru_cache(maxsize=4096)
def best_plan(shape: Shape, setting: Setting) -> Plan | None:
    """The quickest, and of those the one on fewest processors. Rows and processors are given up only to fit."""
    g = setting.geometry
    most_rows = list(halvings(min(g.rows, shape.pixels)))
    attempts = [(g.processors, rows) for rows in most_rows] + [(count, 1) for count in halvings(g.processors)][1:]
    for processors, rows in attempts:
        plans = _plans(shape, setting, processors, rows)
        if best := min(plans, key=lambda plan: (plan.cycles, plan.processors), default=None):
            return best._replace(reduced=(processors, rows) != attempts[0])
    return None
