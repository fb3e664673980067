"""Where in a job's run each of its instructions comes, counted in instructions of each engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Area, Job, Loop, Node, Op, Region, Ring, Stage

Counts = Sequence[int]
"""A number of instructions for each engine."""
ENGINES = range(len(machine.Engine))


@dataclass(eq=False, slots=True)
class Frame:
    """A loop, and the instructions of one round."""

    loop: Loop
    round: Counts = ()


@dataclass(eq=False, slots=True)
class Turn:
    """A `Stage` inside `frames`, with the instructions before the start and the end of its first run."""

    frames: tuple[Frame, ...]
    start: Counts
    end: Counts = ()


@dataclass(eq=False, slots=True)
class Visit:
    """An instruction inside `frames`, with the instructions before its first run."""

    op: Op
    engine: int
    frames: tuple[Frame, ...]
    first: Counts

    @property
    def runs(self) -> int:
        return prod(frame.loop.count for frame in self.frames)

    def last(self, engine: int, depth: int = 0) -> int:
        """The engine's instructions before its last run in the first round of the outermost `depth` loops."""
        count = self.first[engine]
        for frame in self.frames[depth:]:
            count += (frame.loop.count - 1) * frame.round[engine]
        return count


@dataclass(eq=False, slots=True)
class Use:
    visit: Visit
    region: Region
    writes: bool
    turn: Turn | None
    """For a ring of the job's own."""


@dataclass(eq=False)
class Survey:
    visits: list[Visit] = field(default_factory=list)
    uses: dict[Area, list[Use]] = field(default_factory=dict)
    turns: dict[Ring, list[Turn]] = field(default_factory=dict)
    total: list[int] = field(default_factory=lambda: [0] * len(ENGINES))


def survey_of(job: Job) -> Survey:
    survey = Survey()
    _walk(job.body, (), {}, survey)
    return survey


def _walk(nodes: list[Node], frames: tuple[Frame, ...], turning: dict[Area, Turn], survey: Survey) -> None:
    total = survey.total
    for node in nodes:
        if isinstance(node, Op):
            if node.kind.engine is None:
                continue
            visit = Visit(node, int(node.kind.engine), frames, tuple(total))
            survey.visits.append(visit)
            for regions, writes in ((node.reads, False), (node.writes, True)):
                for region in regions:
                    use = Use(visit, region, writes, turning.get(region.area))
                    survey.uses.setdefault(region.area, []).append(use)
            total[visit.engine] += 1
        elif isinstance(node, Stage):
            turning[node.ring] = turn = Turn(frames, tuple(total))
            survey.turns.setdefault(node.ring, []).append(turn)
            _walk(node.body, frames, turning, survey)
            turn.end = tuple(total)
        elif isinstance(node, Loop):
            frame, start = Frame(node), tuple(total)
            _walk(node.body, (*frames, frame), turning, survey)
            frame.round = [end - begin for begin, end in zip(start, total, strict=True)]
            total[:] = [begin + node.count * each for begin, each in zip(start, frame.round, strict=True)]
