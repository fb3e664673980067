"""Files as format 1 first wrote them. Users keep theirs, so these must open for good: never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

import gridbeat
from gridbeat.render.page import report_page
from gridbeat.report import Report

STORED = Path(__file__).parent / "fixtures" / "format_1"


def test_a_stored_chip_file_loads():
    chip = gridbeat.load_chip(STORED / "chip.toml")
    assert (chip.clock_mhz, chip.npu.rows, chip.spiking.cores, chip.energy.mac_pj) == (50, 10, 4, 0.3)


@pytest.mark.parametrize("name", ["npu_report.json", "spiking_report.json"])
def test_a_stored_report_loads_with_every_field(name):
    def holds(now, stored):
        if isinstance(stored, dict):
            return all(key in now and holds(now[key], value) for key, value in stored.items())
        return all(map(holds, now, stored)) if isinstance(stored, list) else now == stored

    text = (STORED / name).read_text()
    report = Report.model_validate_json(text)
    assert holds(report.model_dump(), json.loads(text))
    assert f"{report.cycles:,}" in report_page(report)


def test_a_stored_sweep_resumes_with_nothing_left_to_do(tmp_path):
    out, done = shutil.copy(STORED / "sweep.csv", tmp_path), []
    vary = {"npu.rows": [0, 8], "allocation": ["packed", "even"]}
    rows = gridbeat.sweep(STORED / "layers.csv", vary, out, progress=lambda count, total: done.append(count))
    assert done == [4]
    assert [bool(row["error"]) for row in rows] == [True, True, False, False]
