"""The commands that give a circuit."""

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from gridbeat.cli.flags import ChipFlags, JsonFile, NpuFlags, SampleFlags, SpikingFlags, option
from gridbeat.errors import InputError
from gridbeat.options import Kind, kind_of
from gridbeat.render.words import printable

Unit = Literal["npu", "activation", "spiking"]

BENCHES = {"npu": "gridbeat.npu.bench", "spiking": "gridbeat.spiking.bench", "activation": "gridbeat.activation.rtl"}


def rtl(
    out: Annotated[Path, option("--out", "DIR", "The folder to write to.")],
    chip: ChipFlags,
    samples: SampleFlags,
    npu: NpuFlags,
    spiking: SpikingFlags,
    unit: Annotated[Unit | None, typer.Option(help="The circuit. Default: the one that runs --model, or npu.")] = None,
    model: Annotated[Path | None, option("--model", "FILE", "Add this model's memory images and test bench.")] = None,
) -> None:
    """Write the Verilog, and with --model a self-checking test bench."""
    from gridbeat.cli.job import prepare
    from gridbeat.toolchain import require_folder, write_files

    require_folder(out)
    # The bench and the Verilog belong together, so `out` gets both or neither.
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as folder:
        scratch, notes = Path(folder), []
        if model is None:
            if (samples, npu, spiking) != (SampleFlags(), NpuFlags(), SpikingFlags()):
                raise InputError("options for samples and compiling apply to a model; add --model, or leave them out")
            made = import_module(BENCHES[unit or "npu"]).write_rtl(chip.load().chip, scratch)
        else:
            own = "spiking" if kind_of(model) is Kind.SPIKING else "npu"
            if unit not in (None, own):
                raise InputError(f"{model} does not run on --unit {unit}; use --unit {own}, or leave out --model")
            job = prepare(model, chip, samples, npu, spiking, "any samples")
            bench = job.program.write_test_bench(scratch, job.samples.x)
            made = [*import_module(BENCHES[own]).write_rtl(job.program.chip, scratch), *bench]
            notes = [*job.samples.notes, *job.samples.warnings]
        written = write_files(out, {path.name: path.read_text(encoding="utf-8") for path in made})
    for line in notes:
        typer.echo(printable(line), err=True)
    for path in written:
        typer.echo(printable(str(path)))


def synth(
    chip: ChipFlags,
    unit: Annotated[Unit, typer.Option(help="The circuit.")] = "npu",
    route: Annotated[bool, typer.Option("--route", help="Place and route it too, which gives the clock.")] = False,
    device: Annotated[Literal["25k", "45k", "85k"], typer.Option(help="The ECP5 to route for.")] = "85k",
    json: JsonFile = None,
) -> None:
    """Synthesise a circuit for an ECP5 FPGA and count its cells."""
    from gridbeat.cli.output import progress_bar, staged
    from gridbeat.render.terminal import plain_console, table_of
    from gridbeat.toolchain import synthesise

    design = import_module(BENCHES[unit]).design(chip.load().chip)
    with staged({"json": json}, [Path(chip.chip)]) as files, progress_bar("synthesising"):
        found = synthesise(design, route=route, device=device)
        if json:
            files["json"].write_text(found.model_dump_json(indent=1) + "\n", encoding="utf-8")
    counts = {
        "cells": found.cells,
        "LUTs": found.luts,
        "flip-flops": found.flip_flops,
        "DSPs": found.dsps,
        "block RAMs": found.block_rams,
        "LUT RAMs": found.lut_rams,
    }
    rows = [(name, f"{count:,}") for name, count in counts.items()]
    if found.clock_mhz is not None:
        rows.append(("clock, MHz", f"{found.clock_mhz:g}"))
    plain_console().print(table_of([found.top, f"ECP5 {found.device}"], rows, left=[0]))
