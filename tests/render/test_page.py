"""The pages, as headless Chromium shows them."""

import html
import itertools
import json
import re
import subprocess

import pytest
from support.commands import printed, reported, topology

from gridbeat.demo import MOTION_DT, MOTION_MODEL, MOTION_SAMPLES, SHAPES_MODEL

HOSTILE = "</script><img src=x onerror=document.title='taken'>"
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const drawn = (selector) => all(selector).filter((each) => each.getBoundingClientRect().width > 0).length;
const found = {seen: (() => { %s })(), fetched: performance.getEntriesByType("resource").length, title: document.title};
document.body.replaceChildren(Object.assign(document.createElement("output"), {textContent: JSON.stringify(found)}));
</script>"""


@pytest.fixture
def browse(chromium, tmp_path):
    """What a script returns in the page, which must fetch nothing and log no error."""

    def evaluate(page, script):
        probed = tmp_path / "probed.html"
        probed.write_text(page.read_text() + PROBE % script)
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags = ["--headless", "--no-sandbox", "--enable-logging=stderr", f"--user-data-dir={tmp_path / 'profile'}"]
        done = subprocess.run(
            [chromium, *flags, *offline, "--dump-dom", probed.as_uri()], capture_output=True, text=True, timeout=120
        )
        assert "CONSOLE" not in done.stderr
        found = json.loads(html.unescape(re.search("<output>(.*)</output>", done.stdout)[1]))
        assert found["fetched"] == 0 and found["title"].endswith(" - gridbeat")
        return found["seen"]

    return evaluate


def test_the_npu_page_draws_the_pes_of_the_layer_that_is_clicked(tmp_path, browse):
    net = topology(tmp_path, "wide,64,64,64", f"{HOSTILE},5,3,64", name="<i>net.csv")
    page = tmp_path / "page.html"
    layer = reported("estimate", net, "--allocation", "even", "--html", page)["layers"][1]
    seen = browse(
        page,
        """all("#lost rect").at(-1).dispatchEvent(new MouseEvent("click", {bubbles: true}));
        return {
          chosen: all("#layers .chosen .name")[0].textContent, heading: all("h1")[0].textContent,
          pes: all("#pes .filled").map((each) => Number(each.dataset.pes)), images: all("img").length,
          lanes: all("#timeline text").map((each) => each.textContent), bars: drawn("#timeline .dram"),
          dots: drawn("#roofline .dot"),
        };""",
    )
    assert (seen["chosen"], seen["heading"], seen["images"], seen["dots"]) == (HOSTILE, "<i>net.csv", 0, 2)
    assert seen["pes"] == [rows * layer["columns_used"] for rows in layer["rows"]] == [6, 3, 3, 3]
    assert {"DRAM", "processor 0", "processor 3"} <= set(seen["lanes"]) and seen["bars"] > 0


def test_the_spiking_page_draws_spikes_loads_and_traffic(tmp_path, browse):
    page, flags = tmp_path / "page.html", ["--input", MOTION_SAMPLES, "--dt", MOTION_DT, "--limit", 1]
    spiking = reported("run", MOTION_MODEL, *flags, "--chip", "tiny", "--html", page)["spiking"]
    seen = browse(page, 'return ["#raster .spikes", "#loads .useful", "#traffic rect:not(.lane)"].map(drawn);')
    assert seen[0] >= 2
    assert seen[1:] == [spiking["cores_used"], sum(count > 0 for row in spiking["traffic"] for count in row)]


def test_the_sweep_page_marks_the_pareto_front(tmp_path, browse):
    net, page, rows = topology(tmp_path, "a,64,64,64", name="<b>.csv"), tmp_path / "page.html", tmp_path / "rows.json"
    vary = ["--vary", "npu.rows=8,16", "--vary", "memory.dram_latency=10,400"]
    printed("sweep", net, *vary, "--out", tmp_path / "out.csv", "--jobs", 1, "--html", page, "--json", rows)
    best = sum(row["pareto"] for row in json.loads(rows.read_text())["rows"])
    assert 0 < best < 4
    seen = browse(page, 'return ["#pareto-1-1 .front", "#pareto-1-1 .dominated", "b"].map(drawn);')
    assert seen == [best, 4 - best, 0]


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
