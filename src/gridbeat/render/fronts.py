"""A sweep's rows, grouped as the terminal and the page show them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.text import Text

from gridbeat.pareto import on_front
from gridbeat.render.explain import CAUSES
from gridbeat.render.terminal import print_list, table_of
from gridbeat.render.words import counted, figure, percent, printable

Row = Mapping[str, Any]

ROWS_SHOWN = 20
HEADINGS = ("cycles", "energy uJ (estimate)", "area mm2 (estimate)", "utilisation", "most lost to")


@dataclass(frozen=True)
class Group:
    title: str
    rows: list[Row]
    """The points that worked, the fastest first."""

    @property
    def front(self) -> list[Row]:
        return [row for row in self.rows if row["pareto"]]


def groups(rows: Sequence[Row], varied: Sequence[str]) -> list[Group]:
    """One for each model, and for several models one of their sums: which chip suits the set."""
    by_model, by_chip = defaultdict(list), defaultdict(list)
    for row in rows:
        if not row["error"]:
            by_model[row["model"]].append(row)
            by_chip[tuple(row[key] for key in varied)].append(row)
    found = list(by_model.items())
    if len(by_model) > 1:
        sums = [_summed(own) for own in by_chip.values() if len(own) == len(by_model)]
        marked = [row | {"pareto": best} for row, best in zip(sums, on_front(sums), strict=True)]
        found.append((f"The {len(by_model)} models, one inference of each", list(marked)))
    return [Group(title, sorted(own, key=lambda row: row["cycles"])) for title, own in found if own]


def _summed(rows: list[Row]) -> dict[str, Any]:
    sums = {name: sum(row[name] for row in rows) for name in ("cycles", "energy_uj")}
    return {**rows[0], **sums, "area_mm2": max(row["area_mm2"] for row in rows), "utilization": None, "main_loss": None}


def settings(row: Row, varied: Sequence[str]) -> str:
    return ", ".join(f"{key}={row[key]}" for key in varied)


def cells(row: Row, varied: Sequence[str]) -> list[str]:
    """Under the varied keys and `HEADINGS`."""
    loss = CAUSES[row["main_loss"]].label if row["main_loss"] in CAUSES else "-"
    costs = f"{row['cycles']:,}", figure(row["energy_uj"]), figure(row["area_mm2"])
    return [*(str(row[key]) for key in varied), *costs, percent(row["utilization"]), loss]


def cautions(rows: Sequence[Row], varied: Sequence[str]) -> list[str]:
    failed = [row for row in rows if row["error"]]
    found = [f"{row['model']} failed at {settings(row, varied)}: {row['error']}" for row in failed[:3]]
    if len(failed) > len(found):
        found.append(f"{counted(len(failed), 'point')} failed in all; the error column gives each reason.")
    hosted = {row["model"]: row["host_layers"] for row in rows if row["host_layers"]}
    return found + [
        f"{model} has {counted(count, 'layer')} on the host, which its cycles leave out."
        for model, count in hosted.items()
    ]


def print_fronts(rows: Sequence[Row], varied: Sequence[str], console: Console) -> None:
    headings = [*(key.replace(".", ".\n") for key in varied), *(each.replace(" (", "\n(") for each in HEADINGS)]
    for group in groups(rows, varied):
        front = group.front
        last = min(len(front), ROWS_SHOWN) - 1
        shown = [front[index * (len(front) - 1) // max(last, 1)] for index in range(last + 1)]
        summary = f": {len(front):,} of {counted(len(group.rows), 'point')} on the Pareto front"
        spread = f", of which {len(shown)} are shown" if len(shown) < len(front) else ""
        console.print(Text.assemble("\n", (printable(group.title), "bold"), summary, spread))
        console.print(table_of(headings, (cells(row, varied) for row in shown)))
    print_list("Warnings", cautions(rows, varied), console, "bold yellow")
