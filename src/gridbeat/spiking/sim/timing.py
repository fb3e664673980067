"""The cycles of a sample whose spikes are known, with the global router.

A core serves packets in the order in which they were promised to it. So when the router grants one, the cycle in which
it will leave the input FIFO is already known, and only arbitration is stepped, over the cycles in which something can
be granted.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers
from numpy import int64, uint64

from gridbeat.spiking.jit import compiled, inlined
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.sim.cores import NEVER, after_barrier, after_readouts, begin_inputs, begin_level, queued, serve

trailing_zeros: Any = numbers.trailing_zeros

FLIGHT = 3
"""From the processed signal until the packet can be read from the input FIFO."""

FIFO_SLOT = np.dtype([(name, np.int64) for name in ("packet", "pushed_at", "taken_at")])
"""One place of a unit's output FIFO, and when a packet left that place of its input FIFO."""
LANE = np.dtype([(name, np.int64) for name in ("after_last", "read_at", "pushed_at", "pushed")])
"""The sender that has the first turn; and for the host port's part of the lane, its last packet's times and number."""


class Router(NamedTuple):
    depth: int
    lane_of: Array
    """For each destination. Lanes that lead to no unit in use are left out."""
    lanes: Array
    fifos: Array
    """The places of each unit in turn: a power of two, and more than `depth`."""
    granted_at: Array
    """[lane, place], for the host port's output FIFOs."""
    asking: Array
    """[word, lane]: a bit for each core whose head is for that lane, and last for those that wait for `local_due`.
    The words are a power of two."""


@inlined
def _place(fifos: Array, unit: Any, count: int) -> Any:
    """Where a unit's FIFOs hold their packet of this number."""
    return fifos[uint64(unit.first_place + (count & unit.last_place))]


@inlined
def _promise(receiver: Any, fifos: Array, now: int, packet: Any, depth: int) -> None:
    count = receiver.received_packets
    _place(fifos, receiver, count).taken_at = serve(receiver, now + FLIGHT, packet)
    receiver.input_fifo_peak += _place(fifos, receiver, count - receiver.input_fifo_peak).taken_at >= now + FLIGHT
    receiver.received_packets = count + 1
    receiver.open_at = max(now, _place(fifos, receiver, count + 1 - depth).taken_at) + 1


@compiled
def _send_inputs(units: Array, router: Any, routes: Any, events: Array, cycle: int) -> None:
    """Each lane of the host port has its lane of the router to itself. A command waits until all can take it."""
    host, lanes, granted_at, fifos, depth = units[-1], router.lanes, router.granted_at, router.fifos, router.depth
    start, packets, lane_of, mask = routes.start, routes.packets, router.lane_of, granted_at.shape[1] - 1
    for event in events:
        if start[event] == start[event + 1]:
            continue
        accepted, cycle = cycle, cycle + 1
        for number in range(len(lanes)):
            cycle = max(cycle, lanes[number].pushed_at)
        for index in range(start[event], start[event + 1]):
            to = uint64(packets[index].destination)
            number = lane_of[to]
            lane, receiver = lanes[number], units[to]
            lane.read_at = max(accepted + 1, lane.pushed_at)
            lane.pushed_at = max(lane.read_at, granted_at[number, lane.pushed - depth & mask]) + 1
            wake = max(lane.pushed_at, granted_at[number, lane.pushed - 1 & mask]) + 1
            now = granted_at[number, lane.pushed & mask] = max(wake, receiver.open_at)
            host.stall_cycles += now - wake
            host.output_fifo_peak += granted_at[number, lane.pushed - host.output_fifo_peak & mask] > lane.pushed_at
            lane.pushed += 1
            lane.after_last = 0
            cycle = max(cycle, lane.read_at)
            _promise(receiver, fifos, now, packets[index], depth)


