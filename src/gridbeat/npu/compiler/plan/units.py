"""Puts each group's jobs together with the transfers of their tensors."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Builder, Expression, Job, Node, Op, Region, Ring, Stage, Unit, Value
from gridbeat.npu.compiler.plan.bands import Need, band_of, input_need, is_windowed
from gridbeat.npu.compiler.plan.context import Band, Context
from gridbeat.npu.compiler.plan.grouping import Group
from gridbeat.npu.compiler.plan.hoisting import hoist_constants
from gridbeat.npu.compiler.plan.homes import Homes
from gridbeat.npu.compiler.plan.job import table_room, workspace_words
from gridbeat.npu.compiler.plan.layouts import Extent, Layout, planes_of, transfer_fields, whole_planes
from gridbeat.npu.compiler.plan.lowering import lower
from gridbeat.npu.compiler.plan.rough import Rough
from gridbeat.npu.compiler.plan.tasks import Addition, Task
from gridbeat.npu.compiler.plan.tensors import Stored
from gridbeat.npu.graph import Conv, Operation, Pool
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry


@dataclass(frozen=True)
class UnitWriter:
    geometry: Geometry
    layer_names: Sequence[str]
    tasks: Sequence[Task]
    roughs: Sequence[Rough]
    slices: Sequence[int]
    tensors: Mapping[str, Stored]
    homes: Homes

    def units(self, number: int, group: Group) -> list[Unit]:
        room = self.homes.room(number, self.geometry)
        units = [self._banded(number, group, room)] if group.banding else self._plain(group.first, room)
        for index in range(group.first, group.last + 1):
            task = self.tasks[index]
            for name in dict.fromkeys(tensor.name for tensor in (*task.inputs, task.output)):
                stored = self.tensors[name]
                if name not in self.homes.in_buffer or not stored.in_dram:
                    continue
                ends = self.homes.in_dram[name], self.homes.in_buffer[name], stored.pixels, stored.channels, task.layer
                if stored.writers[-1:] == [index]:
                    units[-1].body.append(self._save(*ends))
                elif not stored.writers and stored.readers[0] == index:
                    units[0].loads.append(self._load(*ends))
        return units

    def _load(self, source: Layout, target: Layout, pixels: int, channels: int, layer: int, ahead: bool = False) -> Op:
        fields = whole_planes(source, planes_of(channels, self.geometry), pixels, target.plane_stride, self.geometry)
        fields["buffer"] = target.area.next_start if ahead and isinstance(target.area, Ring) else target.start
        return Op(machine.Load, fields, (), (Region(target.area, age=-ahead),), layer)

    def _save(self, target: Layout, source: Layout, pixels: int, channels: int, layer: int) -> Op:
        g = self.geometry
        extents = Extent(planes_of(channels, g), target.plane_stride), Extent(pixels, target.pixel_stride)
        whole_slots = channels % g.slot_channels == 0 or pixels == 1 == self.tensors[target.area.name].pixels
        if whole_slots and source.plane_stride == pixels * g.slot_words:
            fields = transfer_fields(target, target.start, extents, g)
            left = fields.get("blocks", 1) * target.width
        else:
            fields, left = (
                transfer_fields(target, target.start, extents, g, source.plane_stride),
                channels * ELEMENT.bytes,
            )
        fields.update(buffer=source.start, length_left=fields["length"], lines_left=fields.get("lines", 1))
        return Op(machine.Save, {**fields, "bytes_left": left}, (Region(source.area),), (), layer)

    def _lower(self, task: Task, operation: Operation, addition: Addition | None, room: int, **given: Any) -> list[Job]:
        g, table = self.geometry, task.table if task.tables else None
        room -= table_room(g) if table else 0
        context = Context(g, task.options, task.layer, room=room, table=table, block=task.block, **given)
        try:
            return lower(operation, addition, context)
        except FitError as error:
            raise FitError(f"layer {self.layer_names[task.layer]!r}: {error}") from None

    def _plain(self, index: int, room: int) -> list[Unit]:
        task, homes = self.tasks[index], self.homes
        layouts = {tensor.name: homes.whole(tensor.name) for tensor in task.inputs}
        target = homes.whole(task.output.name).moved(task.first_plane)
        jobs = self._lower(
            task, task.operation, task.addition, room, layouts=layouts, target=target, slices=self.slices[index]
        )
        return [Unit(job.layer, [job], [job], opening=int(job.streams)) for job in jobs]

    def _banded(self, number: int, group: Group, room: int) -> Unit:
        """The next band is loaded while this one is computed, so the last, which has no next, stands apart."""
        assert group.banding is not None
        needs, height, stages = group.banding.needs, group.height, self.homes.bands[number]
        image, band = Axis(group.banding.images), Axis(group.bands)

        def in_whole(name: str, need: Need, number: Value) -> Layout:
            first = image * (self.tensors[name].pixels // image.count) + number * (need.pace * height) + need.first
            plane = self.tasks[group.last].first_plane if name == self.tasks[group.last].output.name else 0
            return self.homes.whole(name).moved(plane, first)

        def layout(name: str, need: Need) -> Layout:
            return (
                stages[name].moved(0, need.first - needs[name].first)
                if name in stages
                else in_whole(name, need, band * 1)
            )

        jobs: list[Job] = []
        for index in range(group.first, group.last + 1):
            task = self.tasks[index]
            output = needs[task.output.name]
            own = input_need(task, output)
            assert own is not None
            layouts = {t.name: layout(t.name, own) for t in task.inputs[: 1 if task.addition else None]}
            operation, addition = band_of(task, output.count(height))
            if addition:
                addition, addend = _with_own_name(addition)
                layouts[addition.operation.terms[1].input.name] = layout(addend, output)
            later = sum(rough.constant_words for rough in self.roughs[index + 1 : group.last + 1])
            given = {
                "layouts": layouts,
                "target": layout(task.output.name, output),
                "band": _rows(task, own, band * height),
            }
            left = room - sum(map(workspace_words, jobs))
            jobs += self._lower(task, operation, addition, max(left - later, left // 2), slices=0, **given)
        if sum(map(workspace_words, jobs)) > room:
            raise FitError("the jobs of a group do not fit the buffer together")

        last = self.tasks[group.last]
        loaded = [name for name in group.staged if name != last.output.name]

        def loads(number: Value, ahead: bool) -> list[Node]:
            sizes = ((name, needs[name].count(height), self.tensors[name].channels) for name in loaded)
            return [
                self._load(in_whole(name, needs[name], number), stages[name], pixels, channels, jobs[0].layer, ahead)
                for name, pixels, channels in sizes
            ]

        saves: list[Node] = []
        if (name := last.output.name) in stages:
            sizes = needs[name].count(height), last.operation.output.channels
            saves.append(self._save(in_whole(name, needs[name], band * 1), stages[name], *sizes, last.layer))
        rings = [each.area for each in stages.values() if isinstance(each.area, Ring)]
        unit = Unit(jobs[0].layer, [], jobs)
        code = Builder(unit.body)
        once = hoist_constants(jobs[0]) if len(jobs) == 1 else []
        if image.count > 1:
            code.nodes += once
            code.emit(machine.Wait)
        with code.loop(image):
            code.nodes += [*loads(0, ahead=False), *(once if image.count == 1 else [])]
            if repeated := band.count - bool(loaded):
                if repeated > 1:
                    code.emit(machine.Wait)
                with code.rounds(band, 0, repeated):
                    code.nodes += _staged(rings, [*loads(band * 1 + 1, ahead=True), *jobs, *saves])
            opening = len(unit.body)
            if loaded:
                with code.rounds(band, repeated, 1):
                    code.nodes += _staged(
                        rings, [*(job.again() if repeated else job for job in jobs), *map(copy, saves)]
                    )
        streams = any(job.streams for job in jobs)
        unit.opening = len(unit.body) if streams or (loaded and image.count > 1) else opening if loaded else 0
        for job in jobs:
            job.mapping += f", in {group.bands} bands" + " with its neighbours" * bool(group.inside)
        return unit


def _staged(rings: list[Ring], nodes: list[Node]) -> list[Node]:
    for ring in rings:
        nodes = [Stage(ring, nodes)]
    return nodes


def _with_own_name(addition: Addition) -> tuple[Addition, str]:
    """A convolution may add its own input, of which it then needs other rows."""
    own, other = addition.operation.terms
    renamed = replace(other, input=replace(other.input, name=f"{other.input.name}/addend"))
    return addition._replace(operation=replace(addition.operation, terms=(own, renamed))), other.input.name


def _rows(task: Task, need: Need, units_done: Expression) -> Band | None:
    operation = task.operation
    if not (isinstance(operation, Conv | Pool) and is_windowed(operation)):
        return None
    _, height, width, _ = operation.input.shape
    slots = width // task.block
    return Band(units_done * (need.pace // slots) + need.first // slots, height)
