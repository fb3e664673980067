"""Joins jobs into one program, and moves every load from DRAM as early as there is room for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.allocation import Claim, gaps
from gridbeat.npu.compiler.job import Job
from gridbeat.npu.machine import QUEUE_DEPTH
from gridbeat.npu.machine.geometry import Geometry, round_up

IN_FLIGHT = QUEUE_DEPTH[machine.Engine.DMA] - 2
"""Prefetches that may be waiting. More could fill the queue, and so hold up the control processor."""


@dataclass(frozen=True)
class Move:
    """A whole tensor between the buffer and its place among DRAM's tensors."""

    dram: int
    buffer: int
    words: int


@dataclass(eq=False)
class Unit:
    """A job in its place in the program."""

    job: Job
    layer: int
    loads: list[Move] = field(default_factory=list)
    saves: list[Move] = field(default_factory=list)
    workspace: int = 0
    constants: int = 0
    """Its address in DRAM."""
    issued: list["Request"] = field(default_factory=list)
    assigns: list[machine.Assign] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.body = self.job.code.finish()
        self.setup_length = len(self.job.code.prologue(0, 0, 0)) + self.job.geometry.processors

    @property
    def uses_dma(self) -> bool:
        return self.job.streams or bool(self.saves)

    @property
    def own_length(self) -> int:
        """With the two barriers and the mark, without prefetches."""
        return self.setup_length + len(self.body) + len(self.saves) + 3


@dataclass(frozen=True)
class Request:
    kind: Literal["code", "constants", "tensor"]
    unit: int
    """The one that needs it."""
    move: Move | None = None


def _fetchable_from(units: Sequence[Unit], index: int, geometry: Geometry) -> int:
    """The earliest unit that is in the program ring together with this one."""
    room, first = geometry.program_entries - IN_FLIGHT - machine.BOOT_INSTRUCTIONS, index + 1
    while first > 0 and index - first < IN_FLIGHT:
        unit = units[first - 1]
        room -= unit.own_length + len(unit.loads) + 3
        if room < 0:
            break
        first -= 1
    if first >= index:
        raise FitError("two neighbouring layers' instructions do not fit the program memory; raise memory.program_kib")
    return first


def _claim_workspace(unit: Unit, index: int, earliest: int, claims: list[Claim], geometry: Geometry) -> int:
    """Takes the highest range that is free soonest, and says from when."""
    words = unit.job.workspace_words
    claims[:] = [claim for claim in claims if claim.last >= earliest]
    for first in range(earliest, index + 1):
        for start, end in reversed(gaps(claims, first, index, geometry.buffer_words)):
            if end - start >= words:
                unit.workspace = end - words
                claims.append(Claim(end - words, end, first, index))
                return first
    raise AssertionError("a job takes more of the buffer than it was given")


def schedule_prefetches(units: Sequence[Unit], tensors: Sequence[Claim], geometry: Geometry) -> list[int]:
    """Puts each request into the `issued` list of a unit. Returns, for each unit, the wait for all that it needs.

    The queue is in order, so requests are made in the order of need, and none passes a unit that uses the DMA itself.
    """
    claims, now = list(tensors), 0
    needed_by: list[int] = []
    counts = []

    def issue(request: Request, earliest: int, index: int) -> None:
        units[earliest].issued.append(request)
        needed_by.append(index)

    def soonest() -> int:
        return max(now, min(needed_by[-IN_FLIGHT] + 1, index)) if len(needed_by) >= IN_FLIGHT else now

    for index, unit in enumerate(units):
        if index + 1 < len(units):
            now = max(soonest(), _fetchable_from(units, index + 1, geometry))
            issue(Request("code", index + 1), now, index)
        if unit.job.prefetched_words:
            now = _claim_workspace(unit, index, soonest(), claims, geometry)
            issue(Request("constants", index), now, index)
        elif unit.job.workspace_words:
            _claim_workspace(unit, index, index, claims[:], geometry)
        for move in unit.loads:
            now = index
            issue(Request("tensor", index, move), now, index)
        if unit.uses_dma:
            now = index + 1
        counts.append(len(needed_by))
    made = accumulate(len(unit.issued) for unit in units)
    return [total - needed for total, needed in zip(made, counts, strict=True)]


