"""A program as a tree of its repeats, with what timing needs to know of each instruction."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.machine import Engine

Kind = type[machine.Instruction]
Lags = tuple[tuple[int, int], ...]
"""Pairs of an engine and its lag, or `LANDMARK`."""
LANDMARK = -1

WAIT, BARRIER, BEGIN, OTHER = range(len(Engine), len(Engine) + 4)
"""What the control processor does with an instruction of its own. For the others it is the engine's number.

A barrier is a wait that ends its layer's turn, and so that layer gets the compute engine's gap up to it.
"""

Timed = tuple[int, Lags, int, int, int, Kind, frozenset[Kind], int, int]
"""Its role, waits, control cycles, busy cycles, latency, kind, the kinds that it follows closely, layer and position.

A plain tuple, which is several times quicker to make than a named one.
"""


@dataclass(frozen=True, eq=False)
class Loop:
    count: int
    body: "list[Timed | Loop]"
    computes: bool
    uses_dma: bool
    """Or waits for any transfer but a landmark."""


class Nest(NamedTuple):
    body: list[Timed | Loop]
    busy: list[int]
    """Cycles of the compute engine in each layer."""


@cache
def _lags(waits: machine.Waits) -> Lags:
    lags = [(engine, lag) for engine, lag in enumerate(waits.lags) if lag != machine.NO_WAIT]
    return (*lags, *((engine, LANDMARK) for engine in range(len(Engine)) if waits.landmarks >> engine & 1))


def _role(kind: Kind) -> int:
    return {machine.Wait: WAIT, machine.Begin: BEGIN}.get(kind, OTHER) if kind.engine is None else int(kind.engine)


_TRAITS = {kind: (_role(kind), frozenset(filter(kind.follows_closely, machine.KINDS))) for kind in machine.KINDS}


def nest(binary: Binary) -> Nest:
    geometry, compute, dma = binary.geometry, int(Engine.COMPUTE), int(Engine.DMA)
    body: list[Timed | Loop] = []
    outer: list[tuple[list[Timed | Loop], int, int, bool, bool]] = []
    layer_busy = [0] * len(binary.layer_names)
    runs, computes, uses_dma = 1, False, False
    for position, (instruction, layer) in enumerate(zip(binary.instructions, binary.layer_of, strict=True)):
        kind = type(instruction)
        role, follows = _TRAITS[kind]
        if role == WAIT and binary.takes_turns:
            role, computes = BARRIER, True
        busy, after = instruction.duration(geometry) if role < WAIT else (0, 0)
        lags = () if role == OTHER else _lags(instruction.waits)
        body.append((role, lags, instruction.control_cycles(), busy, after, kind, follows, layer, position))
        if role == compute:
            layer_busy[layer] += runs * busy
            computes = True
        if role == dma or (lags and instruction.waits.dma != machine.NO_WAIT):
            uses_dma = True
        elif role != OTHER:
            continue
        elif isinstance(instruction, machine.Repeat):
            outer.append((body, instruction.count, runs, computes, uses_dma))
            body, runs, computes, uses_dma = [], runs * instruction.count, False, False
        elif isinstance(instruction, machine.Step) and instruction.closes:
            enclosing, count, runs, computed, used_dma = outer.pop()
            enclosing.append(Loop(count, body, computes, uses_dma))
            body, computes, uses_dma = enclosing, computes or computed, uses_dma or used_dma
    return Nest(body, layer_busy)
