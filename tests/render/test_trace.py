import itertools
import json

import pytest
from support.commands import reported

from gridbeat.demo import SHAPES_MODEL


def test_the_trace_has_a_thread_for_each_lane_and_no_overlaps(tmp_path):
    report = reported("estimate", SHAPES_MODEL, "--chip", "tiny", "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    slices = {
        name: [each for each in events if each["ph"] == "X" and each["tid"] == tid] for name, tid in threads.items()
    }
    assert [each["name"] for each in slices["layers"]] == [layer["name"] for layer in report["layers"]]
    assert sum(each["dur"] for each in slices["layers"]) == pytest.approx(report["cycles"] / 50)
    for name in "DRAM", "buffer to arrays", "processor 0", "processor 1", "arrays to buffer":
        assert slices[name]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(slices[name]))
        assert slices[name][-1]["ts"] + slices[name][-1]["dur"] <= report["cycles"] / 50 + 1e-6
