"""Computes the points that a study's file does not hold yet. Sweeps and searches differ only in which they ask for."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gridbeat import api
from gridbeat.pareto import on_front
from gridbeat.render import fronts
from gridbeat.render.words import counted, printable
from gridbeat.studies.plan import Point, Space
from gridbeat.studies.requirements import Requirement, binding, requirements
from gridbeat.studies.table import Row, Table, row_of
from gridbeat.studies.version import this_version
from gridbeat.studies.workers import DIED, Workers, workers_for

Progress = Callable[[int, int], None]

log = logging.getLogger("gridbeat")


class Rows(list[Row]):
    """A study's rows. A notebook shows them as its page."""

    view: fronts.View
    kept: int
    """How many came from the file."""

    def _repr_html_(self) -> str:
        from gridbeat.render.page import framed, sweep_page

        return framed(sweep_page(self.view))


class Study:
    """While it is open, each row goes to the file as it finishes."""

    def __init__(
        self, space: Space, wanted: Sequence[Requirement], out: api.PathLike | None, workers: Workers, keep_old: bool
    ) -> None:
        self.space, self.wanted, self._workers, self._keep_old = space, wanted, workers, keep_old
        self._table = Table(Path(out), space) if out else None
        self.rows: dict[str, Row] = dict(self._table.rows) if self._table else {}
        self._computed: set[str] = set()

    def __enter__(self) -> "Study":
        if table := self._table:
            old = 0 if self._keep_old else sum(row["version"] != this_version() for row in self.rows.values())
            reasons = {"from another version of gridbeat": old, "whose figures cannot be read": table.unreadable}
            if again := " and ".join(f"{counted(count, 'row')} {why}" for why, count in reasons.items() if count):
                log.warning(
                    printable(
                        f"{table.path} has {again}, to be computed again. {table.keep_copy()} keeps the old file."
                    )
                )
            elif table.rehashed:
                unchecked = (
                    f"{counted(table.rehashed, 'old row')} cannot be checked against this chip and these options"
                )
                log.warning(printable(f"{table.path}: {unchecked}. {table.keep_copy()} keeps the old file."))
            table.rewrite(self.rows.values())
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()
        if self._table and self._computed:  # appending leaves an old row beside its new one
            self._table.rewrite(self.rows.values())

    def is_finished(self, key: str) -> bool:
        if key in self._computed or key not in self.rows:
            return key in self._computed
        row = self.rows[key]
        return row["error"] != DIED and (self._keep_old or row["version"] == this_version())

    def compute(self, points: Sequence[Point], progress: Callable[[int], None]) -> None:
        """`progress` is told how many of these points are finished."""
        left = [point for point in points if not self.is_finished(point.key)]
        progress(len(points) - len(left))
        for done, (point, figures) in enumerate(self._workers.run(left), len(points) - len(left) + 1):
            self.rows[point.key] = row_of(point, figures)
            self._computed.add(point.key)
            if self._table:
                self._table.append(self.rows[point.key])
            progress(done)

    def conclude(self, title: str, first: Iterable[str]) -> Rows:
        """The finished rows, judged and written. The points in `first` lead."""
        self.rows = {key: self.rows[key] for key in first} | self.rows
        rows = Rows(row for key, row in self.rows.items() if self.is_finished(key))
        by_model = defaultdict(list)
        for row in rows:
            unmet = [] if row["error"] else [str(each) for each in self.wanted if each.miss(row)]
            row.update(pareto=False, unmet=" ".join(unmet) or None)
            if not row["error"] and not unmet:
                by_model[row["model"]].append(row)
        for own in by_model.values():
            for row, best in zip(own, on_front(own), strict=True):
                row["pareto"] = best
        if self._table:
            self._table.rewrite(self.rows.values())
        varied = list(self.space.axes)
        flags = [*self.space.flags, *(word for each in self.wanted for word in ("--require", str(each)))]
        binds = binding(self.wanted, fronts.whole_chips(rows, varied, len(self.space.subjects)), varied)
        rows.view = fronts.View(title, list(rows), varied, flags, this_version(), binds)
        rows.kept = len(rows) - len(self._computed)
        return rows


def sweep(
    models: api.PathLike | Sequence[api.PathLike],
    vary: Mapping[str, Iterable[Any]],
    out: api.PathLike | None = None,
    *,
    require: str | Iterable[str] = (),
    chip: api.ChipLike = "edge",
    overrides: Mapping[str, object] | None = None,
    input: api.PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_old: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Rows:
    """A row for each model and each combination of the values in `vary`, with figures for one inference.

    Rows go to the CSV file `out` as they finish, and those that it holds already are not computed again, unless
    they are from another version and `keep_old` is false. Only rows that meet `require`, such as "time_us<=100",
    can be on the front. `input` is the samples for spiking networks. Other options are those of `compile`.
    """
    space = Space(models, vary, chip, overrides or {}, input, options)
    points = list(space.grid.values())
    with Study(space, requirements(require, space), out, workers_for(jobs, scheduler), keep_old) as study:
        study.compute(points, lambda done: progress(done, len(points)) if progress else None)
        return study.conclude("Sweep", space.grid)
