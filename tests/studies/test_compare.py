import json
import re
from pathlib import Path

import pytest
from support.commands import printed, refusal, topology

import gridbeat
from gridbeat.demo import SHAPES_MODEL

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"
ONE_ARRAY = {"npu.processors": 1, "npu.rows": 32, "npu.cols": 32}


def test_layers_and_causes_add_up_to_the_whole_at_another_clock_and_batch():
    a = gridbeat.estimate(SHAPES_MODEL)
    b = gridbeat.estimate(SHAPES_MODEL, gridbeat.load_chip("edge", ONE_ARRAY | {"clock_mhz": 400}), batch=2)
    found = gridbeat.compare(a, b)
    time, energy = b.cycles / 2 / 400 - a.cycles / 1000, b.energy_uj / 2 - a.energy_uj
    assert sum(layer.cycles.change for layer in found.layers) == b.cycles / 2 - a.cycles
    for whole, parts in (time, found.causes), (time, [each.time_us for each in found.layers]), (energy, found.parts):
        assert sum(each.change for each in parts) == pytest.approx(whole)
    assert sum(layer.energy_uj.change for layer in found.layers) == pytest.approx(energy)
    assert (found.keys["clock_mhz"], found.keys["batch"], found.causes[0].name) == ((1000, 400), (1, 2), "clock")


def test_one_large_array_is_slower_than_edge_for_its_buffer_port(tmp_path):
    a, b = tmp_path / "a.json", tmp_path / "b.json"
    printed("estimate", SHAPES_MODEL, "--json", a)
    printed("estimate", SHAPES_MODEL, "--json", b, *(f"--set={key}={value}" for key, value in ONE_ARRAY.items()))
    text = printed("compare", a, b, "--json", tmp_path / "c.json")
    assert re.search(r"more time.* Most of that: buffer port \+", text)
    assert re.search(r"buffer port bytes a cycle, in all +64 +16", text)
    table = text.split("\nLayers\n")[1].split("\nWhy\n")[0]
    changes = re.findall(r"[\d,]+ +[\d,]+ +([-+][\d,]+|0) +\S+ +\S+ +[a-zA-Z-]", table)
    total = json.loads((tmp_path / "c.json").read_text())["totals"]["cycles"]["change"]
    assert sum(int(each.replace(",", "")) for each in changes) == total


def test_layers_that_share_a_name_or_that_one_report_lacks_are_all_counted(tmp_path):
    a = gridbeat.estimate(topology(tmp_path, "a,8,8,8", "b,64,64,64"))
    b = gridbeat.estimate(topology(tmp_path, "a,8,8,8", "c,32,32,32", "d,9,9,9"))
    b.layers[2].name = "c"
    found = gridbeat.compare(a, b)
    assert sum(layer.cycles.change for layer in found.layers) == b.cycles - a.cycles
    assert "3 layers" in found.warnings[0]


@pytest.mark.parametrize("name", ["npu_report.json", "spiking_report.json"])
def test_a_stored_report_is_the_same_as_itself(tmp_path, name):
    assert "the same time" in printed("compare", STORED / name, STORED / name, "--html", tmp_path / "page.html")


@pytest.mark.parametrize(
    ("other", "message"),
    [("spiking_report.json", "give two alike"), ("sweep.csv", "this is no report"), ("none.json", "No such file")],
)
def test_what_cannot_be_compared_is_refused(other, message):
    assert message in refusal("compare", STORED / "npu_report.json", STORED / other)
