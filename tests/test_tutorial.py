"""The manual's commands and examples, taken from its pages and run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import printed

from gridbeat.chip.keys import DEFAULTS, flatten
from gridbeat.chip.loading import PRESETS, load_chip
from gridbeat.report import NPU_EVENTS, CoreReport, LayerReport, Report, SpikingReport

DOCS = Path(__file__).parents[1] / "docs"


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(text, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "".join(blocks(text, "sh"))
    done = subprocess.run(["bash", "-exc", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder after the steps that need no Verilator, and the text of the rest."""
    software, hardware = (DOCS / "tutorial.md").read_text().split("## 6.")
    folder = tmp_path_factory.mktemp("tutorial")
    return folder, follow(software, folder), hardware


def test_the_tutorial_goes_from_a_model_to_a_chip(tutorial):
    folder, shown, _ = tutorial
    assert "12 rows" in shown and "Pareto front" in shown
    assert load_chip(folder / "small.toml").npu.processors == 1
    assert all((folder / name).stat().st_size for name in ("outputs.npz", "run.html", "sweep.html", "program.txt"))


def test_the_tutorial_goes_on_to_verilog(tutorial, verilator):
    folder, _, hardware = tutorial
    assert "identical" in follow(hardware, folder)
    assert "module gridbeat_npu" in (folder / "rtl/gridbeat_npu.v").read_text()


def test_the_python_example_runs(capsys):
    exec(blocks((DOCS / "python.md").read_text(), "python")[0], {})
    assert capsys.readouterr().out.startswith("(64, 8) ")


def test_every_flag_is_in_the_manual():
    manual = "".join((DOCS / page).read_text() for page in ("commands.md", "sweeps.md"))
    for command in "run", "estimate", "verify", "compile", "chip", "sweep", "rtl", "synth":
        assert {flag for flag in re.findall(r"--[a-z-]+", printed(command, "--help")) if flag not in manual} == set()


def test_every_report_field_is_in_the_manual():
    names = [name for kind in (Report, LayerReport, SpikingReport, CoreReport) for name in kind.model_fields]
    page = (DOCS / "report.md").read_text()
    assert [name for name in (*names, *NPU_EVENTS) if not re.search(rf"`{name}`", page)] == []


def test_the_manual_has_every_chip_key_with_its_values():
    page = (DOCS / "chip-file.md").read_text()
    presets = [flatten(load_chip(name).model_dump()) for name in PRESETS]
    for key in DEFAULTS:
        values = [str(preset[key]).lower().removesuffix(".0") for preset in presets]
        assert f"| `{key}` | {' | '.join(values[: 1 if key.startswith(('energy', 'area')) else 3])} |" in page