@inlined
def _route(units: Array, router: Any, routes: Any, spikes: Array, base: int, words: Any) -> None:
    """Empties every core's queue. `words` are those of `router.asking`."""
    depth, lane_of, lanes, fifos, _, asking = router
    start, packets = routes
    one, waiting = uint64(1), uint64(len(lanes))

    def word_of(number: Any) -> Any:
        return number >> uint64(6) & words - one

    def flip(row: Any, number: Any) -> None:
        asking[word_of(number), row] ^= one << (number & uint64(63))

    def following(word: Any) -> Any:
        return word + one & words - one

    def window(row: Any, word: Any, turn: Any) -> Any:
        """The 64 bits of a lane from this one on."""
        after = following(word)
        return asking[word, row] >> turn | asking[after, row] << one << uint64(63) - turn

    def push(unit: Any, cycle: int) -> None:
        slot = _place(fifos, unit, unit.pushed)
        slot.packet, slot.pushed_at = unit.next, cycle
        unit.pushed, unit.next, unit.head_at = unit.pushed + 1, unit.next + 1, cycle + 1

    def refill(number: Any, now: int) -> None:
        """Moves a queue on, as far as can be known in cycle `now`."""
        unit = units[number]
        unit.local_due = NEVER
        while queued(unit, spikes, base, start):
            packet = packets[uint64(unit.next)]
            if packet.destination != number:
                if unit.pushed - unit.removed == depth:
                    break
                push(unit, unit.head_at)
            elif unit.head_at > now:
                unit.local_due = unit.head_at
                break
            else:
                unit.head_at, unit.next = serve(unit, unit.head_at, packet) + 1, unit.next + 1

    def show_head(number: Any, earliest: int) -> None:
        unit = units[number]
        if unit.pushed != unit.removed:
            slot = _place(fifos, unit, unit.removed)
            unit.wake, unit.head = max(slot.pushed_at + 1, earliest), slot.packet
            unit.asking = packets[uint64(slot.packet)].destination
            flip(lane_of[uint64(unit.asking)], number)
        else:
            unit.wake, unit.asking = unit.local_due, -1
            if unit.wake != NEVER:
                flip(waiting, number)

    def catch_up(number: Any, now: int) -> None:
        unit = units[number]
        if unit.local_due <= now:
            refill(number, now)
            if unit.asking < 0:
                flip(waiting, number)
                show_head(number, 0)

    def grant(number: Any, now: int) -> None:
        unit = units[number]
        catch_up(number, now)
        unit.stall_cycles += now - unit.wake
        while unit.removed + unit.output_fifo_peak < unit.pushed:
            if _place(fifos, unit, unit.removed + unit.output_fifo_peak).pushed_at >= now:
                break
            unit.output_fifo_peak += 1
        catch_up(uint64(unit.asking), now)
        _promise(units[uint64(unit.asking)], fifos, now, packets[uint64(unit.head)], depth)

    def remove(number: Any, now: int) -> None:
        """The granted packet leaves, and makes room."""
        unit = units[number]
        unit.removed += 1
        if unit.local_due == NEVER:
            if unit.next + 1 < unit.end and packets[uint64(unit.next + 1)].destination != number:
                push(unit, max(unit.head_at, now + 1))  # all that `refill` would do, in the usual case
            else:
                unit.head_at = max(unit.head_at, now + 1)
                refill(number, now)
        show_head(number, now + 1)

    now = NEVER
    for core in range(uint64(len(units) - 1)):
        refill(core, -1)
        show_head(core, 0)
        now = min(now, units[core].wake)

    while now != NEVER:
        soonest = NEVER
        for group in range(words):
            bits = asking[group, waiting]
            while bits:
                number = (uint64(group) << uint64(6)) + trailing_zeros(bits)
                bits &= bits - one
                catch_up(number, now)
                soonest = min(soonest, units[number].wake)
        for row in range(waiting):
            # Round the ring from the first turn, 64 senders at a time.
            first = uint64(lanes[row].after_last)
            word, turn, left = word_of(first), first & uint64(63), words
            bits = window(row, word, turn)
            while bits or left > one:
                if not bits:
                    word, left = following(word), left - one
                    bits = window(row, word, turn)
                    continue
                number = (word << uint64(6)) + turn + trailing_zeros(bits) & (words << uint64(6)) - one
                bits &= bits - one
                ready = max(units[number].wake, units[uint64(units[number].asking)].open_at)
                if ready <= now:
                    flip(row, number)
                    grant(number, now)
                    remove(number, now)  # its next packet wakes in a later cycle, so no later lane takes it
                    lanes[row].after_last, soonest = int64(number) + 1, now + 1
                    break
                soonest = min(soonest, ready)
        now = soonest


@compiled
def _route_few(units: Array, router: Any, routes: Any, spikes: Array, base: int) -> None:
    """Up to 64 cores, for which the loops over words are compiled away."""
    _route(units, router, routes, spikes, base, uint64(1))


@compiled
def _route_many(units: Array, router: Any, routes: Any, spikes: Array, base: int) -> None:
    _route(units, router, routes, spikes, base, uint64(len(router.asking)))


@compiled
def time_steps(units: Array, router: Any, routes: Any, schedule: Any, step_ends: Array) -> None:
    """Finds the cycle in which each step ends. `units` gathers the counters."""
    level_sizes, readouts, cycle, starts, events, spikes = schedule
    spike = first = 0
    for step in range(len(step_ends)):
        begin_inputs(units, cycle)
        _send_inputs(units, router, routes, events[starts[step] : starts[step + 1]], cycle)
        cycle, base = after_barrier(units, cycle), first
        for sizes in level_sizes:
            before, spike = spike, begin_level(units, cycle, sizes, spikes, spike, first)
            if spike > before and len(router.asking) == 1:
                _route_few(units, router, routes, spikes, base)
            elif spike > before:
                _route_many(units, router, routes, spikes, base)
            cycle, first = after_barrier(units, cycle), first + sizes.sum()
        cycle = step_ends[step] = after_readouts(cycle, readouts)
