"""When each instruction is dispatched, starts and finishes: the timing rules of the circuit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.machine import IN_FLIGHT
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import BOOT, DISPATCH, QUEUE, ROOM
from gridbeat.npu.timing.nesting import BARRIER, BEGIN, LANDMARK, OTHER, WAIT, Kind, Loop, Timed

DMA, FILL, COMPUTE, STORE = map(int, machine.Engine)
DEPTHS = [machine.QUEUE_DEPTH[engine] for engine in machine.Engine]

Flight = tuple[int, int, int, Kind]
"""An instruction's start, the end of its busy time, its finish and its kind."""
Held = tuple[int, int, int]
"""Cycles of the compute engine's gaps that went to a drain, the buffer and DRAM."""
Gaps = dict[int, list[int]]
"""For each layer, the cycles of its gaps and then their `Held`."""
UNCLAIMED = -1
"""In place of a layer, in a loop that has no compute instruction."""
NOT_HELD = (0, 0, 0)


class State(NamedTuple):
    """All that a loop's timing depends on, with times counted from the control processor's."""

    flights: tuple[tuple[Flight, ...], ...]
    landmarks: tuple[int, ...]
    dram_awaited: int
    computed: int
    held: Held


class Clock:
    """The control processor's time, the instructions that can still delay another, and the compute engine's gaps."""

    def __init__(self, geometry: Geometry) -> None:
        booted = BOOT + sum(machine.Fetch(count=machine.BOOT_INSTRUCTIONS).duration(geometry))
        self.now = booted + DISPATCH
        self.latest = 0, 0, 0
        """The dispatch, start and finish of the last instruction of a `run`."""
        self.marks: dict[int, int] = {}
        """The start of each `Mark`, by position."""
        self.gaps: Gaps = {}
        self._flights: list[list[Flight]] = [[] for _ in machine.Engine]
        self._landmarks = [0] * len(machine.Engine)
        """When each engine finishes its own."""
        self._dram_awaited = 0
        """The latest finish of a transfer that anything but another transfer waits for."""
        self._computed = 0
        """The end of the last compute instruction's busy time."""
        self._held: Held = 0, 0, booted - BOOT
        """Since then."""
        self._known: dict[tuple[Loop, State], tuple[int, State, Gaps]] = {}

    def run(self, body: Iterable[Timed | Loop]) -> None:
        """A sweep spends much of its time here, so the rules are written out in one loop."""
        all_flights, landmarks, now = self._flights, self._landmarks, self.now
        dispatch = start = finish = 0
        for item in body:
            if isinstance(item, Loop):
                self.now = now
                self._repeat(item)
                now = self.now
                continue
            role, lags, control, busy, after, kind, follows, layer, position = item
            if role == OTHER:
                dispatch = start = finish = now
                now += control
                continue
            if role == BEGIN:
                self._set_landmarks(lags)
                dispatch = start = finish = now
                now += control
                continue

            ready = drained = 0
            for engine, lag in lags:
                if lag == LANDMARK:
                    finish = landmarks[engine]
                elif len(all_flights[engine]) > lag:
                    finish = all_flights[engine][-1 - lag][2]
                else:
                    continue
                if finish > ready:
                    ready = finish
                if engine == DMA:
                    if role != DMA and finish > self._dram_awaited:
                        self._dram_awaited = finish
                elif engine == COMPUTE and finish > drained:
                    drained = finish
            if role >= WAIT:
                if ready > now:
                    self._hold(now, ready, drained)
                    now = ready
                if role == BARRIER:
                    self.charge(layer, now)
                    self._computed = now
                dispatch = start = finish = now
                now += control
                continue

            flights = all_flights[role]
            while flights and flights[0][2] <= now:
                del flights[0]
            if len(flights) >= DEPTHS[role] and (room := flights[-DEPTHS[role]][0] + ROOM) > now:
                if role == DMA and room > self._dram_awaited:
                    self._dram_awaited = room
                if room > self._computed:
                    self._hold(now, room, 0)
                now = room
            start = now + QUEUE
            if ready > start:
                start = ready
            if flights:
                _, free, finish, previous = flights[-1]
                if previous not in follows:
                    free = drained = finish
                if free > start:
                    start = free
                if role == DMA and len(flights) >= IN_FLIGHT and flights[-IN_FLIGHT][2] > start:
                    start = flights[-IN_FLIGHT][2]
            free = start + busy
            finish = free + after
            if role == COMPUTE:
                if start > self._computed:
                    self._hold(now + QUEUE, start, drained)
                    self.charge(layer, start)
                self._computed = free
            elif kind is machine.Mark:
                self.marks[position] = start
            flights.append((start, free, finish, kind))
            dispatch = now
            now += control
        self.now, self.latest = now, (dispatch, start, finish)

    def charge(self, layer: int, end: int) -> None:
        """Gives `layer` the compute engine's gap up to `end`."""
        _add(self.gaps, layer, (end - self._computed, *self._held))
        self._held = NOT_HELD

    def _set_landmarks(self, lags: Iterable[tuple[int, int]]) -> None:
        self._landmarks[:] = [0] * len(self._landmarks)
        for engine, lag in lags:
            if 0 <= lag < len(self._flights[engine]):
                self._landmarks[engine] = self._flights[engine][-1 - lag][2]

    def _hold(self, start: int, end: int, drained: int) -> None:
        """Measures cycles in which the control processor or the next compute instruction is held, if in a gap.

        Each goes to the first that applies: the drain that is itself waited for, up to `drained`; a fill or a store at
        work; a transfer that is waited for; the drain, which those wait for in turn.
        """
        if start < self._computed:
            start = self._computed
        if start >= end:
            return
        drain, buffer, dram = self._held
        if drained > start:
            drain += drained - start
            start = drained
        _, fills, computing, stores = self._flights
        awaited, draining = self._dram_awaited, computing[-1][2] if computing else 0
        if start < end:
            at_work = [(first, last) for first, _, last, _ in fills + stores if last > start and first < end]
            at_work.sort()
            at_work.append((end, end))
            for first, last in at_work:
                if first > start:
                    if awaited > start:
                        dram += min(first, awaited) - start
                        start = min(first, awaited)
                    if draining > start:
                        drain += min(first, draining) - start
                    start = first
                if last > end:
                    last = end
                if last > start:
                    buffer += last - start
                    start = last
        self._held = drain, buffer, dram

    def _repeat(self, loop: Loop) -> None:
        began, gaps, held = self.now, self.gaps, self._held
        if not loop.computes:
            self._held = NOT_HELD
        first = self._state(loop)
        known = self._known.get((loop, first))
        if known is None:
            known = self._known[loop, first] = self._run_rounds(loop, first)
        elapsed, state, charged = known
        self.gaps = gaps
        self._restore(loop, began + elapsed, state)
        if loop.computes:
            for layer, cycles in charged.items():
                _add(gaps, layer, cycles)
        else:
            _, drain, buffer, dram = charged[UNCLAIMED]
            self._held = held[0] + drain, held[1] + buffer, held[2] + dram

    def _run_rounds(self, loop: Loop, state: State) -> tuple[int, State, Gaps]:
        """Timing is the same wherever the state is, so rounds are run only until a state comes again."""
        began = self.now
        seen: dict[State, int] = {}
        rounds: list[tuple[int, State, Gaps]] = []
        while len(rounds) < loop.count and seen.setdefault(state, len(rounds)) == len(rounds):
            self.gaps = {}
            rounds.append((self.now, state, self.gaps))
            self.run(loop.body)
            if not loop.computes:
                self.gaps[UNCLAIMED], self._held = [0, *self._held], NOT_HELD
            state = self._state(loop)
        end, since, periods, phase = self.now, len(rounds), 0, 0
        if len(rounds) < loop.count:
            since = seen[state]
            periods, phase = divmod(loop.count - since, len(rounds) - since)
            end, state, _ = rounds[since + phase]
            end += periods * (self.now - rounds[since][0])
        charged: Gaps = {}
        for number, (_, _, gaps) in enumerate(rounds):
            times = 1 if number < since else periods + (number < since + phase)
            for layer, cycles in gaps.items():
                _add(charged, layer, cycles if times == 1 else [times * part for part in cycles])
        return end - began, state, charged

    def _state(self, loop: Loop) -> State:
        """Transfers that the loop cannot notice are left out, or its state would not repeat while they last."""
        now = self.now
        computed = self._computed - now
        return State(
            tuple(
                [
                    tuple(
                        [(start - now, free - now, end - now, kind) for start, free, end, kind in flights if end > now]
                    )
                    for flights in (self._flights if loop.uses_dma else self._flights[FILL:])
                ]
            ),
            tuple([finish - now if finish > now else 0 for finish in self._landmarks]),
            self._dram_awaited - now if self._dram_awaited > now else 0,
            computed if loop.computes or computed > 0 else 0,
            self._held,
        )

    def _restore(self, loop: Loop, now: int, state: State) -> None:
        self.now = now
        self._flights[DMA if loop.uses_dma else FILL :] = [
            [(start + now, free + now, end + now, kind) for start, free, end, kind in flights]
            for flights in state.flights
        ]
        self._landmarks[:] = [finish + now for finish in state.landmarks]
        self._dram_awaited = state.dram_awaited + now
        if loop.computes:
            self._computed, self._held = state.computed + now, state.held


def _add(gaps: Gaps, layer: int, cycles: Sequence[int]) -> None:
    total = gaps.get(layer)
    if total is None:
        gaps[layer] = list(cycles)
    else:
        total[0] += cycles[0]
        total[1] += cycles[1]
        total[2] += cycles[2]
        total[3] += cycles[3]
