import json
import re
from pathlib import Path

import pytest
from support.commands import printed, refusal, reported

import gridbeat
from gridbeat.chip.costs import COSTS
from gridbeat.chip.keys import flatten
from gridbeat.chip.technology import BUILT_IN, Cost, load_technology, technology_toml
from gridbeat.costs import chip_figures
from gridbeat.errors import ChipError
from gridbeat.report import Report
from gridbeat.spiking.pricing import bill_of

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"
MODEL = STORED / "layers.csv"


@pytest.fixture(autouse=True)
def halves_and_quarters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ("half", 0.5), ("quarter", 0.25):
        costs = dict.fromkeys(COSTS, Cost(value, "measured")) | {"timing.processor_ps": Cost(1000 / value, "assumed")}
        Path(f"{name}.toml").write_text(technology_toml(costs, []))


def costs_of(chip):
    return {key: value for key, value in flatten(chip.model_dump()).items() if key in COSTS}


def edit(name, pattern, new):
    text, count = re.subn(pattern, new, Path(name).read_text(), count=1, flags=re.MULTILINE)
    assert count
    Path(name).write_text(text)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_printed_cost_says_where_it_is_from(name):
    costs = printed("chip", "edge", "--technology", name).partition("[energy]")[2].splitlines()
    said = [line for line in costs if re.search(r"\((measured|assumed|source: \w)", line)]
    assert len(said) == len(COSTS)


@pytest.mark.parametrize("preset", ["edge", "server"])
def test_the_presets_have_measured_costs_and_meet_their_clock(preset):
    report, costs = gridbeat.estimate(MODEL, preset), load_technology("asap7")
    assert report.chip.technology == "asap7" and not report.warnings and report.max_clock_mhz >= 1000
    assert report.energy_by_part_uj["leakage"] > 0 and report.energy_by_part_uj["shared_clock"] > 0
    assert (costs["area.pe_um2"].basis, costs["area.sram_kib_um2"].basis) == ("measured", "assumed")


@pytest.mark.parametrize(("cores", "lanes", "neurons", "timed_mhz"), [(40, 4, 256, 938), (56, 8, 128, 880)])
def test_many_cores_slow_the_router_as_opensta_finds(cores, lanes, neurons, timed_mhz):
    sizes = {"spiking.cores": cores, "spiking.router_lanes": lanes, "spiking.neurons_per_core": neurons}
    chip = gridbeat.load_chip("edge", sizes)
    assert chip_figures(chip, bill_of(chip))["max_clock_mhz"] == pytest.approx(timed_mhz, rel=0.1)


def test_the_flag_the_key_and_the_python_option_are_one():
    report = reported("estimate", MODEL, "--technology", "half.toml")
    assert (report["max_clock_mhz"], report["chip"]["energy"]["mac_pj"]) == (500, 0.5)
    assert "reaches about 500 MHz in half.toml" in report["warnings"][0]
    assert report["logic_mm2"] < report["area_mm2"] and 0 < report["logic_energy_uj"] < report["energy_uj"]
    others = (
        gridbeat.estimate(MODEL, technology=Path("half.toml")),
        gridbeat.compile(MODEL, "edge", technology="half.toml").estimate(),
        gridbeat.estimate(MODEL, gridbeat.load_chip("edge", {"technology": "half.toml"})),
        gridbeat.estimate(MODEL, gridbeat.load_chip(technology="quarter.toml"), technology="half.toml"),
    )
    assert {other.energy_uj for other in others} == {report["energy_uj"]}


@pytest.mark.parametrize(
    "written", [[], ["--technology", "quarter.toml"], [STORED / "chip.toml"], [STORED / "wide/chip.toml"]]
)
def test_only_the_costs_that_were_changed_in_a_whole_file_outlast_its_technology(written):
    Path("mine.toml").write_text(written[0].read_text() if len(written) == 1 else printed("chip", *written))
    edit("mine.toml", r"^mac_pj = \S+", "mac_pj = 7")
    wide = gridbeat.load_chip("mine.toml").npu.wide
    report = Report(**reported("estimate", MODEL, "--chip", "mine.toml", "--technology", "half.toml"))
    assert costs_of(report.chip) == costs_of(gridbeat.load_chip("edge", {"energy.mac_pj": 7}, "half.toml"))
    assert "mine.toml sets energy.mac_pj, in place of half.toml's." in report.notes and report.chip.npu.wide == wide


def test_another_name_in_the_technology_line_brings_its_costs():
    Path("mine.toml").write_text(printed("chip", "edge"))
    edit("mine.toml", r"^technology = \S+", 'technology = "half.toml"')
    assert gridbeat.load_chip("mine.toml") == gridbeat.load_chip("edge", technology="half.toml")


