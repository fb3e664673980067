"""The quick checks that run between the passes of every compilation."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Area, Job, Loop, Node, Op, Program, Ring, Space, Stage
from gridbeat.npu.compiler.place import Placement
from gridbeat.npu.machine.geometry import LOOP_DEPTH, Geometry


class CompilerFault(AssertionError):
    """One pass gave the next something that it must never get."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise CompilerFault(otherwise)


def check_nests(program: Program) -> None:
    """Waits come from regions alone, so an instruction that names none would race with all others."""
    for unit in program.units:
        _check_nodes(unit.body, None, frozenset(), 0)


def _check_nodes(nodes: list[Node], job: Job | None, turning: frozenset[Area], depth: int) -> None:
    _require(depth <= LOOP_DEPTH, "loops are nested more deeply than the control processor can follow")
    for node in nodes:
        if isinstance(node, Op):
            _check_op(node, job, turning)
        elif isinstance(node, Loop):
            _check_nodes(node.body, job, turning, depth + (node.count > 1))
        elif isinstance(node, Stage):
            _require(node.ring not in turning, "a ring turns inside its own stage")
            _check_nodes(node.body, job, turning | {node.ring}, depth)
        elif isinstance(node, Job):
            _require(node.begin.fields and node.share.fields, "a job is not shared out")
            _check_nodes(node.body, node, turning, depth)


def _check_op(op: Op, job: Job | None, turning: frozenset[Area]) -> None:
    engine = op.kind.engine
    if engine is None or op.kind is machine.Mark:
        return
    on_processors = engine is not machine.Engine.DMA
    _require(job or not on_processors, "the processors have work outside a job")
    _require((op.reads and op.writes) if on_processors else (op.reads or op.writes), "an instruction names no region")
    for area, _, _ in (*op.reads, *op.writes) if job else ():
        _require(area in turning or not isinstance(area, Ring), "a ring is used outside its stage")


def check_placement(program: Program, placement: Placement, geometry: Geometry) -> None:
    """Everything that a unit needs lies in the buffer and apart from the rest, and every ring can take turns."""
    needed: list[list[Area]] = [[] for _ in program.units]
    for area, (_, first, last) in program.residents.items():
        for areas in needed[first : last + 1]:
            areas.append(area)
    for unit, areas in zip(program.units, needed, strict=True):
        for job in unit.jobs:
            areas += [constants.buffer for constants in job.constants if constants.buffer]
            areas += [ring for ring in job.rings if ring.space is Space.BUFFER]
        end = 0
        for start, size in sorted((placement.addresses[area.base], area.extent) for area in areas):
            _require(start >= end, "two areas share words of the buffer")
            end = start + size
        _require(end <= geometry.buffer_words, "an area ends past the buffer")
    for ring, staging in placement.stagings.items():
        _require(staging.stages >= 2 and staging.stride >= ring.size, "a ring has no room for two stages")
