"""Constants as the slots that a `Fill` reads."""

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.graph import Array, Requantise
from gridbeat.npu.graph.arithmetic import ELEMENT, MULTIPLIER, SUM
from gridbeat.npu.machine.geometry import Geometry


def per_channel(requantise: Requantise) -> machine.PerChannel:
    """How much of a requantisation needs a setting for each channel."""
    if isinstance(requantise.multiplier, np.ndarray) or isinstance(requantise.shift, np.ndarray):
        return machine.PerChannel.ALL
    return machine.PerChannel.BIAS if isinstance(requantise.bias, np.ndarray) else machine.PerChannel.NONE


def setting_slots(requantise: Requantise, geometry: Geometry) -> int:
    """For one tile."""
    return (0, geometry.bias_slots, geometry.setting_slots)[per_channel(requantise)]


def setting_bytes(requantise: Requantise, channels: range, geometry: Geometry) -> Array:
    """(channel, byte): each channel's setting, padded to whole slots."""
    parts = [
        (requantise.bias, SUM.dtype),
        (requantise.multiplier, MULTIPLIER.dtype),
        (requantise.shift, np.dtype("i1")),
    ]
    columns = []
    for value, dtype in parts:
        own = value[channels.start : channels.stop] if isinstance(value, np.ndarray) else np.full(len(channels), value)
        columns.append(own.astype(dtype.newbyteorder("<")).view(np.int8).reshape(len(channels), -1))
    padded = np.concatenate([*columns, np.zeros((len(channels), geometry.tiles_per_slot), np.int8)], axis=1)
    return padded[:, : setting_slots(requantise, geometry) * geometry.tiles_per_slot]


def as_slots(columns: Array, geometry: Geometry) -> Array:
    """(..., column, byte) to (slot, byte): the slots that a `Fill` turns into those bytes of each column's memory."""
    g = geometry
    entries = columns.reshape(-1, g.cols, columns.shape[-1] // g.tiles_per_slot, g.tiles_per_slot)
    slots = np.zeros((entries.shape[0] * entries.shape[2], g.slot_words * g.word_bytes), ELEMENT.dtype)
    slots[:, : g.slot_channels] = entries.transpose(0, 2, 3, 1).reshape(-1, g.slot_channels)
    return slots


def table_slots(geometry: Geometry) -> int:
    return ELEMENT.count // geometry.table_step


def table_as_slots(table: Array, slot_bytes: int, geometry: Geometry) -> Array:
    slots = np.zeros((table_slots(geometry), slot_bytes), ELEMENT.dtype)
    slots[:, : geometry.table_step] = table.reshape(len(slots), -1)
    return slots
