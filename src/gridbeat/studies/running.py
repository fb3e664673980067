"""Runs the points of a sweep that its file does not hold yet."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gridbeat import api
from gridbeat.errors import InputError
from gridbeat.pareto import on_front
from gridbeat.studies.plan import Point, plan
from gridbeat.studies.table import FIGURES, Row, Table
from gridbeat.studies.workers import on_cluster, on_processes


def sweep(
    models: api.PathLike | Sequence[api.PathLike],
    vary: Mapping[str, Iterable[Any]],
    out: api.PathLike | None = None,
    *,
    chip: api.ChipLike = "edge",
    overrides: Mapping[str, object] | None = None,
    input: api.PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> list[Row]:
    """A row for each model and each combination of the values in `vary`, with figures for one inference.

    Rows go to the CSV file `out` as they finish, and those that it holds already are not computed again.
    `input` is the samples for spiking networks. Other options are those of `compile`.
    """
    if jobs is not None and (scheduler or jobs < 1):
        raise InputError("--jobs is a number of local processes, above zero; leave it out with --scheduler")
    paths = [Path(models)] if isinstance(models, str | os.PathLike) else [Path(model) for model in models]
    points = plan(paths, vary, chip, overrides or {}, Path(input) if input else None, options)
    table = Table(Path(out), list(vary)) if out else None
    figures = table.finished(point.key for point in points) if table else {}
    rows = {point.key: _row(point, figures[point.key]) for point in points if point.key in figures}
    left = [point for point in points if point.key not in rows]
    if table:
        table.rewrite(rows.values())
    if progress:
        progress(len(rows), len(points))

    with closing(on_cluster(left, scheduler) if scheduler and left else on_processes(left, jobs)) as finishing:
        for point, found in finishing:
            rows[point.key] = _row(point, found)
            if table:
                table.append(rows[point.key])
            if progress:
                progress(len(rows), len(points))

    ordered = [rows[point.key] for point in points]
    _mark_fronts(ordered)
    if table:
        table.rewrite(ordered)
    return ordered


def _row(point: Point, figures: Mapping[str, Any]) -> Row:
    return {"model": point.subject.name, **point.varied, **dict.fromkeys(FIGURES), **figures, "point": point.key}


def _mark_fronts(rows: list[Row]) -> None:
    by_model = defaultdict(list)
    for row in rows:
        row["pareto"] = False
        if not row["error"]:
            by_model[row["model"]].append(row)
    for own in by_model.values():
        for row, best in zip(own, on_front(own), strict=True):
            row["pareto"] = best
