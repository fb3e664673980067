"""Puts each group's jobs together with the transfers of their tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gridbeat.errors import FitError
from gridbeat.npu.compiler.nest import Job, Unit
from gridbeat.npu.compiler.plan import transfers
from gridbeat.npu.compiler.plan.band_loop import BandLoop
from gridbeat.npu.compiler.plan.context import Context
from gridbeat.npu.compiler.plan.grouping import Group
from gridbeat.npu.compiler.plan.homes import Homes
from gridbeat.npu.compiler.plan.job import table_room
from gridbeat.npu.compiler.plan.lowering import lower
from gridbeat.npu.compiler.plan.rough import Rough
from gridbeat.npu.compiler.plan.tasks import Addition, Task
from gridbeat.npu.compiler.plan.tensors import Stored
from gridbeat.npu.graph import Operation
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
        g, members = self.geometry, slice(group.first, group.last + 1)
        room = self.homes.room(number, g)
        if group.banding:
            loop = BandLoop(number, group, self.tasks[members], self.tensors, self.homes, g)
            units = [loop.unit(loop.jobs(self._lower, [rough.constant_words for rough in self.roughs[members]], room))]
        else:
            units = self._plain(group.first, room)
        for index in range(group.first, group.last + 1):
            task = self.tasks[index]
            for name in dict.fromkeys(tensor.name for tensor in (*task.inputs, task.output)):
                stored = self.tensors[name]
                if name not in self.homes.in_buffer or not stored.in_dram:
                    continue
                dram, buffer, size = (
                    self.homes.in_dram[name],
                    self.homes.in_buffer[name],
                    (stored.pixels, stored.channels),
                )
                if stored.writers[-1:] == [index]:
                    units[-1].body.append(transfers.save(buffer, dram, *size, task.layer, g))
                elif not stored.writers and stored.readers[0] == index:
                    units[0].loads.append(transfers.load(dram, buffer, *size, task.layer, g))
        return units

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
