"""What one sample does, in the form that every backend gives."""

from dataclasses import dataclass

import numpy as np

from gridbeat.spiking.network import Array

COUNTERS = ("received_packets", "synaptic_events", "stall_cycles", "input_fifo_peak", "output_fifo_peak")
BLOCK_SPIKES = 1 << 22
"""A kernel runs as many steps at a time as cannot make more spikes than this."""


@dataclass(frozen=True)
class Trace:
    spikes: Array
    """Every spike, as step * neurons + address, rising."""
    output_spikes: Array
    """Those that reached the host, in the same form."""
    voltages: Array
    """[step, read-out]"""
    step_ends: Array | None = None
    """Cycles from the start of the sample to the end of each step."""
    counters: Array | None = None
    """[unit, one of COUNTERS], for the cores in use and then the host port."""


def select(spikes: Array, addresses: Array, neurons: int) -> Array:
    """The spikes of these addresses."""
    chosen = np.zeros(neurons, bool)
    chosen[addresses] = True
    return spikes[chosen[spikes % neurons]]


def step_blocks(steps: int, neurons: int) -> list[tuple[int, int]]:
    block = max(1, BLOCK_SPIKES // neurons)
    return [(first, min(first + block, steps)) for first in range(0, steps, block)]
