"""The loop in which a group's tasks take turns on bands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Builder, Job, Node, Op, Ring, Stage, Unit, Value
from gridbeat.npu.compiler.plan import transfers
from gridbeat.npu.compiler.plan.bands import Need, band_of, input_need, is_windowed
from gridbeat.npu.compiler.plan.context import Band
from gridbeat.npu.compiler.plan.grouping import Group
from gridbeat.npu.compiler.plan.hoisting import hoist_constants
from gridbeat.npu.compiler.plan.homes import Homes
from gridbeat.npu.compiler.plan.job import workspace_words
from gridbeat.npu.compiler.plan.layouts import Layout
from gridbeat.npu.compiler.plan.tasks import Addition, Task
from gridbeat.npu.compiler.plan.tensors import Stored
from gridbeat.npu.graph import Conv, Pool
from gridbeat.npu.machine.geometry import Geometry


class BandLoop:
    """The next band is loaded while this one is computed, so the last, which has no next, stands apart."""

    def __init__(
        self, number: int, group: Group, tasks: Sequence[Task], tensors: Mapping[str, Stored], homes: Homes, g: Geometry
    ) -> None:
        assert group.banding is not None
        self._group, self._tasks, self._tensors, self._homes, self._geometry = group, tasks, tensors, homes, g
        self._needs, self._stages = group.banding.needs, homes.bands[number]
        self._image, self._band = Axis(group.banding.images), Axis(group.bands)
        self._loaded = [name for name in group.staged if name != tasks[-1].output.name]

    def jobs(self, lower: Callable[..., list[Job]], constant_words: Sequence[int], room: int) -> list[Job]:
        """All their constants stay in the buffer together, so each task leaves room for those of the later ones."""
        group = self._group
        jobs: list[Job] = []
        for index, task in enumerate(self._tasks):
            output = self._needs[task.output.name]
            own = input_need(task, output)
            assert own is not None
            layouts = {each.name: self._layout(each.name, own) for each in task.inputs[: 1 if task.addition else None]}
            operation, addition = band_of(task, output.count(group.height))
            if addition:
                addition, addend = _with_own_name(addition)
                layouts[addition.operation.terms[1].input.name] = self._layout(addend, output)
            left = room - sum(map(workspace_words, jobs))
            left = max(left - sum(constant_words[index + 1 :]), left // 2)
            given = {
                "layouts": layouts,
                "target": self._layout(task.output.name, output),
                "band": self._rows(task, own),
            }
            names = {tensor.name for tensor in (*task.inputs, task.output)}.intersection(group.staged)
            for job in lower(task, operation, addition, left, slices=0, **given):
                job.mapping += f", in {group.bands} bands" + " with its neighbours" * bool(group.inside)
                job.spills = any(not self._tensors[name].in_dram for name in names)
                jobs.append(job)
        if sum(map(workspace_words, jobs)) > room:
            raise FitError("the jobs of a group do not fit the buffer together")
        return jobs

    def unit(self, jobs: list[Job]) -> Unit:
        image, band, loads = self._image, self._band, bool(self._loaded)
        unit = Unit(jobs[0].layer, [], jobs)
        code, once = Builder(unit.body), hoist_constants(jobs[0]) if len(jobs) == 1 else []
        # Synchronising gives each of these waits what only the first round of the loop after it needs.
        if image.count > 1:
            code.nodes += once
            code.emit(machine.Wait)
        with code.loop(image):
            first_loads = self._loads(0, ahead=False)
            if image.count == 1:
                # With no register in them, they can go out before the unit's instructions have been fetched.
                for load in first_loads:
                    load.fields["buffer"] = load.writes[0].area.base * 1
                unit.loads += first_loads
            code.nodes += once if image.count == 1 else first_loads
            repeated = band.count - loads
            if repeated > 1:
                code.emit(machine.Wait)
            if repeated:
                with code.rounds(band, 0, repeated):
                    code.nodes += self._turn([*self._loads(band * 1 + 1, ahead=True), *jobs])
            if loads:
                unit.opening = len(unit.body)
                with code.rounds(band, repeated, 1):
                    code.nodes += self._turn([job.again() if repeated else job for job in jobs])
        if any(job.streams for job in jobs) or (loads and image.count > 1):
            unit.opening = len(unit.body)
        return unit

    def _in_whole(self, name: str, need: Need, band: Value) -> Layout:
        """A band's place in the whole tensor."""
        first = self._image * (self._tensors[name].pixels // self._image.count)
        first += band * (need.pace * self._group.height) + need.first
        last = self._tasks[-1]
        return self._homes.whole(name).moved(last.first_plane if name == last.output.name else 0, first)

    def _layout(self, name: str, need: Need) -> Layout:
        if name in self._stages:
            return self._stages[name].moved(0, need.first - self._needs[name].first)
        return self._in_whole(name, need, self._band * 1)

    def _rows(self, task: Task, need: Need) -> Band | None:
        operation = task.operation
        if not (isinstance(operation, Conv | Pool) and is_windowed(operation)):
            return None
        _, height, width, _ = operation.input.shape
        slots = width // task.block
        return Band(self._band * (self._group.height * need.pace // slots) + need.first // slots, height)

    def _loads(self, band: Value, ahead: bool) -> list[Op]:
        loads = []
        for name in self._loaded:
            need = self._needs[name]
            ends = self._in_whole(name, need, band), self._stages[name]
            size = need.count(self._group.height), self._tensors[name].channels
            loads.append(transfers.load(*ends, *size, self._tasks[0].layer, self._geometry, ahead))
        return loads

    def _turn(self, nodes: list[Node]) -> list[Node]:
        """One band's work and its save, in a stage of each ring."""
        last = self._tasks[-1]
        if (name := last.output.name) in self._stages:
            need = self._needs[name]
            ends = self._stages[name], self._in_whole(name, need, self._band * 1)
            size = need.count(self._group.height), last.operation.output.channels
            nodes.append(transfers.save(*ends, *size, last.layer, self._geometry))
        for layout in self._stages.values():
            if isinstance(layout.area, Ring):
                nodes = [Stage(layout.area, nodes)]
        return nodes


def _with_own_name(addition: Addition) -> tuple[Addition, str]:
    """A convolution may add its own input, of which it then needs other rows."""
    own, other = addition.operation.terms
    renamed = replace(other, input=replace(other.input, name=f"{other.input.name}/addend"))
    return addition._replace(operation=replace(addition.operation, terms=(own, renamed))), other.input.name
