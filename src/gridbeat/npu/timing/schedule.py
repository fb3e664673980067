"""When each instruction is dispatched, starts and finishes: the timing rules of the circuit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.machine import latency
from gridbeat.npu.machine.geometry import Geometry


class Timed(NamedTuple):
    """What timing needs to know of an instruction."""

    position: int
    engine: int | None
    kind: type[machine.Instruction]
    waits: tuple[tuple[int, int], ...]
    """(engine, lag)"""
    control: int
    """Cycles of the control processor."""
    busy: int
    latency: int
    marks: bool


@dataclass(frozen=True, eq=False)
class Loop:
    count: int
    body: "list[Timed | Loop]"
    engines: tuple[int, ...]
    """Those that the body uses or waits for."""


class Moment(NamedTuple):
    """One run of the instruction at `position`. A control instruction starts and finishes as it is dispatched."""

    position: int
    dispatch: int
    start: int
    finish: int


@dataclass(frozen=True)
class Timing:
    layer_cycles: tuple[int, ...]

    @property
    def cycles(self) -> int:
        return sum(self.layer_cycles)


def nest(
    instructions: Sequence[machine.Instruction], geometry: Geometry, free_dram: bool = False
) -> list[Timed | Loop]:
    """The program as a tree of its repeats."""
    bodies: list[list[Timed | Loop]] = [[]]
    counts = []
    for position, instruction in enumerate(instructions):
        engine = None if instruction.engine is None else int(instruction.engine)
        untimed = engine is None or (free_dram and engine == machine.Engine.DMA)
        busy, after = (0, 0) if untimed else instruction.duration(geometry)
        waits = tuple((index, lag) for index, lag in enumerate(instruction.waits) if lag != machine.NO_WAIT)
        marks = isinstance(instruction, machine.Wait) and bool(instruction.mark)
        bodies[-1].append(
            Timed(position, engine, type(instruction), waits, instruction.control_cycles(), busy, after, marks)
        )
        if isinstance(instruction, machine.Repeat):
            bodies.append([])
            counts.append(instruction.count)
        elif isinstance(instruction, machine.Step) and instruction.closes:
            body = bodies.pop()
            bodies[-1].append(Loop(counts.pop(), body, _engines_of(body)))
    return bodies[0]


def _engines_of(body: list[Timed | Loop]) -> tuple[int, ...]:
    engines: set[int | None] = set()
    for item in body:
        engines.update(item.engines if isinstance(item, Loop) else (item.engine, *dict(item.waits)))
    return tuple(sorted(engine for engine in engines if engine is not None))


Flight = tuple[int, int, int, type[machine.Instruction]]
"""An instruction's start, the end of its busy time, its finish and its kind."""
State = tuple[tuple[Flight, ...], ...]


class Clock:
    """The control processor's time, and the instructions that can still delay another."""

    def __init__(self, geometry: Geometry) -> None:
        booted = latency.BOOT + sum(machine.Fetch(count=machine.BOOT_INSTRUCTIONS).duration(geometry))
        self.now = booted + latency.DISPATCH
        self.marks: list[int] = []
        self._flights: list[list[Flight]] = [[] for _ in machine.Engine]
        self._depths = [machine.QUEUE_DEPTH[engine] for engine in machine.Engine]
        self._known: dict[tuple[Loop, State], tuple[int, State]] = {}

    def dispatch(self, timed: Timed) -> tuple[int, int, int]:
        """The dispatch, start and finish of the next instruction."""
        _, engine, kind, waits, control, busy, after, marks = timed
        ready = now = self.now
        for other, lag in waits:
            flights = self._flights[other]
            if len(flights) > lag and flights[-1 - lag][2] > ready:
                ready = flights[-1 - lag][2]
        if engine is None:
            self.now = ready + control
            if marks:
                self.marks.append(ready)
            return ready, ready, ready
        flights = self._flights[engine]
        while flights and flights[0][2] <= now:
            del flights[0]
        if len(flights) >= self._depths[engine]:
            now = max(now, flights[-self._depths[engine]][0] + latency.ROOM)
        start = max(ready, now + latency.QUEUE)
        if flights:
            _, free, finish, previous = flights[-1]
            overlaps = kind.follows_closely(previous)
            start = max(start, free if overlaps else finish)
        flights.append((start, start + busy, start + busy + after, kind))
        self.now = now + control
        return now, start, start + busy + after

    def run(self, body: list[Timed | Loop]) -> None:
        for item in body:
            if isinstance(item, Loop):
                self._repeat(item)
            else:
                self.dispatch(item)

    def _repeat(self, loop: Loop) -> None:
        """Timing is the same wherever the state is, so rounds are run only until a state comes again."""
        began, first = self.now, self._state(loop)
        if (loop, first) not in self._known:
            seen: dict[State, int] = {}
            history: list[tuple[int, State]] = []
            state = first
            while len(history) < loop.count and state not in seen:
                seen[state] = len(history)
                history.append((self.now, state))
                self.run(loop.body)
                state = self._state(loop)
            end = self.now
            if len(history) < loop.count:
                since = seen[state]
                periods, phase = divmod(loop.count - since, len(history) - since)
                end, state = history[since + phase]
                end += periods * (self.now - history[since][0])
            self._known[loop, first] = end - began, state
        elapsed, state = self._known[loop, first]
        now = self.now = began + elapsed
        for engine, flights in zip(loop.engines, state, strict=True):
            self._flights[engine] = [(start + now, free + now, end + now, kind) for start, free, end, kind in flights]

    def _state(self, loop: Loop) -> State:
        now = self.now
        return tuple(
            tuple(
                [(start - now, free - now, end - now, kind) for start, free, end, kind in self._flights[e] if end > now]
            )
            for e in loop.engines
        )


def schedule(binary: Binary, free_dram: bool = False) -> Timing:
    """Each layer's cycles. With `free_dram` transfers take no time, which shows what DRAM costs."""
    clock = Clock(binary.geometry)
    clock.run(nest(binary.instructions, binary.geometry, free_dram))
    return Timing(tuple(end - start for start, end in zip([0, *clock.marks], clock.marks, strict=False)))


def trace(binary: Binary) -> Iterator[Moment]:
    """Every run of every instruction, in the order of dispatch."""
    clock = Clock(binary.geometry)

    def walk(body: list[Timed | Loop]) -> Iterator[Moment]:
        for item in body:
            if isinstance(item, Loop):
                for _ in range(item.count):
                    yield from walk(item.body)
            else:
                yield Moment(item.position, *clock.dispatch(item))

    return walk(nest(binary.instructions, binary.geometry))
