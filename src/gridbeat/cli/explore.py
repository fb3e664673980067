"""The commands that describe and compare chips."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gridbeat.cli.flags import ChipFlags, HtmlFile, NpuFlags, Settings, SpikingFlags, assignment, option
from gridbeat.errors import InputError
from gridbeat.files import write_text
from gridbeat.render.words import counted, printable


def chip(
    name: Annotated[str, typer.Argument(help="tiny, edge, server, a TOML file or a SCALE-Sim .cfg.")] = "edge",
    settings: Settings = None,
) -> None:
    """Print a chip as a commented TOML file to edit."""
    from gridbeat.chip.writing import chip_toml

    config = ChipFlags(name, settings).load()
    typer.echo("".join(f"# {printable(note)}\n" for note in config.notes) + chip_toml(config.chip), nl=False)


def sweep(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="The models to run at every point.")],
    vary: Annotated[
        list[str], option("--vary", "KEY=A,B,C", "A chip key, `chip`, or a compiler option, and its values.")
    ],
    out: Annotated[Path, option("--out", "FILE.csv", "The rows. The same command resumes from them.")],
    chip: ChipFlags,
    npu: NpuFlags,
    spiking: SpikingFlags,
    input: Annotated[Path | None, option("--input", "FILE", "Samples, for spiking networks alone.")] = None,
    jobs: Annotated[int | None, option("--jobs", "N", "Local processes. Default: one for each core.")] = None,
    scheduler: Annotated[str | None, option("--scheduler", "ADDRESS", "Use a Dask cluster instead.")] = None,
    html: HtmlFile = None,
    json_file: Annotated[Path | None, option("--json", "FILE", "Write the rows as JSON too.")] = None,
) -> None:
    """A row for each model and chip, and their Pareto front."""
    from gridbeat.chip.keys import parse_value
    from gridbeat.cli.output import progress_bar, staged
    from gridbeat.render.fronts import print_fronts
    from gridbeat.render.page import sweep_page
    from gridbeat.render.terminal import plain_console
    from gridbeat.studies import running

    axes: dict[str, list[object]] = {}
    for text in vary:
        key, values = assignment(text, "--vary", "npu.rows=8,16,32")
        if key in axes:
            raise InputError(f"--vary {key} is given twice; list all its values in one")
        axes[key] = [parse_value(value) for value in values.split(",") if value.strip()]
    if "chip" in axes and chip.chip != ChipFlags.chip:
        raise InputError("chip is both varied and set; leave one out")
    options, counts = npu.options() | spiking.options(), []
    with staged({"html": html, "json": json_file}, [*models, input, out]) as files, progress_bar("points") as bar:

        def progress(done: int, total: int) -> None:
            counts.append(done)
            bar(done, total)

        rows = running.sweep(
            models, axes, out, chip=chip.chip, overrides=chip.overrides(), input=input,
            jobs=jobs, scheduler=scheduler, progress=progress, **options,
        )  # fmt: skip
        if all(row["error"] for row in rows):
            raise InputError(f"{out}: every point failed; the first row's reason is: {rows[0]['error']}")
        if html:
            write_text(files["html"], sweep_page(rows, list(axes)))
        if json_file:
            write_text(files["json"], json.dumps({"format": 1, "rows": rows}, indent=1) + "\n")
    kept = f", {counts[0]:,} of them kept from before" if counts[0] else ""
    typer.echo(f"{printable(str(out))} has {counted(len(rows), 'row')}{kept}.")
    print_fronts(rows, list(axes), plain_console())
