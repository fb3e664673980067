"""Each layer's row of the report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gridbeat.npu import machine, timing
from gridbeat.npu.accounting.activity import activities
from gridbeat.npu.compiler import Compiled
from gridbeat.npu.compiler.job import Job
from gridbeat.npu.graph import Layer
from gridbeat.npu.machine import Activity
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.report import LOST_CAUSES, NPU_EVENTS, LayerReport


@dataclass
class _Tally:
    events: Counter[str] = field(default_factory=Counter)
    lost: dict[str, float] = field(default_factory=lambda: dict.fromkeys(LOST_CAUSES, 0.0))
    rows: Counter[int] = field(default_factory=Counter)
    rows_used: int = 0
    busiest: int = 0
    """Cycles of each job's busiest engine."""
    loop_control: int = 0


def with_runs(instructions: tuple[machine.Instruction, ...]) -> Iterator[tuple[machine.Instruction, int]]:
    """Each instruction, and how often it runs."""
    runs = [1]
    for instruction in instructions:
        yield instruction, runs[-1]
        if isinstance(instruction, machine.Repeat):
            runs.append(runs[-1] * instruction.count)
        elif isinstance(instruction, machine.Step) and instruction.closes:
            runs.pop()


def _count_compute(instruction: machine.Instruction, activity: Activity, job: Job, tally: _Tally) -> None:
    """Shares out the cycles of a compute instruction. Those with a product in every PE count as padding for now."""
    i, g = instruction, job.geometry
    busy, after = i.duration(g)
    if isinstance(i, machine.Multiply):
        working = i.tiles * i.products(g.slot_channels)
        filled = sum(activity.row_tiles) * i.products(g.slot_channels)
        tally.rows_used = max(tally.rows_used, i.rows)
    elif isinstance(i, machine.Chain):
        streaming = 2 * i.strips * i.strip_rows * i.strip_width
        working, filled = i.groups * streaming, sum(activity.tiles) * streaming * i.length
        tally.rows.update({index: tiles * i.length for index, tiles in enumerate(activity.tiles)})
        tally.rows_used = max(tally.rows_used, i.length)
    else:
        tally.lost["vector"] += activity.runs * (busy + after)
        return
    in_rows = filled / (g.processors * g.rows)
    tally.lost["fill_drain"] += activity.runs * (busy - working)
    tally.lost["idle_rows"] += activity.runs * working - in_rows
    tally.lost["idle_columns"] += in_rows * (1 - job.column_share)
    tally.lost["padding"] += in_rows * job.column_share


def _count_job(job: Job, tally: _Tally) -> None:
    g, drain = job.geometry, 0
    busy: Counter[machine.Engine | None] = Counter()
    done = list(activities(job))
    kinds = {type(instruction) for instruction, _ in done}
    for instruction, activity in done:
        tally.events.update(instruction.events(g, activity))
        duration = instruction.duration(g)
        busy[instruction.engine] += activity.runs * duration.busy
        if instruction.engine is machine.Engine.COMPUTE:
            _count_compute(instruction, activity, job, tally)
            drain = duration.latency
        elif isinstance(instruction, machine.Store) and machine.Multiply in kinds:
            tally.rows.update(dict(enumerate(activity.row_tiles)))
    tally.lost["fill_drain"] += drain if kinds & {machine.Multiply, machine.Chain} else 0
    tally.busiest += max(busy.values(), default=0)


def account(compiled: Compiled) -> list[LayerReport]:
    """For one run of the segment."""
    binary, g = compiled.binary, compiled.binary.geometry
    tallies = [_Tally() for _ in binary.layer_names]
    tallies[0].events.update(machine.Fetch(count=machine.BOOT_INSTRUCTIONS).events(g, Activity(1)))
    in_body = False
    for position, (instruction, runs) in enumerate(with_runs(binary.instructions)):
        tally = tallies[binary.layer_of[position]]
        tally.events["instructions"] += runs
        if instruction.engine is machine.Engine.DMA:
            served = tallies[compiled.serves.get(position, binary.layer_of[position])]
            served.events.update(instruction.events(g, Activity(runs)))
        if in_body:
            tally.loop_control += runs * instruction.control_cycles()
        else:
            tally.lost["control"] += instruction.control_cycles()
        if isinstance(instruction, machine.Wait):
            in_body = position in compiled.bodies
    timed = timing.schedule(binary)
    cycles = timed.layer_cycles
    reports = []
    for index, layer in enumerate(compiled.segment.layers):
        tally = tallies[index]
        for job in compiled.jobs[index]:
            _count_job(job, tally)
        tally.lost["dram"] = timed.waiting[index].dram
        reports.append(_report(layer, compiled.jobs[index], tally, cycles[index], g))
    return reports


def _report(layer: Layer, jobs: tuple[Job, ...], tally: _Tally, cycles: int, geometry: Geometry) -> LayerReport:
    g, lost = geometry, tally.lost
    useful = layer.macs / (g.processors * g.rows * g.cols)
    lost["padding"] = max(lost["padding"] - useful, 0)
    # What remains, the arrays spent waiting for the ports, or for instructions if those came slower than all else.
    waiting = max(cycles - useful - sum(lost.values()), 0)
    lost["control"] += min(max(tally.loop_control - tally.busiest, 0), waiting)
    whole = {cause: int(value + 1e-6) for cause, value in lost.items()}
    rest = cycles - round(useful) - sum(whole.values())
    whole["buffer" if rest >= 0 else max(whole, key=whole.__getitem__)] += rest
    processors = max(len(job.shares) for job in jobs)
    tally.events["processor_cycles"] = processors * cycles
    mapping = "; ".join(dict.fromkeys(job.mapping for job in jobs if job.mapping))
    return LayerReport(
        name=layer.name,
        kind=layer.kind,
        macs=layer.macs,
        cycles=cycles,
        utilization=useful / max(cycles, 1),
        processors_used=processors,
        columns_used=max(job.columns_used for job in jobs),
        rows=[tally.rows[index] for index in range(g.processors)],
        rows_used=tally.rows_used,
        mapping=mapping + ", through DRAM" * any(job.streams for job in jobs),
        lost_cycles=whole,
        events={name: tally.events[name] for name in NPU_EVENTS},
    )


def repeated(layer: LayerReport, samples: int, batch: int, pes: int) -> LayerReport:
    """The totals of `samples`. The copies that fill a short last batch are padding."""
    runs, macs = -(-samples // batch), layer.macs * samples // batch
    if not layer.cycles:
        return layer.model_copy(update={"macs": macs})
    lost = {cause: cycles * runs for cause, cycles in layer.lost_cycles.items()}
    lost["padding"] += round((layer.macs * runs - macs) / pes)
    totals = {
        "macs": macs,
        "cycles": layer.cycles * runs,
        "utilization": macs / (layer.cycles * runs * pes),
        "rows": [rows * runs for rows in layer.rows],
        "lost_cycles": lost,
        "events": {name: count * runs for name, count in layer.events.items()},
        "baseline_cycles": layer.baseline_cycles and layer.baseline_cycles * runs,
    }
    return layer.model_copy(update=totals)
