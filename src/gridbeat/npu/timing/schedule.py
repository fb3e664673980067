"""A binary's cycles: in all, for each layer, and for each run of each instruction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.timing.clock import Clock
from gridbeat.npu.timing.nesting import Loop, Timed, nest


class Moment(NamedTuple):
    """One run of the instruction at `position`. A control instruction starts and finishes as it is dispatched."""

    position: int
    dispatch: int
    start: int
    finish: int


class Waiting(NamedTuple):
    """Why the compute engine stood idle, in cycles."""

    drain: int
    """Its last instruction's latency was waited for."""
    buffer: int
    """It was held while a fill or a store was at work."""
    dram: int
    """A transfer or a fetch was waited for."""
    control: int
    """The control processor had not yet brought it the next instruction."""


@dataclass(frozen=True)
class Timing:
    """Time is charged along the compute engine: an instruction's layer gets its busy cycles and the gap before it.

    What follows the last of them goes to the layer of the program's last instruction.
    """

    cycles: int
    marks: tuple[int, ...]
    """The cycle in which each layer ends."""
    layer_cycles: tuple[int, ...]
    waiting: tuple[Waiting, ...]
    """Each layer's gaps."""


def schedule(binary: Binary) -> Timing:
    clock, (body, busy) = Clock(binary.geometry), nest(binary)
    clock.run(body)
    cycles = clock.latest[0]
    clock.charge(binary.layer_of[-1], cycles)
    gaps = [clock.gaps.get(layer, (0, 0, 0, 0)) for layer in range(len(busy))]
    marks: list[int] = []
    for position, cycle in [*clock.marks.items(), (-1, cycles)]:
        ending = binary.instructions[position]
        assert isinstance(ending, machine.Mark | machine.Wait)
        marks += [cycle] * ending.layers
    return Timing(
        cycles=cycles,
        marks=tuple(marks),
        layer_cycles=tuple(working + gap[0] for working, gap in zip(busy, gaps, strict=True)),
        waiting=tuple(Waiting(drain, buffer, dram, gap - drain - buffer - dram) for gap, drain, buffer, dram in gaps),
    )


def trace(binary: Binary) -> Iterator[Moment]:
    """Every run of every instruction, in the order of dispatch."""
    clock = Clock(binary.geometry)

    def walk(body: list[Timed | Loop]) -> Iterator[Moment]:
        for item in body:
            if isinstance(item, Loop):
                for _ in range(item.count):
                    yield from walk(item.body)
            else:
                clock.run((item,))
                yield Moment(item[-1], *clock.latest)

    return walk(nest(binary).body)
