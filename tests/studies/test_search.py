import json
import shlex

import pytest
from support.commands import command, printed, refusal, reported, topology

import gridbeat

pytestmark = pytest.mark.usefixtures("in_process")

SPACE = {"npu.processors": [1, 2, 3, 4], "npu.rows": [2, 4, 8, 16], "npu.cols": [2, 4, 8, 16]}
FLAGS = ["--vary", "npu.processors=1..4", "--vary", "npu.rows=2..16:x2", "--vary", "npu.cols=2..16:x2", "--jobs", 1]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return topology(tmp_path_factory.mktemp("net"), "a,64,48,96")


@pytest.fixture(scope="module")
def grid(net):
    return gridbeat.sweep(net, SPACE, jobs=1)


def test_the_winner_is_the_grids_best_and_its_chip_file_gives_its_figures(tmp_path, net, grid):
    best = min((row for row in grid if row["time_us"] <= 4), key=lambda row: row["area_mm2"])
    goal = ["--require", "time_us <= 4", "--minimise", "area_mm2", "--budget", 40, "--fusion", "off"]
    text = printed("search", net, *FLAGS, *goal, "--out", tmp_path / "it's.csv", "--json", tmp_path / "rows.json")
    report = reported("estimate", net, *shlex.split(text.split("Use it with")[1]))
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert report["area_mm2"] == best["area_mm2"] and report["cycles"] <= 4000 and len(rows) <= 40
    assert (report["cycles"], report["energy_uj"]) in [(row["cycles"], row["energy_uj"]) for row in rows]


def test_once_a_chip_is_fast_enough_none_is_tried_that_has_too_few_pes_for_the_work(net, grid):
    found = gridbeat.search(net, SPACE, require="time_us<=4", minimise="area_mm2", at_once=1, jobs=1)
    first = next(index for index, row in enumerate(found.rows) if not row["unmet"])
    pes = [row["npu.processors"] * row["npu.rows"] * row["npu.cols"] for row in found.rows[first:]]
    assert min(pes) >= 64 * 48 * 96 / 4000
    assert found.front[0]["area_mm2"] == min(row["area_mm2"] for row in grid if row["time_us"] <= 4)


def test_a_search_is_seeded_keeps_to_its_budget_and_resumes(tmp_path, net):
    def search(out, budget, seed=1):
        return gridbeat.search(net, SPACE, out, minimise=["energy_uj", "time_us"], budget=budget, seed=seed, jobs=1)

    whole = search(None, 27)
    assert len(whole.rows) == 27 and len(whole.front) > 1
    assert whole.front[0]["energy_uj"] == min(row["energy_uj"] for row in whole.rows)
    other = search(tmp_path / "other.csv", 8, seed=2)
    assert other.rows != whole.rows[:8]
    search(tmp_path / "out.csv", 19)
    resumed = search(tmp_path / "out.csv", 27)
    assert (resumed.rows, resumed.rows.kept) == (whole.rows, 19)


def test_when_nothing_meets_the_requirements_it_says_which_binds(tmp_path, net, grid):
    goal = ["--require", "area_mm2<1000", "--require", "cycles<=5", "--maximise", "utilization", "--budget", 64]
    outcome = command("search", net, *FLAGS, *goal, "--out", tmp_path / "out.csv")
    assert outcome.status == 1
    assert f"cycles<=5 binds: no point meets it; the closest is {min(row['cycles'] for row in grid)}," in outcome.out
    assert "area_mm2<1000 binds" not in outcome.out
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


def test_a_sweep_keeps_what_misses_a_requirement_off_its_front(net):
    vary = {"npu.processors": [1, 4]}
    small, large = gridbeat.sweep(net, vary, require="npu.processors>=2", jobs=1)
    assert [(row["pareto"], row["unmet"]) for row in (small, large)] == [(False, "npu.processors>=2"), (True, None)]
    both = gridbeat.sweep(net, vary, require=[f"cycles<={large['cycles']}", "npu.processors==1"], jobs=1)
    assert f"of the points that meet the rest, the closest is {small['cycles']}," in both.view.binding[0]


def test_a_chip_must_meet_the_requirements_for_every_model(tmp_path, net, grid):
    found = gridbeat.search(
        [topology(tmp_path, "b,4,4,4", name="small.csv"), net], SPACE | {"npu.rows": [16]},
        require="time_us<=4", minimise="area_mm2", jobs=1,
    )  # fmt: skip
    fast = [row["area_mm2"] for row in grid if row["time_us"] <= 4 and row["npu.rows"] == 16]
    assert found.front[0]["area_mm2"] == min(fast)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "an objective"),
        (["--minimise", "area"], "did you mean 'area_mm2'"),
        (["--minimise", "main_loss"], "holds no numbers"),
        (["--minimise", "cycles", "--maximise", "cycles"], "both minimised and maximised"),
        (["--minimise", "cycles", "--require", "time_us"], "in quotes"),
        (["--minimise", "cycles", "--require", "time_us<=10ms"], "'10ms' is no number"),
        (["--minimise", "cycles", "--budget", 0], "--budget cannot be 0"),
        (["--minimise", "cycles", "--vary", "memory.row_kib=8..1"], "a range must rise"),
        (["--minimise", "cycles", "--vary", "memory.row_kib=1..8:x1"], "a range must rise"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_any_file_is_made(tmp_path, net, flags, message):
    assert message in refusal("search", net, *FLAGS, *flags, "--out", tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())
