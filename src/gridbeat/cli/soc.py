"""The command that puts a chip beside a processor."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gridbeat.cli.flags import ChipFlags, JsonFile, ModelFile, NpuFlags, SampleFlags, SpikingFlags, option
from gridbeat.cli.models import MISMATCH, OutputFile, files_read
from gridbeat.errors import InputError
from gridbeat.options import Kind, kind_of
from gridbeat.render.words import counted, printable


def soc(
    model: ModelFile,
    out: Annotated[Path, option("--out", "DIR", "The folder for the system's Verilog, program and bitstream.")],
    chip: ChipFlags,
    samples: SampleFlags,
    npu: NpuFlags,
    spiking: SpikingFlags,
    output: OutputFile = None,
    json: JsonFile = None,
    board: Annotated[str | None, option("--board", "NAME", "Make a bitstream too: ecpix5 or ecpix5_r03.")] = None,
) -> None:
    """Run samples on a simulated RISC-V system with the chip; exit 1 if it differs from the simulator.

    Without --input, one random sample is used.
    """
    from gridbeat.cli.job import prepare
    from gridbeat.cli.output import progress_bar, staged, write_result
    from gridbeat.render.synthesis import fpga_rows
    from gridbeat.render.terminal import plain_console, table_of
    from gridbeat.soc.flow import require_tools, run_system
    from gridbeat.toolchain import require_folder

    if kind_of(model) is Kind.LANGUAGE:
        raise InputError(
            f"{model}: the C runtime has no wide segments, so it cannot run a language model; use `verify`"
        )
    if spiking.record:
        raise InputError("--record shows spikes that never leave the chip, so the system cannot; use `run`")
    require_folder(out)
    require_tools(board)
    if any(file and file.parent.resolve() == out.resolve() for file in (output, json)):
        out.mkdir(parents=True, exist_ok=True)
    with staged({"output": output, "json": json}, files_read(model, chip, samples)) as files:
        with progress_bar("building, running and routing" if board else "building and running"):
            job = prepare(model, chip, samples, npu, spiking, "any samples")
            with job.blaming_samples():
                keeping = job.keeping(files.get("output"))
                result = job.annotated(job.program.run(job.samples.x, labels=job.samples.labels, **keeping))
            system, notes, mismatch = run_system(job.program, job.samples.x, out, board)
        name = printable(result.report.model)
        if mismatch:
            typer.echo(f"{name}: the system differs from the simulator: {mismatch}", err=True)
            raise typer.Exit(MISMATCH)
        report = result.report.model_copy(update={"soc": system, "notes": [*result.report.notes, *notes]})
        write_result(files, replace(result, report=report), list)

    typer.echo(
        f"{name}: the system gives the simulator's outputs, bit for bit, for {counted(report.samples, 'sample')}."
    )
    rows = [
        ("predicted cycles", f"{report.cycles:,}"),
        ("measured by the chip", f"{system.measured_cycles:,}"),
        ("with the processor's work", f"{system.processor_cycles:,}"),
        *([("accuracy", f"{report.accuracy:.1%}")] if report.accuracy is not None else []),
    ]
    if system.board:
        rows += [*fpga_rows(system.board), ("fastest clock, MHz", f"{system.board.clock_mhz:,}")]
    plain_console().print(table_of([f"VexRiscv and {'block RAM' if board else 'SDRAM'}", ""], rows, left=[0]))
    for line in (*job.samples.notes, *notes, *report.warnings):
        typer.echo(printable(line))
    if system.board:
        typer.echo(f"No physical board has run this system. To load it: {printable(system.board.load_command)}")
