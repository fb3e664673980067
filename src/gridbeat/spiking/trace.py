"""What one sample does, in the form that every backend gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridbeat.spiking.network.runs import Array

COUNTERS = ("received_packets", "synaptic_events", "stall_cycles", "input_fifo_peak", "output_fifo_peak")
BLOCK_SPIKES = 1 << 22
"""A compiled loop runs as many steps at a time as cannot fire more neurons than this."""


@dataclass(frozen=True)
class Trace:
    spikes: Array
    """Every spike, as step * neurons + address, rising. Several of a neuron in one step are repeats."""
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
    return spikes[chosen[spikes - spikes // neurons * neurons]]


def gathered_spikes(run_steps: Callable[[int, int, Array, Array], int], steps: int, neurons: int) -> Array:
    """`run_steps(first, end, spikes, counts)` lists which neurons fire and how often, and returns how many do."""
    block, parts = min(steps, max(1, BLOCK_SPIKES // neurons)), []
    spikes, counts = np.empty(block * neurons, np.int64), np.empty(block * neurons, np.uint8)
    for first in range(0, steps, block):
        made = run_steps(first, min(first + block, steps), spikes, counts)
        parts.append(np.repeat(spikes[:made], counts[:made]))
    return np.concatenate(parts)