@dataclass(frozen=True)
class Linked:
    instructions: list[machine.Instruction]
    layer_of: list[int]
    serves: dict[int, int]
    """For each prefetch, by position, the layer that needs it."""
    bodies: set[int]
    """The positions of the waits after which loop nests begin."""
    code_words: int
    tensors: int
    """Where they start in DRAM."""


def link(units: Sequence[Unit], claims: Sequence[Claim], margin: int, geometry: Geometry) -> Linked:
    """DRAM holds the code, then each job's constants, then from `margin` words or later the tensors."""
    lags = schedule_prefetches(units, claims, geometry)
    _leave_out_repeated_shares(units, geometry)
    lengths = [round_up(unit.own_length + len(unit.issued), 2) for unit in units]
    starts = list(accumulate(lengths, initial=machine.BOOT_INSTRUCTIONS))
    code_words = round_up(-(-starts[-1] * machine.INSTRUCTION_BYTES // geometry.word_bytes), geometry.dma_ports)
    address = code_words
    for unit in units:
        unit.constants = address
        address += round_up(unit.job.constant_words, geometry.dma_ports)
    tensors = round_up(max(address, margin), geometry.dma_ports)

    def transfer(kind: type[machine.Transfer], dram: int, buffer: int, words: int) -> machine.Transfer:
        word, grain = geometry.word_bytes, geometry.beat_bytes.bit_length() - 1
        start = machine.Operand(dram * word)
        return kind(dram=start, buffer=machine.Operand(buffer), width=word, length=words, grain=grain)

    def prefetch(request: Request) -> machine.Instruction:
        unit = units[request.unit]
        if request.move:
            return transfer(machine.Load, tensors + request.move.dram, request.move.buffer, request.move.words)
        if request.kind == "constants":
            return transfer(machine.Load, unit.constants, unit.workspace, unit.job.prefetched_words)
        return machine.Fetch(first=starts[request.unit], count=lengths[request.unit])

    code: list[machine.Instruction] = [
        machine.Fetch(first=starts[0], count=lengths[0]),
        machine.Wait(waits=machine.Waits(dma=0)),
        *[machine.Wait()] * (machine.BOOT_INSTRUCTIONS - 2),
    ]
    layer_of, serves, bodies = [0] * len(code), {}, set()
    for index, unit in enumerate(units):
        for request in unit.issued:
            serves[len(code)] = units[request.unit].layer
            code.append(prefetch(request))
        code += [*unit.job.code.prologue(unit.workspace, unit.constants, tensors), *unit.assigns]
        code += [machine.Wait()] * (starts[index + 1] - len(code) - len(unit.body) - len(unit.saves) - 3)
        bodies.add(len(code))
        code += [machine.Wait(waits=machine.Waits(dma=lags[index])), *unit.body]
        for move in unit.saves:
            save = transfer(machine.Save, tensors + move.dram, move.buffer, move.words)
            assert isinstance(save, machine.Save)
            save.waits = machine.Waits(store=0)
            save.length_left, save.lines_left, save.bytes_left = (
                machine.Operand(move.words),
                machine.Operand(1),
                machine.Operand(geometry.word_bytes),
            )
            code.append(save)
        last = index + 1 == len(units)
        waits = machine.Waits(0 if unit.uses_dma else machine.NO_WAIT, 0, 0, 0)
        ends_layer = not last and units[index + 1].layer != unit.layer
        code.append(machine.Mark(waits=waits) if ends_layer else machine.Wait())
        code.append(machine.Wait(waits=waits, halt=last, layers=int(last)))
        layer_of += [unit.layer] * (len(code) - len(layer_of))
    return Linked(code, layer_of, serves, bodies, code_words, tensors)


def _leave_out_repeated_shares(units: Sequence[Unit], geometry: Geometry) -> None:
    """A processor that was gated and stays so needs no instruction. At the start, all are told."""
    powered = geometry.processors
    for unit in units:
        shares = unit.job.shares
        unit.assigns = [*shares, *(machine.Assign(processor=index) for index in range(len(shares), powered))]
        unit.setup_length -= geometry.processors - len(unit.assigns)
        powered = len(shares)
