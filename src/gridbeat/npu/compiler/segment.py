"""The compiler's passes, from a chip segment of the graph to its binary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gridbeat.chip import Chip
from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.binary import Binary, Placed, Region
from gridbeat.npu.compiler import lowering
from gridbeat.npu.compiler.allocation import Claim, allocate, gaps
from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.expression import TENSORS
from gridbeat.npu.compiler.job import Home, Job
from gridbeat.npu.compiler.linker import Move, Unit, link
from gridbeat.npu.compiler.options import Options
from gridbeat.npu.compiler.product.lower import choose_fold
from gridbeat.npu.graph import Array, ChipSegment, Conv, Operation, Tensor, inputs_of
from gridbeat.npu.layout import Layout
from gridbeat.npu.machine.geometry import Geometry, geometry_of, round_up


@dataclass(frozen=True)
class Task:
    operation: Operation
    layer: int
    options: Options


@dataclass(frozen=True, eq=False)
class Compiled:
    segment: ChipSegment
    binary: Binary
    jobs: tuple[tuple[Job, ...], ...]
    """Of each layer."""
    serves: dict[int, int]
    """For each prefetch, by position, the layer that needs it."""
    bodies: set[int]
    """The positions of the waits after which loop nests begin."""


def compile_segment(segment: ChipSegment, chip: Chip, options: Options | None = None) -> Compiled:
    geometry = geometry_of(chip)
    tasks = _list_tasks(segment, geometry, options or Options())
    layouts = _lay_out(segment, tasks, geometry)
    lives = _lives(tasks)
    claims = allocate({name: layouts[name].words for name in lives}, lives, geometry)
    in_dram = _place_in_dram(segment, layouts, claims, geometry)
    homes = {
        name: Home(layout, claims[name].start if name in claims else in_dram[name], name not in claims)
        for name, layout in layouts.items()
    }
    units, spans = _lower(segment, tasks, homes, claims, in_dram, geometry)
    return _assemble(segment, units, spans, layouts, in_dram, geometry)


def _list_tasks(segment: ChipSegment, geometry: Geometry, options: Options) -> list[Task]:
    tasks = []
    for index, layer in enumerate(segment.layers):
        chosen = options.for_layer(layer.name)
        for operation in layer.operations:
            tasks += [Task(part, index, chosen) for part in lowering.expand(operation, geometry, chosen)]
    return tasks


def _lay_out(segment: ChipSegment, tasks: Sequence[Task], geometry: Geometry) -> dict[str, Layout]:
    tensors = [tensor for task in tasks for tensor in (*inputs_of(task.operation), task.operation.output)]
    ports = [port.tensor for port in (*segment.inputs, *segment.outputs)]
    layouts = {tensor.name: Layout(geometry, tensor.shape) for tensor in (*tensors, *ports)}
    for name in {port.tensor.name for port in segment.inputs} - {port.tensor.name for port in segment.outputs}:
        readers = [task for task in tasks for tensor in inputs_of(task.operation) if tensor.name == name]
        if len(readers) == 1 and isinstance(conv := readers[0].operation, Conv):
            fold = choose_fold(conv, geometry, readers[0].options.allocation == "even")
            layouts[name] = Layout(geometry, conv.input.shape, fold)
    return layouts


def _lives(tasks: Sequence[Task]) -> dict[str, tuple[int, int]]:
    """The first and last task that touches each tensor."""
    lives: dict[str, tuple[int, int]] = {}
    for index, task in enumerate(tasks):
        for tensor in (*inputs_of(task.operation), task.operation.output):
            lives[tensor.name] = lives.get(tensor.name, (index,))[0], index
    return lives


def _place_in_dram(
    segment: ChipSegment, layouts: Mapping[str, Layout], claims: Mapping[str, Claim], geometry: Geometry
) -> dict[str, int]:
    """Addresses among DRAM's tensors."""
    outside = {port.tensor.name for port in (*segment.inputs, *segment.outputs)} | set(segment.constants)
    addresses, address = {}, 0
    for name, layout in layouts.items():
        if name in outside or name not in claims:
            addresses[name] = address
            address += round_up(layout.words, geometry.dma_ports)
    return addresses


