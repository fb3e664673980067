"""The baseline: the same cores on a 2-D mesh with XY routing. It is a model, and has no circuit.

The cores in use fill a square, row by row. Each has a switch with a FIFO for each way in. In a cycle, each way out
takes one packet, round-robin, if the next FIFO had room; so a hop takes one cycle. The host port has as many links as
the router has lanes, each to the switch in the middle of its share of the cores.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.sim.cores import (
    FETCH,
    NEVER,
    after_barrier,
    after_readouts,
    begin_inputs,
    begin_level,
    queued,
    serve,
)

EAST, WEST, SOUTH, NORTH, CORE, HOST = range(6)
"""Ways out of a switch. A packet that leaves by one enters the next switch's FIFO of the same name."""
WAYS = 6
ENTRY = np.dtype([("packet", np.int64), ("since", np.int64)])
FIFO = np.dtype([(name, np.int64) for name in ("pushed", "removed", "removed_at", "turn")])
"""`turn` belongs to the way out of the same name."""


class Mesh(NamedTuple):
    width: int
    depth: int
    link_of: Array
    """For each core, the host port's link that serves it."""
    link_switch: Array
    fifos: Array
    """[switch, way]"""
    entries: Array
    """[switch, way, place]"""
    held: Array
    """Packets in each switch."""
    taken_at: Array
    """[unit, place] of the input FIFOs."""


def empty_mesh(cores: int, lanes: int, depth: int) -> Mesh:
    width, links = math.isqrt(cores - 1) + 1, min(lanes, cores)
    switches = width * -(-cores // width)
    return Mesh(
        width=width,
        depth=depth,
        link_of=np.arange(cores) * links // cores,
        link_switch=(2 * np.arange(links) + 1) * cores // (2 * links),
        fifos=np.zeros((switches, WAYS), FIFO),
        entries=np.zeros((switches, WAYS, depth), ENTRY),
        held=np.zeros(switches, np.int64),
        taken_at=np.zeros((cores + 1, depth), np.int64),
    )


@numba.njit(cache=True)
def _carry(units: Array, mesh: Any, routes: Any, spikes: Array, base: int, events: Array, cycle: int) -> None:
    """Steps the mesh until the inputs' packets, and those in the cores' queues, have all arrived."""
    width, depth, link_of, link_switch, fifos, entries, held, taken_at = mesh
    start, packets = routes
    host, wanted = len(units) - 1, np.empty(WAYS, np.int64)
    link_event, link_packet = np.zeros(len(link_switch), np.int64), np.zeros(len(link_switch), np.int64)

    def pushed(switch: int, way: int, packet: int, now: int) -> bool:
        fifo = fifos[switch, way]
        room = fifo.pushed - fifo.removed + (fifo.removed_at == now) < depth
        if room:
            entry = entries[switch, way, fifo.pushed % depth]
            entry.packet, entry.since = packet, now + 1
            fifo.pushed += 1
            held[switch] += 1
        return room

    def way_out(switch: int, to: int) -> int:
        goal = link_switch[0] if to == host else to
        if goal % width != switch % width:
            return EAST if goal % width > switch % width else WEST
        if goal != switch:
            return SOUTH if goal > switch else NORTH
        return HOST if to == host else CORE

    def arrived(packet: int, now: int) -> bool:
        to = packets[packet].destination
        place = units[to].received_packets % depth
        room = taken_at[to, place] < now
        if room:
            taken_at[to, place] = serve(units[to], now + 1, packets[packet])
            units[to].received_packets += 1
        return room

    now = cycle
    while now != NEVER:
        soonest = NEVER
        for link in range(len(link_switch)):
            while link_event[link] < len(events):
                packet = np.int64(start[events[link_event[link]]]) + link_packet[link]
                if packet == start[events[link_event[link]] + 1]:
                    link_event[link], link_packet[link] = link_event[link] + 1, 0
                elif link_of[packets[packet].destination] != link:
                    link_packet[link] += 1
                else:
                    if now >= cycle + link_event[link] + FETCH and pushed(link_switch[link], HOST, packet, now):
                        link_packet[link] += 1
                    soonest = now + 1
                    break
        for core in range(host):
            unit = units[core]
            if queued(unit, spikes, base, start):
                if unit.head_at <= now and packets[unit.next].destination == core:
                    unit.head_at, unit.next = serve(unit, now, packets[unit.next]) + 1, unit.next + 1
                elif unit.head_at <= now and pushed(core, CORE, unit.next, now):
                    unit.next += 1
                soonest = min(soonest, max(unit.head_at, now + 1))
        for switch in range(len(held)):
            if not held[switch]:
                continue
            soonest, asked = now + 1, 0
            for way in range(WAYS):
                fifo, wanted[way] = fifos[switch, way], -1
                if fifo.pushed > fifo.removed and entries[switch, way, fifo.removed % depth].since <= now:
                    wanted[way] = way_out(
                        switch, packets[entries[switch, way, fifo.removed % depth].packet].destination
                    )
                    asked |= 1 << wanted[way]
            for out in range(WAYS):
                if asked >> out & 1:
                    way = fifos[switch, out].turn
                    while wanted[way] != out:
                        way = (way + 1) % WAYS
                    fifo = fifos[switch, way]
                    packet = entries[switch, way, fifo.removed % depth].packet
                    if (
                        arrived(packet, now)
                        if out >= CORE
                        else pushed(switch + (1, -1, width, -width)[out], out, packet, now)
                    ):
                        fifo.removed, fifo.removed_at, fifos[switch, out].turn = fifo.removed + 1, now, (way + 1) % WAYS
                        held[switch] -= 1
        now = soonest


@numba.njit(cache=True)
def mesh_cycles(units: Array, mesh: Any, routes: Any, schedule: Any) -> int:
    """Of a sample. A barrier costs no more than it does on the chip."""
    level_sizes, readouts, cycle, starts, events, spikes = schedule
    spike = first = 0
    for step in range(len(starts) - 1):
        own, base = events[starts[step] : starts[step + 1]], first
        begin_inputs(units, cycle)
        _carry(units, mesh, routes, spikes, base, own[routes.start[own] != routes.start[own + 1]], cycle)
        cycle = after_barrier(units, cycle)
        for sizes in level_sizes:
            spike = begin_level(units, cycle, sizes, spikes, spike, first)
            _carry(units, mesh, routes, spikes, base, own[:0], cycle)
            cycle, first = after_barrier(units, cycle), first + sizes.sum()
        cycle = after_readouts(cycle, readouts)
    return cycle
