"""What commands show and write. Files take their places only when a whole command has succeeded."""

import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gridbeat.errors import InputError
from gridbeat.files import replacing, write_text, writing
from gridbeat.render.terminal import plain_console
from gridbeat.report import Result, Span
from gridbeat.samples.stream import chunks


@contextmanager
def staged(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> Iterator[dict[str, Path]]:
    """A scratch file for each output that was asked for, by its flag's name."""
    taken = {path.resolve(): "this command already uses" for path in inputs if path}
    with ExitStack() as stack:
        files = {}
        for name, path in outputs.items():
            if path is None:
                continue
            if path.resolve() in taken:
                raise InputError(f"--{name} {path}: {taken[path.resolve()]} that file; name another")
            taken[path.resolve()] = f"--{name} already writes"
            files[name] = stack.enter_context(replacing(path))
        yield files


def write_result(files: Mapping[str, Path], result: Result, timeline: Callable[[], list[Span]]) -> None:
    report = result.report
    if "output" in files:
        _write_arrays(files["output"], result.outputs)
    if "json" in files:
        write_text(files["json"], report.model_dump_json(indent=1) + "\n")
    spans = timeline() if files.keys() & {"html", "trace"} and report.cycles and not report.spiking else []
    if "html" in files:
        from gridbeat.render.page import report_page

        write_text(files["html"], report_page(report, spans, result.rasters))
    if "trace" in files:
        from gridbeat.render.trace import trace_json

        write_text(files["trace"], trace_json(report, spans))


def _write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `np.savez` does, which cannot take an output named `file`, nor write one a few samples at a time."""
    with writing(path), zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for _, lot in chunks(array):
                    member.write(lot.tobytes())


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """On standard error, if that is a terminal. It leaves nothing behind."""
    from rich.progress import MofNCompleteColumn, Progress

    console = plain_console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
