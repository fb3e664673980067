"""The simulator's compiled loops. They share a file because Numba's cache does not notice changes to another.

Sums do not depend on the order of their terms, so a spike's weights are added at once, and its packets are timed
apart. A core serves packets in the order in which they were promised to it. So when the router grants one, the cycle
in which it will leave the input FIFO is already known, and only arbitration is stepped, over the cycles in which
something can be granted. Each constant below is a count of registers in `hw/`.
"""

from typing import Any

import numba
import numpy as np
from numpy import int64, uint64

from gridbeat.spiking.network import Array

UPDATE = 4
"""From the start of a level to the end of its updates, besides a cycle for each neuron."""
FETCH = 2
"""From there, or from the first input, until the first packet is at the head of the queue."""
FLIGHT = 3
"""From the processed signal until the packet can be read from the input FIFO."""
LOOKUP = 2
"""From taking a packet to reading its first synapse."""
ACCUMULATE = 2
"""From the cycle after a synapse is read until its weight is in the sum."""
READOUT = 2
"""From the last barrier to the first voltage."""
NEVER = 1 << 62

UNIT = np.dtype(
    [
        (name, np.int64)
        for name in (
            "wake",  # the cycle in which the output FIFO's head can first ask, or else `local_due`
            "asking",  # that head's destination, or -1
            "open_at",  # the first cycle in which the router can grant a packet to this unit
            "local_due",  # when a local packet reaches the head of the queue, if it still has to be served
            "head_at",  # when the queue's next packet reaches its head
            "queue",  # where this unit's queue starts among all of them
            "next",
            "end",
            "pushed",
            "removed",
            "accept_at",  # the first cycle in which the local topology block can take a packet
            "free_at",  # the cycle after it reads its last synapse
            "received_packets",
            "synaptic_events",
            "stall_cycles",
            "input_fifo_peak",
            "output_fifo_peak",
        )
    ]
)
FIFO_SLOT = np.dtype([("packet", np.int64), ("pushed_at", np.int64), ("taken_at", np.int64)])
"""One place of a unit's output FIFO, and when a packet left that place of its input FIFO."""


@numba.njit(cache=True)
def _update(
    constants: Array, state: Array, due: Array, fired: Array, first: int, end: int, top: int, bits: int
) -> None:
    """The neuron block's arithmetic. No branch and unsigned indices, so that it vectorises."""
    current_keep, voltage_keep, current_bias, voltage_bias = constants[0], constants[1], constants[2], constants[3]
    threshold, reset, shift, subtract = constants[4], constants[5], constants[6], constants[7]
    currents, voltages = state[0], state[1]
    bits &= 63
    fraction = (1 << bits) - 1
    for n in range(uint64(first), uint64(end)):
        kept = int64(currents[n]) * int64(current_keep[n])
        current = (kept + (kept >> 63 & fraction) >> bits) + (int64(due[n]) << (shift[n] & 31)) + current_bias[n]
        currents[n] = min(max(current, -top - 1), top)
        due[n] = 0
    for n in range(uint64(first), uint64(end)):
        kept = int64(voltages[n]) * int64(voltage_keep[n])
        voltage = min(max((kept + (kept >> 63 & fraction) >> bits) + currents[n] + voltage_bias[n], -top - 1), top)
        limit, rest = int64(threshold[n]), int64(reset[n])
        after = min(voltage - limit, top) if subtract[n] else rest
        voltages[n] = after if voltage > limit else voltage
        fired[n] = voltage > limit


