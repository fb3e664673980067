"""Finding the first instruction at which the Verilog and the simulator differ, or the first miscounted event."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gridbeat.npu.bench.harness import Recording
from gridbeat.npu.bench.writes import first_wrong_write
from gridbeat.npu.binary import Binary
from gridbeat.npu.graph import Array
from gridbeat.npu.machine import Engine
from gridbeat.npu.timing import Moment, schedule, trace


class Difference(NamedTuple):
    """Ordered so that a cause comes before its effects, even those of the same cycle."""

    cycle: int
    executed: int
    """The instruction's place in the order of dispatch."""
    what: str


def first_mismatch(
    binary: Binary, tensors: dict[str, Array], expected: dict[str, Array], recording: Recording, timed: bool
) -> str | None:
    moments = list(trace(binary))
    differences = list(_order_differences(moments, recording))
    if timed:
        differences += _cycle_differences(binary, moments, recording)
    engines = [instruction.engine for instruction in binary.instructions]
    stores = [index for index, moment in enumerate(moments) if engines[moment.position] is Engine.STORE]
    if wrong := first_wrong_write(binary, tensors, expected, recording, stores):
        differences.append(Difference(moments[wrong.executed].finish, wrong.executed, wrong.describe()))
    fault = f"the Verilog failed: {recording.fault}" if recording.fault else None
    if differences:
        first = min(differences)
        return f"{_name(binary, moments, first.executed)} {first.what}" + (f"; {fault}" if fault else "")
    if timed and not fault and recording.cycles != moments[-1].dispatch:
        return f"the Verilog's cycle counter ends at {recording.cycles}, and the simulator's at {moments[-1].dispatch}"
    if timed and not fault and recording.marks != (marks := tuple(dict.fromkeys(schedule(binary).marks))):
        return f"layers end in cycles {recording.marks} in the Verilog, not {marks}"
    return fault


def first_miscount(reported: Mapping[str, int], recording: Recording) -> str | None:
    for event, counted in recording.events.items():
        if counted != reported.get(event, 0):
            return (
                f"the event {event} happens {reported.get(event, 0)} times in the report, and {counted} in the Verilog"
            )
    return None


def _name(binary: Binary, moments: list[Moment], executed: int) -> str:
    position = moments[executed].position
    earlier_rounds = sum(moment.position == position for moment in moments[:executed])
    kind = type(binary.instructions[position]).__name__.lower()
    if earlier_rounds:
        kind += f", round {earlier_rounds + 1}"
    return f"instruction {position} ({kind}) of layer {binary.layer_names[binary.layer_of[position]]!r}"


def _first_unequal(wanted: Array, found: Array) -> int | None:
    """Also the place where `found` ends too soon."""
    shared = min(len(wanted), len(found))
    unequal = np.flatnonzero(wanted[:shared] != found[:shared])
    if unequal.size:
        return int(unequal[0])
    return shared if shared < len(wanted) else None


def _order_differences(moments: list[Moment], recording: Recording) -> Iterator[Difference]:
    found = recording.trace["instruction"][recording.trace["dispatch"] == 1]
    index = _first_unequal(np.array([moment.position for moment in moments]), found)
    if index is not None:
        instead = f"instruction {found[index]}" if index < len(found) else "no more"
        yield Difference(moments[index].dispatch, index, f"is next in the simulator, but the Verilog runs {instead}")


def _cycle_differences(binary: Binary, moments: list[Moment], recording: Recording) -> Iterator[Difference]:
    ports = recording.trace
    positions, dispatches, starts, finishes = np.array(moments).T
    engines = np.array([-1 if i.engine is None else int(i.engine) for i in binary.instructions])[positions]
    streams = [("is dispatched", np.arange(len(moments)), dispatches, ports["cycle"][ports["dispatch"] == 1])]
    for engine in Engine:
        own = np.flatnonzero(engines == engine)
        boot_fetches = int(engine is Engine.DMA)
        for verb, times, port in ("starts", starts, "start"), ("finishes", finishes, "finish"):
            streams.append((verb, own, times[own], ports["cycle"][ports[port] >> engine & 1 == 1][boot_fetches:]))
    for verb, own, wanted, found in streams:
        if (index := _first_unequal(wanted, found)) is not None:
            seen = f"in cycle {found[index]}" if index < len(found) else "never"
            what = f"{verb} in cycle {wanted[index]} in the simulator, and {seen} in the Verilog"
            yield Difference(int(min([wanted[index], *found[index : index + 1]])), int(own[index]), what)