def _lower(
    segment: ChipSegment,
    tasks: Sequence[Task],
    homes: Mapping[str, Home],
    claims: Mapping[str, Claim],
    in_dram: Mapping[str, int],
    geometry: Geometry,
) -> tuple[list[Unit], list[Claim]]:
    """The jobs in order, and the tensors' claims with their times counted in jobs."""
    units: list[Unit] = []
    firsts, lasts = [], []

    def cover_layers(count: int) -> None:
        """A layer with no operation still has its mark."""
        units.extend(Unit(Job(geometry), layer) for layer in range(units[-1].layer + 1 if units else 0, count))

    for index, task in enumerate(tasks):
        cover_layers(task.layer)
        room = max(
            (end - start for start, end in gaps(claims.values(), index, index, geometry.buffer_words)), default=0
        )
        try:
            jobs = lowering.lower(task.operation, Context(geometry, task.options, homes, room))
        except FitError as error:
            raise FitError(f"layer {segment.layers[task.layer].name!r}: {error}") from None
        firsts.append(len(units))
        units += [Unit(job, task.layer) for job in jobs]
        lasts.append(len(units) - 1)
    cover_layers(max(len(segment.layers), 1))
    for name, claim in claims.items():
        if name in in_dram:
            move = Move(in_dram[name], claim.start, homes[name].layout.words)
            if tasks[claim.first].operation.output.name == name:
                units[lasts[claim.first]].saves.append(move)
            else:
                units[firsts[claim.first]].loads.append(move)
    return units, [claim._replace(first=firsts[claim.first], last=lasts[claim.last]) for claim in claims.values()]


def _assemble(
    segment: ChipSegment,
    units: Sequence[Unit],
    claims: Sequence[Claim],
    layouts: Mapping[str, Layout],
    in_dram: Mapping[str, int],
    geometry: Geometry,
) -> Compiled:
    # A stream reads whole tiles, past the edges of its tensor too, so DRAM has margins that hold those reads.
    reaches = [
        (unit, TENSORS in start.factors, start.bounds()[0] + before, start.bounds()[1] + after)
        for unit in units
        for start, before, after in unit.job.reaches
    ]
    linked = link(units, claims, max((-low for _, tensor, low, _ in reaches if tensor), default=0), geometry)
    names = tuple(layer.name for layer in segment.layers) or ("",)
    regions = [Region("instructions", 0, linked.code_words, partial(_code_bytes, linked.instructions))]
    regions += [
        Region(f"weights of {names[unit.layer]}", unit.constants, unit.job.constant_words, unit.job.constants)
        for unit in units
        if unit.job.constant_words
    ]
    for name, address in in_dram.items():
        content = partial(_constant_bytes, segment, name, layouts[name]) if name in segment.constants else None
        regions.append(Region(name, linked.tensors + address, layouts[name].words, content))
    ends = [region.address + region.words for region in regions]
    ends += [(linked.tensors if tensor else unit.constants) + high + 1 for unit, tensor, _, high in reaches]

    def placed(tensor: Tensor) -> Placed:
        return Placed(linked.tensors + in_dram[tensor.name], layouts[tensor.name], tensor.scale, tensor.zero_point)

    inputs, outputs = ({p.tensor.name: placed(p.tensor) for p in ports} for ports in (segment.inputs, segment.outputs))
    dram_bytes = (round_up(max(ends), geometry.dma_ports) + 2 * geometry.dma_ports) * geometry.word_bytes
    binary = Binary(
        geometry, tuple(linked.instructions), tuple(linked.layer_of), names, tuple(regions), inputs, outputs, dram_bytes
    )
    jobs: list[list[Job]] = [[] for _ in names]
    for unit in units:
        jobs[unit.layer].append(unit.job)
    return Compiled(segment, binary, tuple(map(tuple, jobs)), linked.serves, linked.bodies)


def _code_bytes(instructions: Sequence[machine.Instruction]) -> Array:
    return np.frombuffer(machine.encode(instructions), np.uint8)


def _constant_bytes(segment: ChipSegment, name: str, layout: Layout) -> Array:
    values = segment.constants[name]
    assert values is not None
    return layout.pack(values, np.zeros(layout.words * layout.geometry.word_bytes, np.int8))
