"""The timing of the cores, whatever joins them. Each constant is a count of registers in `circuit/`.

Numba's cache of a function does not notice changes to those that it calls, so delete `__pycache__` after one here.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from gridbeat.spiking.jit import compiled, inlined
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.trace import COUNTERS

UPDATE = 5
"""From the start of a level to the end of its updates, besides a cycle for each neuron and each further spike."""
FETCH = 2
"""From there, or from an input's command, until the first packet is at the head of the queue."""
ACCUMULATE = 2
"""From the cycle after a synapse is read until its weight is in the sum."""
READOUT = 2
"""From the last barrier to the first voltage."""
NEVER = 1 << 62

UNIT = np.dtype(
    [
        (name, np.int64)
        for name in (
            "spike",  # the next spike to queue...
            "last_spike",  # ...and the one after the core's last of this level
            "next",  # the packet at the head of the queue...
            "end",  # ...and the one after the last of its spike
            "head_at",  # when that packet reaches the head
            "accept_at",  # the first cycle in which the local topology block can take a packet
            "source_at",  # the first in which it can read SOURCES
            "free_at",  # the cycle after it reads its last synapse
            "wake",  # the cycle in which the output FIFO's head can first ask, or else `local_due`
            "head",  # that packet...
            "asking",  # ...its destination...
            "burst_end",  # ...and the packet after the last of its burst
            "local_due",  # when a local packet reaches the head of the queue, if it still has to be served
            "open_at",  # the first cycle in which the router can grant a packet to this unit
            "pushed",  # packets of the bursts that have begun to enter the output FIFO
            "removed",
            "bursts_pushed",
            "bursts_removed",
            *COUNTERS,
        )
    ]
)


class Schedule(NamedTuple):
    """What a sample's timing depends on."""

    level_sizes: Array
    """[level, core]"""
    readouts: int
    clearing_cycles: int
    event_starts: Array
    events: Array
    spikes: Array
    """As step * neurons + position, rising."""


@inlined
def serve(unit: Any, arrival: int, packet: Any) -> int:
    """Passes a packet through the reads of DIRECTORY, SOURCES, SPANS and SYNAPSES. Returns when it is taken."""
    taken = max(arrival, unit.accept_at)
    unit.accept_at = max(taken + 1, unit.source_at)
    first_span = max(unit.accept_at + 1, unit.free_at - 1)
    unit.source_at = first_span + int64(packet.lead)
    unit.free_at = first_span + 1 + int64(packet.synapses)
    unit.synaptic_events += int64(packet.synapses)
    return taken


@inlined
def queued(unit: Any, spikes: Array, base: int, start: Array) -> bool:
    """Whether `unit.next` is a packet, after moving on to the next spike if need be. `base` is step * neurons."""
    while unit.next == unit.end and unit.spike < unit.last_spike:
        position = uint64(spikes[uint64(unit.spike)] - base)
        unit.next, unit.end = int64(start[position]), int64(start[position + uint64(1)])
        unit.spike += 1
    return unit.next != unit.end


@inlined
def _start(unit: Any, cycle: int) -> None:
    unit.accept_at, unit.source_at, unit.free_at, unit.head_at = cycle, cycle, cycle - ACCUMULATE, cycle + FETCH


@compiled
def begin_inputs(units: Array, cycle: int) -> None:
    for number in range(len(units)):
        _start(units[number], cycle)


@compiled
def begin_level(units: Array, cycle: int, sizes: Array, spikes: Array, spike: int, first: int) -> int:
    """Hands the cores their spikes from `spike` on, and returns the next. `first` is the level's least possible."""
    for core in range(len(sizes)):
        unit, further = units[core], 0
        unit.spike, first = spike, first + sizes[core]
        while spike < len(spikes) and spikes[spike] < first:
            further += spike > unit.spike and spikes[spike] == spikes[spike - 1]
            spike += 1
        unit.last_spike = spike
        _start(unit, cycle + UPDATE + sizes[core] + further)
    _start(units[-1], cycle)
    return spike


@compiled
def after_barrier(units: Array, cycle: int) -> int:
    """The cycle after the chip is next quiet."""
    quiet = max(cycle + 1, units[-1].accept_at)
    for core in range(len(units) - 1):
        quiet = max(quiet, units[core].free_at + ACCUMULATE)
    return quiet + 1


@compiled
def after_readouts(cycle: int, readouts: int) -> int:
    return cycle + 1 + (READOUT + readouts if readouts else 0)
