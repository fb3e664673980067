"""Rough cycles of a plan. They only rank plans: reported cycles come from timing the program."""

from math import prod

from gridbeat.npu import machine
from gridbeat.npu.compiler.job import accumulator_room
from gridbeat.npu.compiler.product.plan import Plan, Setting, outer_counts, patch_of, pieces, run_of
from gridbeat.npu.compiler.product.shape import Shape
from gridbeat.npu.compiler.search import CONTROL_CYCLES
from gridbeat.npu.compiler.streams import STAGES, transfer_cycles
from gridbeat.npu.machine import QUEUE_DEPTH
from gridbeat.npu.machine.geometry import SETTING_ENTRIES, ceil_div, round_up
from gridbeat.npu.machine.latency import port_cycles

RUN_AHEAD = QUEUE_DEPTH[machine.Engine.STORE]
"""Instructions by which one engine can lead the next."""
FRICTION = 64
"""Overlap is never perfect, so one cycle in this many of the ports' and DRAM's counts even when they are hidden."""


class Costing:
    """For the plans that have an outline's processors, rows and chunk."""

    def __init__(self, shape: Shape, setting: Setting, outline: Plan) -> None:
        self.shape, self.setting, self.outline = shape, setting, outline
        g, chunk = setting.geometry, outline.chunk
        sizes = pieces(shape, chunk, g)
        self.chunks = sum(count for count, _ in sizes)
        self.tile_cycles = sum(count * max(products, g.rows) for count, products in sizes)
        self.last_chunk_cycles = max(sizes[-1][1], g.rows)
        self.tile_entries = sum(count * ceil_div(products, g.tiles_per_slot) for count, products in sizes)
        self.chunk_entries = ceil_div(sizes[0][1], g.tiles_per_slot)
        span = run_of(shape, outline.rows, outline.grain, chunk.taps, g).span
        pitch = shape.window.dilation[0] * shape.input_size[1] * g.slot_words
        self.first_gather = port_cycles(g, g.banks, (span, g.slot_words), (chunk.kernel_rows, pitch), (chunk.planes, 0))
        slots = ceil_div(shape.channels, g.slot_channels) * prod(shape.window.kernel)
        self.gathers = (self.first_gather - g.banks) * slots // prod(chunk) + self.chunks * (g.banks + 1)
        self.patch_words = 0
        if setting.input_streamed:
            _, runs, length = patch_of(shape, outline.pixel_groups * outline.rows, chunk)
            sets = outline.filter_groups if shape.sets > 1 else 1
            self.patch_words = sets * chunk.planes * runs * length * g.slot_words

    def cycles(self, tiles: int, block: int) -> int | None:
        """None for a plan that does not fit."""
        shape, setting, plan, g = self.shape, self.setting, self.outline, self.setting.geometry
        together, groups = max(block, 1), plan.filter_groups
        held = g.tiles_per_slot if shape.two_activations else tiles
        fill_entries = held * (self.chunk_entries if block else self.tile_entries)
        if 2 * tiles > SETTING_ENTRIES or 2 * fill_entries > g.column_entries:
            return None
        if together * tiles * plan.rows > accumulator_room(g):
            return None

        # Words of one round over the filters.
        rounds = prod(outer_counts(shape, groups, tiles, g))
        blocks = ceil_div(plan.steps, together)
        steps, fills = blocks * together, blocks * self.chunks if block else 1
        settings, weights = tiles * g.setting_slots * g.slot_words, held * self.tile_entries * g.slot_words
        fill = fill_entries * g.slot_words
        loaded = groups * fill * setting.weights_streamed
        pixels = together * plan.pixel_groups * plan.rows * shape.spread
        saved = ceil_div(groups * tiles, g.tiles_per_slot) * pixels * g.slot_words * setting.output_streamed
        kept = rounds * weights * (not setting.weights_streamed and not shape.two_activations)
        kept += (STAGES if setting.settings_streamed else rounds) * settings
        if STAGES * (self.patch_words + loaded + saved) + groups * kept > setting.room:
            return None

        # Each engine's cycles in such a round.
        patch, load, save = (words and transfer_cycles(words, g) for words in (self.patch_words, loaded, saved))
        array = steps * tiles * self.tile_cycles
        port = steps * self.gathers + (blocks if block else 1) * weights + settings + (fills + 1) * g.banks
        store = tiles * round_up(plan.rows * shape.spread * g.slot_words, g.banks) + g.banks + 1
        dram = steps * self.chunks * patch + fills * load + blocks * save
        control = steps * (self.chunks + 1) * CONTROL_CYCLES

        # What the queues are too short to hide.
        drain, multiply = 2 * g.rows + g.cols, tiles * self.tile_cycles // self.chunks
        head = settings + fill + load + patch + self.first_gather
        tail = drain + together * store + 2 * save
        rounds *= shape.images
        stalls = (rounds - 1) * max(head - (RUN_AHEAD - 1) * multiply, 0) * (not block)
        if together > RUN_AHEAD:
            stalls += rounds * blocks * (drain + (together - RUN_AHEAD) * store + head)
        elif patch or (load and block):
            stalls += rounds * blocks * max(save + patch + load * bool(block) - STAGES * multiply, 0) * bool(save)
        return rounds * (port + dram) // FRICTION + max(
            head + rounds * array + stalls + tail,
            rounds * max(port, dram, control) + tiles * self.last_chunk_cycles + tail,
            head + tiles * self.tile_cycles + drain + rounds * steps * store,
        )
