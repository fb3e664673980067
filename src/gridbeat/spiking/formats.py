"""The chip's tables, commands and replies, bit by bit. The compiler, the simulator and the circuit all read this."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network import Array

SUM_BITS = 32
MAX_SHIFT = 24
DIRECTORY_SPAN = 32
"""Addresses that one word of a core's directory covers."""
WORD_BITS = 64
DATA_BITS = 32
"""Of a command or a reply."""


class Table(enum.IntEnum):
    LEVELS = 0
    """For each level, the slot after the core's last neuron of that level."""
    DECAYS = 1
    BIASES = 2
    THRESHOLDS = 3
    RUNS = 4
    """For each neuron, or in the host port each input, its entries of FANOUT."""
    FANOUT = 5
    """Packets, ready to send."""
    DIRECTORY = 6
    """Which presynaptic addresses the core listens to. The n-th of them has entry n of SOURCES."""
    SOURCES = 7
    """For each of those, its entries of SYNAPSES."""
    SYNAPSES = 8
    READOUTS = 9
    """In the host port: the neurons whose voltages go out after each step."""
    SETTINGS = 10
    """In the host port: one word on how much of the chip is in use."""


class Command(enum.IntEnum):
    """What the input stream carries."""

    START = 0
    """Clear every neuron, for a new sample."""
    SPIKE = 1
    """One event of the input that has this number."""
    STEP = 2
    """This step has no more input; run it."""


class Reply(enum.IntEnum):
    """What the output stream carries."""

    SPIKE = 0
    """The neuron with this address fired."""
    VOLTAGE = 1
    """The next read-out's voltage."""
    DONE = 2
    """The step is over."""


class Field(NamedTuple):
    bits: int
    signed: bool = False


@dataclass(frozen=True)
class Format:
    """A word of fields, from the lowest bit up, and how many such words the memory holds."""

    fields: dict[str, Field]
    depth: int = 1

    def pack(self, **values: ArrayLike) -> Array:
        words: Array = np.zeros(1, np.uint64)
        offset = 0
        for name, (bits, _) in self.fields.items():
            words = words | (np.asarray(values[name], np.int64) & (1 << bits) - 1).astype(np.uint64) << offset
            offset += bits
        return words

    def unpack(self, words: Array) -> dict[str, Array]:
        values, offset = {}, 0
        for name, (bits, signed) in self.fields.items():
            raw = (words >> offset & (1 << bits) - 1).astype(np.int64)
            values[name] = raw - (raw >> bits - 1 << bits) if signed else raw
            offset += bits
        return values


def up_to(largest: int) -> Field:
    return Field(max(1, largest.bit_length()))


PROBE = Format(
    {
        "slot": Field(16),
        "input_level": Field(16),
        "output_level": Field(16),
        "fired": Field(1),  # the neuron in `slot`
        "received": Field(1),  # a packet from the router
        "delivered": Field(1),  # one synapse's weight
        "stalled": Field(1),  # the output FIFO's head waits for the processed signal
    }
)
"""What each unit shows in each cycle. Nothing on the chip depends on it, so watching costs no cycles."""


class Formats:
    """Every width of one chip. Cores and the host port are *units*; the host port's number is `chip.cores`."""

    def __init__(self, chip: Spiking) -> None:
        self.chip = chip
        addresses = chip.cores * chip.neurons_per_core + chip.inputs
        self.unit = up_to(chip.cores)
        self.address = up_to(addresses - 1)
        self.slot = up_to(chip.neurons_per_core - 1)
        self.level = up_to(chip.levels - 1)
        self.delay = up_to(chip.max_delay)
        self.state = Field(chip.state_bits, signed=True)
        self.packet = Format({"core": self.unit, "neuron": self.address})

        def runs(entries: int, longest: int, depth: int) -> Format:
            return Format({"start": up_to(entries - 1), "count": up_to(longest)}, depth)

        keep, neurons = up_to(1 << chip.decay_bits), chip.neurons_per_core
        decays = {"current_keep": keep, "voltage_keep": keep, "shift": up_to(MAX_SHIFT), "subtract": Field(1)}
        directory = {"present": Field(DIRECTORY_SPAN), "before": up_to(chip.sources_per_core)}
        synapse = {"slot": self.slot, "delay": self.delay, "weight": Field(chip.weight_bits, signed=True)}
        self.core = {
            Table.LEVELS: Format({"end": up_to(neurons)}, chip.levels),
            Table.DECAYS: Format(decays, neurons),
            Table.BIASES: Format({"current_bias": self.state, "voltage_bias": self.state}, neurons),
            Table.THRESHOLDS: Format({"threshold": self.state, "reset": self.state}, neurons),
            Table.RUNS: runs(chip.fanout_per_core, chip.cores + 1, neurons),
            Table.FANOUT: Format(self.packet.fields, chip.fanout_per_core),
            Table.DIRECTORY: Format(directory, -(-addresses // DIRECTORY_SPAN)),
            Table.SOURCES: runs(chip.synapses_per_core, chip.synapses_per_core, chip.sources_per_core),
            Table.SYNAPSES: Format(synapse, chip.synapses_per_core),
        }
        settings = {"last_level": self.level, "last_slot": self.slot, "ring_mask": self.delay}
        self.host = {
            Table.RUNS: runs(chip.input_fanout, chip.cores, chip.inputs),
            Table.FANOUT: Format(self.packet.fields, chip.input_fanout),
            Table.READOUTS: Format({"core": self.unit, "slot": self.slot}, chip.readouts),
            Table.SETTINGS: Format({**settings, "readouts": up_to(chip.readouts)}),
        }