@numba.njit(cache=True)
def _route(units: Array, fifos: Array, queues: Array, senders: Array, depth: int, lanes: int, last: int) -> int:
    """Empties every queue. `last` is the unit that the router granted last; returns the new one."""
    mask = fifos.shape[1] - 1

    def serve(unit: Any, arrival: int, synapses: Any) -> int:
        taken = max(arrival, unit.accept_at)
        first_read = max(taken + LOOKUP, unit.free_at)
        unit.accept_at = first_read - 1
        unit.free_at = first_read + synapses
        unit.synaptic_events += synapses
        return taken

    def refill(number: Any, now: int) -> None:
        """Moves a queue on, as far as can be known in cycle `now`."""
        unit = units[number]
        unit.local_due = NEVER
        while unit.next < unit.end:
            packet = queues[uint64(unit.next)]
            if packet.destination == number:
                if unit.head_at > now:
                    unit.local_due = unit.head_at
                    break
                unit.head_at = serve(unit, unit.head_at, int64(packet.synapses)) + 1
            else:
                if unit.pushed - unit.removed == depth:
                    break
                slot = fifos[number, uint64(unit.pushed & mask)]
                slot.packet, slot.pushed_at = unit.next, unit.head_at
                unit.pushed += 1
                unit.head_at += 1
            unit.next += 1

    def show_head(number: Any, earliest: int) -> None:
        unit = units[number]
        if unit.pushed == unit.removed:
            unit.wake, unit.asking = unit.local_due, -1
        else:
            slot = fifos[number, uint64(unit.removed & mask)]
            unit.wake = max(slot.pushed_at + 1, earliest)
            unit.asking = queues[uint64(slot.packet)].destination

    def catch_up(number: Any, now: int) -> None:
        unit = units[number]
        if unit.local_due <= now:
            refill(number, now)
            if unit.asking < 0:
                show_head(number, 0)

    def grant(number: Any, now: int) -> None:
        unit = units[number]
        catch_up(number, now)
        unit.stall_cycles += now - unit.wake
        while unit.removed + unit.output_fifo_peak < unit.pushed:
            if fifos[number, uint64(unit.removed + unit.output_fifo_peak & mask)].pushed_at >= now:
                break
            unit.output_fifo_peak += 1

        to = uint64(unit.asking)
        receiver = units[to]
        catch_up(to, now)
        synapses = int64(queues[uint64(fifos[number, uint64(unit.removed & mask)].packet)].synapses)
        count = receiver.received_packets
        fifos[to, uint64(count & mask)].taken_at = serve(receiver, now + FLIGHT, synapses)
        receiver.input_fifo_peak += fifos[to, uint64(count - receiver.input_fifo_peak & mask)].taken_at >= now + FLIGHT
        receiver.received_packets = count + 1
        receiver.open_at = max(now, fifos[to, uint64(count + 1 - depth & mask)].taken_at) + 1

        unit.removed += 1
        if unit.local_due == NEVER:
            unit.head_at = max(unit.head_at, now + 1)
            refill(number, now)
        show_head(number, now + 1)

    active, position, now = 0, 0, NEVER
    for each in range(len(units)):
        if units[each].next < units[each].end:
            refill(uint64(each), -1)
            show_head(uint64(each), 0)
            senders[active] = each
            active += 1
            position += each <= last
            now = min(now, units[each].wake)

    while active:
        soonest, free_lanes, finished, at = NEVER, lanes, 0, position
        for _ in range(active):
            at = at if at < active else 0
            number = uint64(senders[uint64(at)])
            at += 1
            sender = units[number]
            if sender.asking < 0:
                catch_up(number, now)
            if sender.asking >= 0 and max(sender.wake, units[uint64(sender.asking)].open_at) <= now:
                grant(number, now)
                last, position = senders[uint64(at - 1)], at
                free_lanes -= 1
                if not free_lanes:
                    soonest = now + 1
                    break
            if sender.asking >= 0:
                soonest = min(soonest, max(sender.wake, units[uint64(sender.asking)].open_at))
            else:
                soonest = min(soonest, sender.wake)
                finished += sender.wake == NEVER
        now = soonest
        if 4 * finished > active:
            still, position = 0, 0
            for at in range(active):
                if units[senders[at]].wake != NEVER:
                    senders[still] = senders[at]
                    position += senders[at] <= last
                    still += 1
            active = still
    return last


@numba.njit(cache=True)
def run_steps(chip: Any, wires: Any, state: Any, sample: Any, first_step: int, end_step: int, spikes: Array) -> int:
    """Runs these steps of a sample, and returns how many spikes they made. See `Simulator` for the tuples."""
    units, queues, sums, fired = state.units, state.queues, state.sums, state.fired
    owner, packet_start, packets, synapse_start, place, weight, row = wires
    words = fired.view(np.uint64)
    host, neurons, ring = len(units) - 1, state.neurons.shape[1], uint64(len(sums) - 1)
    cycle, last, made = state.registers[0], state.registers[1], 0

    def send(address: int, now: Any) -> None:
        unit = units[owner[address]]
        end = uint64(unit.end)
        for packet in range(packet_start[address], packet_start[address + 1]):
            queues[end] = packets[packet]
            end += uint64(1)
        unit.end = end
        for synapse in range(synapse_start[address], synapse_start[address + 1]):
            sums[now + place[synapse] & ring] += weight[synapse]

    for step in range(first_step, end_step):
        now = uint64(step * row) & ring
        first = 0
        for level in range(len(chip.level_sizes)):
            for number in range(len(units)):
                unit = units[number]
                updated = cycle + (UPDATE + chip.level_sizes[level, number] if level and number != host else 0)
                unit.accept_at, unit.free_at, unit.head_at = updated, updated - ACCUMULATE, updated + FETCH
                unit.next = unit.end = unit.queue
            if level:
                end = chip.level_ends[level]
                _update(chip.constants, state.neurons, sums[now:], fired, first, end, chip.top, chip.decay_bits)
                for word in range(first >> 3, end + 7 >> 3):
                    if words[word]:
                        for address in range(word << 3, word + 1 << 3):
                            if fired[address]:
                                spikes[made] = step * neurons + address
                                made += 1
                                send(address, now)
                        words[word] = 0
                first = end
            else:
                for event in range(sample.starts[step], sample.starts[step + 1]):
                    send(sample.events[event], now)
            last = _route(units, state.fifos, queues, state.senders, chip.depth, chip.lanes, last)
            quiet = max(cycle + 1, units[host].accept_at)
            for number in range(host):
                quiet = max(quiet, units[number].free_at + ACCUMULATE)
            cycle = quiet + 1
        for readout in range(len(chip.readouts)):
            sample.voltages[step, readout] = state.neurons[1, chip.readouts[readout]]
        cycle += 1 + (READOUT + len(chip.readouts) if len(chip.readouts) else 0)
        sample.step_ends[step] = cycle
    state.registers[0], state.registers[1] = cycle, last
    return made
