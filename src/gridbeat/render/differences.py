"""A comparison of two reports, as the terminal and the page both show it."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from gridbeat.comparison import Comparison, Difference, LayerDifference
from gridbeat.render.explain import CAUSES
from gridbeat.render.svg import Chart, Scale
from gridbeat.render.terminal import print_list, table_of, width_of
from gridbeat.render.words import counted, figure, printable, shortened, told_apart

LAYERS_SHOWN = 10
"""In the terminal, for time and for energy each."""
NAME_WIDTH = 40
"""The least that a layer's name is given before A's and B's own cycles are left out."""
TOTALS = {
    "time_us": "time us",
    "cycles": "cycles",
    "energy_uj": "energy uJ (estimate)",
    "area_mm2": "area mm2 (estimate)",
}


@dataclass(frozen=True)
class Section:
    title: str
    columns: Sequence[str]
    rows: list[list[str]]
    """The first cell of each is its name."""


def setting(comparison: Comparison) -> str:
    return "A is {}, and B is {}".format(*comparison.names)


def _label(name: str) -> str:
    return CAUSES[name].label if name in CAUSES else name


def _parts(comparison: Comparison) -> list[Difference]:
    """By names that are no cause's: the buffer takes energy, and its port time."""
    names = {"dram": "DRAM", "buffer": "shared buffer"}
    return [
        each.model_copy(update={"name": names.get(each.name, each.name.replace("_", " "))}) for each in comparison.parts
    ]


def _signed(change: float) -> str:
    return "+" * (change > 0) + figure(change)


def verdicts(comparison: Comparison) -> list[str]:
    return [
        _verdict("time", "us", comparison.totals["time_us"], comparison.causes),
        _verdict("energy", "uJ", comparison.totals["energy_uj"], _parts(comparison)),
    ]


def _verdict(what: str, unit: str, total: Difference, shares: list[Difference]) -> str:
    if not total.change:
        return f"B takes the same {what} as A."
    ratio = f", {total.b / total.a:.2f} times A's" if total.a else ""
    text = f"B takes {figure(abs(total.change))} {unit} {'more' if total.change > 0 else 'less'} {what}{ratio}."
    along = [each for each in shares if each.change / total.change >= 0.1][:3]
    against = [each for each in shares if each.change / total.change <= -0.1][:2]
    for opening, some in ("Most of that", along), ("Against it", against):
        if some:
            text += f" {opening}: {', '.join(f'{_label(each.name)} {_signed(each.change)}' for each in some)} {unit}."
    return text


def sections(comparison: Comparison) -> list[Section]:
    """All but the layers'."""

    def rows(differences: Sequence[Difference]) -> list[list[str]]:
        return [
            [TOTALS.get(each.name) or _label(each.name), figure(each.a), figure(each.b), _signed(each.change)]
            for each in differences
        ]

    keys = [
        [key, *(str(each).lower().removesuffix(".0") for each in values)] for key, values in comparison.keys.items()
    ]
    sides = "A", "B", "B - A"
    return [
        Section("What differs", ["key", "A", "B"], keys or [["nothing in the chips", "", ""]]),
        Section("One inference", ["figure", *sides], rows(list(comparison.totals.values()))),
        Section("Time by cause, us", ["cause", *sides], rows(comparison.causes)),
        Section("Energy by part, uJ", ["part", *sides], rows(_parts(comparison))),
    ]


def layer_section(layers: Sequence[LayerDifference], rest: Sequence[LayerDifference] = ()) -> Section:
    """`rest` share a row, so that the columns still add up."""

    def cells(name: str, some: Sequence[LayerDifference], cause: str | None) -> list[str]:
        a, b = sum(each.cycles.a for each in some), sum(each.cycles.b for each in some)
        time, energy = sum(each.time_us.change for each in some), sum(each.energy_uj.change for each in some)
        counts = f"{a:,.0f}", f"{b:,.0f}", f"{b - a:+,.0f}" if a != b else "0"
        return [name, *counts, _signed(time), _signed(energy), _label(cause) if cause else "-"]

    rows = [cells(each.name, [each], each.cause) for each in layers]
    rows += [cells(counted(len(rest), "other layer"), rest, None)] if rest else []
    changes = "B - A cycles", "B - A us", "B - A uJ"
    return Section("Layers", ["layer", "cycles A", "cycles B", *changes, "mostly"], rows)


def by_time(comparison: Comparison) -> list[LayerDifference]:
    return sorted(comparison.layers, key=lambda each: -abs(each.time_us.change))


def print_comparison(comparison: Comparison, console: Console) -> None:
    console.print(Text(printable(setting(comparison)), "bold"), soft_wrap=True)
    shown, layers = sections(comparison), by_time(comparison)
    if layers:
        costly = sorted(layers, key=lambda each: -abs(each.energy_uj.change))[: LAYERS_SHOWN // 2]
        named = {id(each) for each in (*layers[:LAYERS_SHOWN], *costly)}
        shown.append(
            layer_section(*([each for each in layers if (id(each) in named) == side] for side in (True, False)))
        )
    for section in shown:
        _print_section(section, console)
    print_list("Why", verdicts(comparison), console)
    print_list("Warnings", comparison.warnings, console, "bold yellow")


def _print_section(section: Section, console: Console) -> None:
    columns = {heading: [row[index] for row in section.rows] for index, heading in enumerate(section.columns)}
    names = columns.pop(section.columns[0])
    if width_of(columns) + min(max(map(len, names), default=0), NAME_WIDTH) > console.width:
        columns = {heading: cells for heading, cells in columns.items() if heading not in ("cycles A", "cycles B")}
    names = told_apart(names, max(console.width - width_of(columns), 12))
    console.print(Text(f"\n{section.title}", "bold"))
    console.print(table_of([section.columns[0], *columns], zip(names, *columns.values(), strict=True), [0]))


def layer_chart(comparison: Comparison, figure_name: str, unit: str) -> Chart:
    changes = [getattr(layer, figure_name).change for layer in comparison.layers]
    chart = Chart(f"B less A in each layer, {unit}", 200)
    low, high = min(0, *changes), max(0, *changes)
    y = Scale(low, high if high > low else 1, 176, 8)
    chart.axis_y(y, f"B - A, {unit}")
    chart.add("text", "middle", "layers, in order", x=50, y=194)
    pitch = min(100 / len(changes), 8)
    for index, (layer, change) in enumerate(zip(comparison.layers, changes, strict=True)):
        top, bottom = y(max(change, 0)), y(min(change, 0))
        tip = f"{shortened(layer.name, 60)}: {_signed(change)} {unit}"
        chart.rect("dram" if change > 0 else "useful", (index + 0.1) * pitch, top, 0.8 * pitch, bottom - top, tip)
    return chart
