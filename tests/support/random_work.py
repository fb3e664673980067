"""Random fills, products, additions and stores, with every field that the compiler seldom varies."""

import itertools

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.machine import Memory, Operand, PerChannel, Waits
from gridbeat.npu.machine.geometry import TABLE_ENTRIES

ALL = Waits(0, 0, 0, 0)
NOISE_WORDS = 700
MOST_STORES = 7
SHIFTS = 600
"""The slot from which the settings are filled. Noise would hold shifts that are too large."""


class RandomWork:
    """Reads the first `NOISE_WORDS` words of the buffer, and writes the `written_words` after those.

    Instructions follow each other as closely as their engine lets them.
    """

    def __init__(self, g, seed):
        self.g, self.rng = g, np.random.default_rng(seed)
        self.tiles, self.rows, self.spacing = self.pick(1, 4), self.pick(1, g.rows), max(self.pick(0, 3), 1)
        self.store_words = self.tiles * self.rows * self.spacing * g.slot_words
        self.written_words = MOST_STORES * g.processors * self.store_words
        self.targets = itertools.count(NOISE_WORDS, g.processors * self.store_words)

    def pick(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def byte(self):
        return self.pick(-128, 127)

    def shifts(self):
        whole_slot = {"groups": self.g.tiles_per_slot, "channel_high": self.g.slot_channels}
        store = machine.Store(target=Operand(SHIFTS), zero_point=54, waits=ALL, **whole_slot)
        return machine.Begin(tiles=self.g.tiles_per_slot), machine.Share(count=Operand(1), size=1), store

    def shares(self):
        """The processors differ in their tiles and channels, or in their rows."""
        g, offsets = self.g, {"source_0": 5, "target": self.store_words}
        groups, every = (g.processors, 1) if self.pick(0, 1) else (1, g.processors)
        channel_step, size = self.pick(0, g.tiles_per_slot - 1) * g.cols, self.pick(1, self.rows + 1)
        tiles = {"tiles": self.pick(1, self.tiles + 1), "tile_step": 1, "channel_step": channel_step}
        tiles["plane_sources"] = self.pick(0, 7)
        yield machine.Begin(groups=groups, every=every, **tiles, **offsets)
        yield machine.Share(count=Operand(self.pick(1, size * every)), processors=every, size=size, **offsets)

    def fill(self, into, length, target=0, **fields):
        source = Operand(self.pick(0, 99))
        return machine.Fill(into=into, source=source, length=length, step=1, target=Operand(target), **fields)

    def fills(self):
        g = self.g
        yield self.fill(Memory.COLUMNS, 250, waits=ALL)
        for _ in range(3):
            yield self.fill(Memory.COLUMNS, self.pick(1, g.cols), self.pick(0, 9), transpose=True)
        yield self.fill(Memory.COLUMNS, 2, self.pick(0, 9))
        yield self.fill(Memory.COLUMNS, 3, self.pick(0, 9), own_tile=True)
        yield machine.Fill(into=Memory.SETTINGS, source=Operand(SHIFTS), share=1, length=8 * g.setting_slots)
        yield self.fill(Memory.BIASES, 3 * g.bias_slots, 2)
        yield self.fill(Memory.TABLES, TABLE_ENTRIES // g.table_step, self.pick(0, 1))
        yield self.fill(Memory.ADDENDS, 200, 1)
        yield machine.Gather(rows=g.rows, taps=40, span=g.rows + 40, x_limit=999, width=999, height=1)

    def products(self):
        for index in range(2 * self.spacing):
            entry_bytes = self.pick(0, self.g.slot_channels)
            size = entry_bytes or self.g.slot_channels
            yield machine.Multiply(
                **{"planes": self.pick(1, 2), "taps": self.pick(1, 3), "last_channels": self.pick(1, 3 * size)},
                **{"first_byte": self.pick(0, size - 1), "entry_bytes": entry_bytes, "tap_entries": self.pick(0, 5)},
                **{"row": Operand(self.pick(0, 9)), "column": Operand(self.pick(0, 9)), "tile_stride": 7},
                **{"tiles": self.tiles, "rows": self.rows, "spacing": self.spacing},
                **{"accumulator": Operand(3 + index // 2), "keep": Operand(index % 2)},
                **{"row_zero": self.byte(), "column_zero": self.byte(), "waits": Waits(fill=0)},
            )

    def requantising(self, sum_bits, per_channel=PerChannel.NONE):
        scale = {"multiplier": self.pick(1 << 29, 1 << 30), "shift": 23 + (31 if per_channel else sum_bits)}
        limits = {"zero_point": self.pick(-20, 20), "low": self.pick(-128, -99), "high": self.pick(99, 127)}
        choice = {"per_channel": per_channel, "setting": Operand(self.pick(0, 3)), "bias": self.pick(-999, 999)}
        return {"accumulator": Operand(3), "rows": self.rows, "rounding": self.pick(0, 2), **scale, **limits, **choice}

    def store(self, sum_bits, per_channel=PerChannel.NONE):
        g, words = self.g, self.g.slot_words
        return machine.Store(
            **self.requantising(sum_bits, per_channel),
            **{
                "planes": self.tiles,
                "plane_stride": self.rows * self.spacing * words,
                "target": Operand(next(self.targets)),
            },
            **{"row_stride": self.spacing * words, "inner": self.spacing, "inner_stride": words},
            **{"channel_high": g.slot_channels, "looks_up": self.pick(0, 2) == 0, "table": self.pick(0, 1)},
            waits=Waits(compute=0),
        )

    def add(self, sum_bits, per_channel=PerChannel.NONE):
        terms = {}
        for side in "own", "other":
            terms |= {f"{side}_zero": self.byte(), f"{side}_multiplier": self.pick(-(1 << 30), 1 << 30)}
            terms |= {f"{side}_shift": self.pick(31, 32)}
        addend = Operand(self.pick(1, 9))
        return machine.Add(**self.requantising(sum_bits, per_channel), **terms, tiles=self.tiles, addend=addend)

    def instructions(self):
        yield from (*self.shifts(), *self.shares(), *self.fills(), *self.products())
        yield from (self.store(17, per_channel) for per_channel in PerChannel)
        if self.spacing == 1:
            yield from (self.add(17), self.store(27), self.add(27), self.add(27), self.store(27))
            yield from (self.add(27, PerChannel.BIAS), self.store(27), self.add(27, PerChannel.ALL), self.store(27))