def test_a_short_file_and_set_count_in_any_technology_and_paths_start_at_the_file():
    Path("chips").mkdir()
    Path("chips/mine.toml").write_text('technology = "../half.toml"\n[energy]\nmac_pj = 0.5\n')
    assert gridbeat.load_chip("chips/mine.toml").area.pe_um2 == 0.5
    chip = gridbeat.load_chip("chips/mine.toml", {"area.pe_um2": 0.5}, "quarter.toml")
    assert (chip.energy.mac_pj, chip.area.pe_um2, chip.area.row_um2) == (0.5, 0.5, 0.25)


def test_a_report_and_a_whole_chip_file_open_without_their_technologys_file():
    Path("mine.toml").write_text(printed("chip", "edge", "--technology", "half.toml"))
    report = reported("estimate", MODEL, "--chip", "mine.toml")
    Path("half.toml").unlink()
    assert (
        gridbeat.estimate(MODEL, Report.model_validate_json(json.dumps(report)).chip).energy_uj == report["energy_uj"]
    )
    assert reported("estimate", MODEL, "--chip", "mine.toml")["energy_uj"] == report["energy_uj"]


def test_a_sweep_varies_the_technology_and_a_search_can_require_a_clock():
    vary, fixed = {"technology": ["half.toml", "quarter.toml"], "npu.rows": [4, 8]}, {"area.pe_um2": 0.5}
    rows = gridbeat.sweep(MODEL, vary, "rows.csv", overrides=fixed, jobs=1)
    for row in rows:
        report = gridbeat.estimate(MODEL, gridbeat.load_chip("edge", fixed | {key: row[key] for key in vary}))
        names = "energy_uj", "area_mm2", "logic_energy_uj", "logic_mm2", "max_clock_mhz"
        assert [row[name] for name in names] == [getattr(report, name) for name in names]
    assert gridbeat.sweep(MODEL, vary, "rows.csv", overrides=fixed, jobs=1).kept == 4
    assert "4 rows with a clock above max_clock_mhz" in rows._repr_html_()
    found = gridbeat.search(MODEL, vary, require="max_clock_mhz>=400", minimise="logic_mm2", jobs=1)
    assert found.chip == gridbeat.load_chip("edge", {"npu.rows": 4}, "half.toml")

    edit("half.toml", r"^mac_pj = .*", "mac_pj = 9")
    with pytest.raises(gridbeat.GridbeatError, match="a model, chip or option that this sweep does not have"):
        gridbeat.sweep(MODEL, vary, "rows.csv", overrides=fixed, jobs=1)


def test_a_comparison_names_the_technologies_and_not_each_cost():
    reports = (gridbeat.estimate(MODEL, technology=name) for name in ("half.toml", "quarter.toml"))
    assert list(gridbeat.compare(*reports).keys) == ["technology"]


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        (r"^mac_pj = .*", "mac_pj = -1", "energy.mac_pj is -1, but it must be greater than or equal to 0"),
        (r"^mac_pj = .*", "mac_pj = '1'", "energy.mac_pj is '1', but it must be a valid number"),
        (r"^mac_pj = .*", "mac_pj = { value = 1, basis = 'guessed' }", "measured or source or assumed"),
        (r"^mac_pj", "mac_fj", "unknown key 'energy.mac_fj'; did you mean 'energy.mac_pj'"),
        (r"^\[timing\](.|\n)*", "", r"it lacks timing.access_ps and \d+ more costs"),
        (r"^format = 1", "format = 2", "needs a newer gridbeat"),
        (r"^pe_um2 = .*", "pe_um2 = { val", "not valid TOML"),
        (r"(.|\n)*", "", "the file is empty"),
    ],
)
def test_a_bad_technology_is_named_with_the_cure(pattern, new, message):
    edit("half.toml", pattern, new)
    with pytest.raises(ChipError, match=f"half.toml: .*{message}"):
        load_technology("half.toml")


def test_a_wrong_name_or_kind_of_file_is_refused():
    Path("mine.toml").write_text(printed("chip", "edge"))
    assert "no such technology; give one of" in refusal("estimate", MODEL, "--technology", "asap")
    assert "give it to --chip" in refusal("estimate", MODEL, "--technology", "mine.toml")
    assert "give it to --technology" in refusal("estimate", MODEL, "--chip", "half.toml")
    assert "already uses that file" in refusal("estimate", MODEL, "--technology", "half.toml", "--json", "half.toml")
    edit("mine.toml", r"^technology = \S+", 'technology = "asap"')
    assert re.search("mine.toml: .*asap: no such technology", refusal("estimate", MODEL, "--chip", "mine.toml"))


def test_edges_clock_is_too_fast_for_130_nm_and_the_warning_gives_one_that_is_not():
    [warning] = gridbeat.estimate(MODEL, technology="sg13g2").warnings
    clock = float(re.search(r"--set clock_mhz=([\d.]*\d)", warning)[1])
    assert 100 < clock < 200
    assert not gridbeat.estimate(MODEL, gridbeat.load_chip("edge", {"clock_mhz": clock}, "sg13g2")).warnings
