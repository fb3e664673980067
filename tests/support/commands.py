"""The command line, run in this process."""

import contextlib
import io
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gridbeat.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(each) for each in arguments])
        except SystemExit as stop:
            return Outcome(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def printed(*arguments):
    outcome = command(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def reported(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        printed(*arguments, "--json", Path(folder, "report.json"))
        return json.loads(Path(folder, "report.json").read_text())


def refusal(*arguments):
    """The one line with which the command refuses."""
    outcome = command(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    [line] = outcome.err.splitlines()
    return line


def topology(folder, *rows, name="net.csv"):
    path = folder / name
    path.write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
    return path
