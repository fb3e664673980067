"""A report for a person at a terminal. Counts are for one inference."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gridbeat.render.explain import CAUSES, USEFUL, breakdown, explain_advice, explain_model, is_folded, main_losses
from gridbeat.render.summary import CORE_COLUMNS, core_rows, figures, scope, setting
from gridbeat.render.words import compact, counted, percent, printable, told_apart
from gridbeat.report import LayerReport, Report

PIPE_WIDTH = 160
NAME_WIDTH = 20
"""The least that a layer's name is given before the causes are folded into one column."""


def plain_console(*, stderr: bool = False) -> Console:
    """One that reads no markup into users' names, and does not squeeze tables that go to a file."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = ()) -> Table:
    """Columns are numbers, set to the right, except those in `left`."""
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def width_of(columns: Mapping[str, Sequence[str]]) -> int:
    """With the gap before each column."""
    return sum(2 + max(map(cell_len, [*heading.split("\n"), *cells])) for heading, cells in columns.items())


def print_columns(columns: Mapping[str, Sequence[str]], console: Console) -> None:
    """A table that is too wide comes in parts, with its rows numbered, so that no figure breaks across lines."""
    parts = [dict(columns)]
    if width_of(columns) - 2 > console.width:
        numbers: dict[str, Sequence[str]] = {"#": [str(n) for n, _ in enumerate(next(iter(columns.values())), 1)]}
        parts = [dict(numbers)]
        for heading, cells in columns.items():
            if len(parts[-1]) > 1 and width_of(parts[-1] | {heading: cells}) - 2 > console.width:
                parts.append(dict(numbers))
            parts[-1][heading] = cells
    for index, part in enumerate(parts):
        console.line(index > 0)
        console.print(table_of(list(part), zip(*part.values(), strict=True)))


def print_report(report: Report, console: Console, *, details: bool = True) -> None:
    """The summary comes last, where it stays on the screen. `details` adds the row for each layer or core."""
    console.print(Text.assemble((printable(report.model), "bold"), f" on {setting(report)}"))
    if details and report.layers:
        console.out("", *_layers(report, console.width), sep="\n")
    if details and (cores := core_rows(report)):
        headings = [each.replace(" ", "\n", 1) for each in CORE_COLUMNS]
        console.line()
        print_columns(dict(zip(headings, zip(*cores, strict=True), strict=True)), console)
    if report.cycles and report.layers:
        spent = [
            (CAUSES[cause].label, f"{cycles / report.samples:,.0f}", percent(cycles / report.cycles))
            for cause, cycles in breakdown(report.layers).items()
        ]
        console.print("", table_of(["where the cycles went", "cycles", "share"], spent, left=[0]), sep="")
    print_list("Why it takes this long", explain_model(report), console)
    print_list("What would help (each is estimated)", explain_advice(report), console)
    summary = Table.grid(padding=(0, 2))
    summary.add_column()
    summary.add_column(justify="right", style="bold")
    for each in figures(report):
        summary.add_row(Text(each.label), Text(each.value), Text(each.detail))
    console.print(Text(f"\n{scope(report)}", "bold"), summary)
    print_list("Notes", report.notes, console)
    print_list("Warnings", report.warnings, console, "bold yellow")


def print_list(title: str, items: Sequence[str], console: Console, style: str = "bold") -> None:
    if items:
        console.print(Text(f"\n{title}", style))
    for item in items:
        console.print(Text(f"- {printable(item)}"), soft_wrap=True)


def _layers(report: Report, width: int) -> list[str]:
    layers, samples = report.layers, report.samples

    def each(count: int | None) -> str:
        return "-" if count is None else f"{count / samples:,.0f}"

    columns: dict[str, list[str]] = {"kind": [layer.kind for layer in layers]}
    if report.cycles is None:
        columns["multiply-adds"] = [each(layer.macs) for layer in layers]
    else:
        columns["cycles"] = [each(layer.cycles) for layer in layers]
        columns["limit"] = [each(layer.limit_cycles if layer.cycles else None) for layer in layers]
        if report.baseline:
            columns[f"baseline\n{report.baseline}"] = [each(layer.baseline_cycles) for layer in layers]
        columns["utili-\nsation"] = [percent(layer.utilization if layer.cycles else None) for layer in layers]
        columns["procs\nused"] = [str(layer.processors_used or "-") for layer in layers]
    if any(layer.float_error is not None for layer in layers):
        columns["float\nerror"] = [percent(layer.float_error) for layer in layers]

    lost = {
        _two_lines(CAUSES[cause].label): [_lost(layer, cause, samples) for layer in layers]
        for cause in breakdown(layers)
        if cause != USEFUL
    }
    if lost and width_of(columns | lost) + NAME_WIDTH > width:
        lost = {"most lost to": [_largest_loss(layer, samples) for layer in layers]}
    columns |= lost
    names = told_apart([layer.name for layer in layers], max(width - width_of(columns), 12))
    lines = _aligned({"layer": names} | columns, left=2)
    if report.cycles is not None and (folded := sum(is_folded(layer) for layer in layers)):
        lines.append(
            f"{counted(folded, 'layer')} of 0 cycles: the work is done as an earlier layer stores its results."
        )
    return lines


def _aligned(columns: dict[str, list[str]], left: int) -> list[str]:
    """As `table_of` would set columns that are known to fit. That takes as long as compiling the layers does."""
    padded = []
    for index, (heading, cells) in enumerate(columns.items()):
        texts = [*["", *heading.split("\n")][-2:], *cells]
        width = max(map(cell_len, texts))
        gaps = (" " * (width - cell_len(text)) for text in texts)
        padded.append([text + gap if index < left else gap + text for text, gap in zip(texts, gaps, strict=True)])
    upper, lower, *rows = ("  ".join(cells) for cells in zip(*padded, strict=True))
    return [line.rstrip() for line in (upper, lower, "─" * cell_len(lower), *rows) if line.strip()]


def _two_lines(label: str) -> str:
    return "\n".join(label.replace(" and", ",").rsplit(" ", 1))


def _lost(layer: LayerReport, cause: str, samples: int) -> str:
    return compact(cycles / samples) if (cycles := layer.lost_cycles.get(cause)) else "."


def _largest_loss(layer: LayerReport, samples: int) -> str:
    return "".join(f"{CAUSES[cause].label} {_lost(layer, cause, samples):>5}" for cause, _ in main_losses([layer])[:1])
