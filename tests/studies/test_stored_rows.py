"""A sweep's file after a spreadsheet, a user or an upgrade has been at it."""

import csv
import io

import pytest
from support.commands import topology

import gridbeat
from gridbeat.studies.version import this_version
from gridbeat.studies.workers import DIED

pytestmark = pytest.mark.usefixtures("in_process")

VARY = {"clock_mhz": [200, 1000.5], "npu.chains": [True]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The model, its rows and their file's cells."""
    folder = tmp_path_factory.mktemp("first")
    net = topology(folder, "a,64,64,64", name="=net.csv")
    rows = gridbeat.sweep(net, VARY, folder / "out.csv", jobs=1)
    return net, rows, list(csv.reader((folder / "out.csv").read_text().splitlines()))


def saved(folder, lines, delimiter=",", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(lines)
    (folder / "out.csv").write_bytes(text.getvalue().encode(encoding))
    return folder / "out.csv"


def with_cell(lines, column, text):
    return [lines[0], [text if name == column else cell for name, cell in zip(*lines[:2], strict=True)], *lines[2:]]


def test_the_front_is_by_time_so_a_faster_clock_wins(first):
    slow, fast = first[1]
    assert slow["cycles"] == fast["cycles"] and (slow["pareto"], fast["pareto"]) == (False, True)


def test_a_file_from_a_german_spreadsheet_resumes_with_what_its_user_added(tmp_path, first):
    net, rows, (header, *lines) = first
    lines = [
        [line[0][1:], *(cell.replace(".", ",").replace("true", "TRUE") for cell in line[1:-2]), *line[-2:]]
        for line in lines
    ]
    edited = [
        ["Größen"],
        ["note", *header, "", "x2"],
        ["b;\nµ", *lines[1], "", "=D3*2"],
        [],
        ["a", *lines[0]],
        ["total"],
    ]
    out = saved(tmp_path, edited, ";", "utf-8-sig")
    for _ in range(2):
        again = gridbeat.sweep(net, VARY, out, jobs=1)
        assert (again, again.kept) == (rows, 2)
    with out.open(encoding="utf-8", newline="") as file:
        title, _, slow, fast, total = csv.reader(file, delimiter=";")
    assert (title, slow[0], fast[0], fast[-1], total) == (["Größen"], "a", "b;\nµ", "=D3*2", ["total"])
    assert (fast[1], fast[2]) == ("'=net.csv", "1000,5")


@pytest.mark.parametrize(
    ("column", "text"), [("cycles", "1.23E+03"), ("cycles", "1.000"), ("utilization", "7%"), ("version", "v0.0.1")]
)
def test_a_row_that_cannot_be_trusted_is_computed_again_and_keeps_its_note(tmp_path, first, column, text, caplog):
    net, rows, lines = first
    out = saved(tmp_path, [[*line, "note"] for line in with_cell(lines, column, text)])
    before = out.read_bytes()
    again = gridbeat.sweep(net, VARY, out, jobs=1)
    assert (again, again.kept) == (rows, 1)
    assert (tmp_path / "out.old.csv").read_bytes() == before and "out.old.csv keeps" in caplog.text
    assert [line.split(",")[-1] for line in out.read_text().splitlines()] == ["note"] * 3


def test_a_row_whose_hash_another_version_made_is_known_by_its_values(tmp_path, first):
    net, rows, lines = first
    (tmp_path / "out.old.csv").write_text("mine")
    out = saved(tmp_path, with_cell(with_cell(lines, "version", "v0.0.1"), "point", "p0123456789abcde"))
    assert gridbeat.sweep(net, VARY, out, jobs=1) == rows
    assert rows[0]["version"] == this_version()
    assert (tmp_path / "out.old.csv").read_text() == "mine" and (tmp_path / "out.old2.csv").exists()


def test_keeping_an_old_row_whose_hash_differs_is_warned_of(tmp_path, first, caplog):
    out = saved(tmp_path, with_cell(with_cell(first[2], "version", "v0.0.1"), "point", "p0123456789abcde"))
    assert gridbeat.sweep(first[0], VARY, out, keep_old=True).kept == 2
    assert "1 old row cannot be checked" in caplog.text and (tmp_path / "out.old.csv").exists()


def test_a_point_whose_workers_died_is_tried_again_on_resuming(tmp_path, first):
    net, rows, lines = first
    assert gridbeat.sweep(net, VARY, saved(tmp_path, with_cell(lines, "error", DIED)), jobs=1) == rows


def test_a_file_in_another_encoding_is_named_as_that_and_left_alone(tmp_path, first):
    out = saved(tmp_path, first[2], encoding="utf-16")
    before = out.read_bytes()
    with pytest.raises(gridbeat.GridbeatError, match="save it as CSV UTF-8"):
        gridbeat.sweep(first[0], VARY, out)
    assert out.read_bytes() == before
