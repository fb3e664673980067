"""A job: one loop nest between two barriers, with the constants that it needs. A layer is one or more jobs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.emitter import Emitter, Ring
from gridbeat.npu.compiler.expression import CONSTANTS, TENSORS, WORKSPACE, ZERO, Expression
from gridbeat.npu.graph import Array, Requantise
from gridbeat.npu.layout import Layout
from gridbeat.npu.machine.geometry import ACCUMULATOR_BANKS, SETTING_BYTES, Geometry


@dataclass(frozen=True)
class Place:
    """Where something starts. What is `streamed` stays in DRAM and passes through the buffer a tile at a time."""

    start: Expression
    streamed: bool


@dataclass(frozen=True)
class Home:
    """Where a tensor is while it is in use."""

    layout: Layout
    address: int
    streamed: bool

    @property
    def place(self) -> Place:
        return Place((TENSORS * 1 if self.streamed else ZERO) + self.address, self.streamed)


@dataclass(eq=False)
class Job:
    geometry: Geometry
    code: Emitter = field(default_factory=Emitter)
    shares: list[machine.Assign] = field(default_factory=list)
    """Of the processors in use, which are the first ones."""
    constant_words: int = 0
    constants: Callable[[], Array] | None = None
    prefetched_words: int = 0
    """The constants, unless they are streamed."""
    workspace_words: int = 0
    """The prefetched constants, and then room for streams."""
    streams: bool = False
    reaches: list[tuple[Expression, int, int]] = field(default_factory=list)
    """For each read of DRAM: its start, and how far it goes before and after that."""
    mapping: str = ""
    columns_used: int = 0
    column_share: float = 1.0
    """How much of the tiles is real channels."""

    def add_constants(self, words: int, content: Callable[[], Array], streamed: bool) -> Place:
        assert not self.workspace_words
        self.constant_words, self.constants = words, content
        if streamed:
            return Place(CONSTANTS * 1, True)
        self.prefetched_words = self.workspace_words = words
        return Place(WORKSPACE * 1, False)

    def reserve(self, words: int) -> Expression:
        self.workspace_words += words
        return WORKSPACE * 1 + (self.workspace_words - words)

    def assign(self, **share: Any) -> None:
        self.shares.append(machine.Assign(processor=len(self.shares), **share))


def accumulator_room(geometry: Geometry) -> int:
    """Entries that one tile may take, so that the next has as many."""
    return geometry.accumulator_entries // 2


def accumulator_ring(entries: int, geometry: Geometry) -> Ring:
    """In whole banks, since a store and the compute instruction beside it each need a read port."""
    slots = ACCUMULATOR_BANKS if entries <= geometry.accumulator_entries // ACCUMULATOR_BANKS else 2
    return Ring(slots, geometry.accumulator_entries // slots)


def local_ring(size: int, capacity: int) -> Ring:
    return Ring(min(capacity // size, 4), size)


def requantise_fields(requantise: Requantise, per_channel: bool) -> dict[str, Any]:
    """The fields of a `Store` that does this."""
    r = requantise
    fields = {"zero_point": int(r.zero_point), "low": int(r.low), "high": int(r.high), "rounding": int(r.rounding)}
    if per_channel:
        return {**fields, "per_channel": machine.PerChannel.ALL}
    return {**fields, "bias": int(r.bias), "multiplier": int(r.multiplier), "shift": int(r.shift)}


def is_per_channel(requantise: Requantise) -> bool:
    return any(np.ndim(value) for value in (requantise.bias, requantise.multiplier, requantise.shift))


def setting_bytes(requantise: Requantise, channels: int, geometry: Geometry) -> Array:
    """(channel, byte): each channel's requantiser setting, padded to whole slots."""
    data = np.zeros((channels, geometry.setting_slots * geometry.tiles_per_slot), np.int8)
    for start, value in ((0, requantise.bias), (4, requantise.multiplier)):
        data[:, start : start + 4] = np.broadcast_to(value, channels).astype("<i4").view(np.int8).reshape(-1, 4)
    data[:, SETTING_BYTES - 1] = requantise.shift
    return data


def as_slots(columns: Array, geometry: Geometry) -> Array:
    """(..., column, byte) to (slot, byte): the slots that a `Fill` turns into those bytes of each column's memory."""
    g = geometry
    entries = columns.reshape(-1, g.cols, columns.shape[-1] // g.tiles_per_slot, g.tiles_per_slot)
    slots = np.zeros((entries.shape[0] * entries.shape[2], g.slot_words * g.word_bytes), np.int8)
    slots[:, : g.slot_channels] = entries.transpose(0, 2, 3, 1).reshape(-1, g.slot_channels)
    return slots


def no_room() -> FitError:
    return FitError(
        "not even its smallest tile fits; raise memory.buffer_kib, or row_kib, column_kib and accumulator_kib"
    )
