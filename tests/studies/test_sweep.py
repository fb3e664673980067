import csv
import json
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import onnx
import psutil
import pytest
from support.commands import printed, refusal, topology

import gridbeat
from gridbeat.demo import MOTION_DT, MOTION_MODEL, MOTION_SAMPLES, SHAPES_MODEL
from gridbeat.studies import workers
from gridbeat.studies.plan import Space
from gridbeat.studies.shipping import evaluate_packed, packed

GRIDBEAT = [sys.executable, "-m", "gridbeat"]
LONG = ["--vary", "npu.rows=4,8,12,16", "--vary", f"memory.dram_latency={','.join(map(str, range(1, 26)))}"]
LONG_POINTS = 100


@pytest.fixture
def net(tmp_path):
    return topology(tmp_path, "conv,12,12,3,3,8,24,1", "dense,1,1,1,1,64,10,1")


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


@pytest.fixture
def start():
    """Starts programs, and ends those that are left."""
    started = []

    def popen(*arguments, **options):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(psutil.Popen([str(each) for each in arguments], **(quiet | options)))
        return started[-1]

    yield popen
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()


def workers_of(process):
    return [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]


def assert_complete(out, net):
    rows = rows_of(out)
    assert len(rows) == len({(row["npu.rows"], row["memory.dram_latency"]) for row in rows}) == LONG_POINTS
    assert not any(row["error"] for row in rows)
    chip = gridbeat.load_chip("edge", {"npu.rows": 16, "memory.dram_latency": 25})
    assert int(rows[-1]["cycles"]) == gridbeat.estimate(net, chip).cycles


def test_each_row_is_the_estimate_for_its_model_chip_and_options(net):
    vary = {"npu.rows": [8, 16], "depthwise": ["auto", "spaced"]}
    rows = gridbeat.sweep([net, SHAPES_MODEL], vary, chip="tiny", overrides={"npu.cols": 8}, jobs=1, batch=2)
    assert [row["model"] for row in rows] == ["net.csv"] * 4 + ["shapes.onnx"] * 4
    for row in rows[2:6]:
        chip = gridbeat.load_chip("tiny", {"npu.cols": 8, "npu.rows": row["npu.rows"]})
        model, mode = net if row["model"] == "net.csv" else SHAPES_MODEL, row["depthwise"].replace("auto", "") or None
        report = gridbeat.estimate(model, chip, depthwise=mode, batch=2)
        assert (row["cycles"], row["energy_uj"]) == (round(report.cycles / 2), report.energy_uj / 2)
    assert min(rows[4:], key=lambda row: row["cycles"])["pareto"]


def test_a_spiking_network_is_swept_over_its_samples():
    vary = {"placement": ["sequential", "partition"]}
    slow, fast = gridbeat.sweep(MOTION_MODEL, vary, input=MOTION_SAMPLES, dt=MOTION_DT, jobs=1)
    assert slow["cycles"] > fast["cycles"]
    assert slow["accuracy"] == fast["accuracy"] > 0.8


def test_a_point_that_fails_is_a_row_with_its_reason_and_names_stay_text(tmp_path):
    net, out = topology(tmp_path, "a,4,4,4", name="=cmd[red].csv"), tmp_path / "out.csv"
    shown = printed("sweep", net, "--vary", "memory.port_bytes=12,16", "--out", out, "--jobs", 1)
    failed, worked = rows_of(out)
    assert (failed["cycles"], failed["pareto"], worked["error"], worked["pareto"]) == ("", "false", "", "true")
    assert "power of two" in failed["error"] and failed["model"] == "'=cmd[red].csv"
    assert "=cmd[red].csv failed at memory.port_bytes=12" in shown


def test_a_broken_model_fails_the_command_and_can_be_mended(tmp_path):
    net = topology(tmp_path, "a,4,4")
    sweep = "sweep", net, "--vary", "npu.rows=4", "--out", tmp_path / "out.csv"
    assert "every point failed; the first row's reason is: net.csv, line 1" in refusal(*sweep)
    net.write_text("a,4,4,4")
    assert "has 1 row." in printed(*sweep)


def test_more_values_extend_a_file_and_another_sweep_leaves_it_alone(tmp_path, net):
    out = tmp_path / "out.csv"
    sweep = ["sweep", net, "--out", out, "--jobs", 1, "--vary"]
    printed(*sweep, "npu.rows=4")
    before = out.read_text()
    for other in ["npu.cols=4"], ["npu.rows=8"], ["npu.rows=4", "--set", "npu.cols=3"]:
        assert "another name" in refusal(*sweep, *other)
    assert out.read_text() == before

    out.write_text(before + "net.csv,8,12")  # a row that a kill cut short
    assert "2 rows, 1 of them kept" in printed(*sweep, "npu.rows=4,8")
    assert rows_of(out)[1]["energy_uj"]
    net.write_text("conv,9,9,3,3,8,24,1")
    assert "model, chip or option" in refusal(*sweep, "npu.rows=4,8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary", "npu.row=4"], "did you mean 'npu.rows'"),
        (["--vary", "npu.rows"], "write a key"),
        (["--vary", "npu.rows=4,big"], "'big'"),
        (["--vary", "allocation=odd"], "packed, balanced, even"),
        (["--vary", "placement=partition"], "does not apply"),
        (["--vary", "chip=tiny,huge"], "huge: no such chip"),
        (["--vary", "npu.rows=4", "--set", "npu.rows=8"], "both varied and set"),
        (
            [f"--vary=npu.{key}={','.join(map(str, range(1, 200)))}" for key in ("rows", "cols", "processors")],
            "100,000",
        ),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_any_file_is_made(tmp_path, net, flags, message):
    assert message in refusal("sweep", net, "--out", tmp_path / "out.csv", *flags)
    assert not (tmp_path / "out.csv").exists()


def test_a_killed_command_resumes_without_repeating_a_row(tmp_path, net, start):
    out = tmp_path / "out.csv"
    sweep = ["sweep", net, *LONG, "--out", out, "--jobs", 1]
    running = start(*GRIDBEAT, *sweep)
    until(lambda: len(rows_of(out)) >= 3)
    [worker] = workers_of(running)
    running.kill()
    running.wait()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    finished = rows_of(out)
    assert len(finished) < LONG_POINTS
    # A figure that the sweep could not have computed shows that the row was kept.
    out.write_text(out.read_text().replace(f",{finished[0]['cycles']},", ",987654321,", 1))
    assert f"{len(finished)} of them kept" in printed(*sweep)
    assert rows_of(out)[0]["cycles"] == "987654321"
    assert_complete(out, net)


def test_a_killed_process_loses_no_row(tmp_path, net, start):
    out = tmp_path / "out.csv"
    running = start(*GRIDBEAT, "sweep", net, *LONG, "--out", out, "--jobs", 2)
    until(lambda: rows_of(out))
    workers_of(running)[0].kill()
    assert running.wait(120) == 0
    assert_complete(out, net)


@pytest.fixture
def cluster(tmp_path, start):
    """A scheduler's address, and a function that starts a worker for it in another folder."""
    pytest.importorskip("distributed")
    dask, details, elsewhere = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json", tmp_path / "elsewhere"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start(*dask, "scheduler", *local, "--port", 0, "--scheduler-file", details)
    address = json.loads(until(lambda: details.exists() and details.read_text()))["address"]
    elsewhere.mkdir()
    return address, lambda: start(*dask, "worker", address, *local, "--no-nanny", "--nthreads", 1, cwd=elsewhere)


def test_a_cluster_needs_no_shared_files_and_outlasts_its_last_worker(tmp_path, net, start, cluster):
    (address, start_worker), out, errors = cluster, tmp_path / "out.csv", tmp_path / "errors.txt"
    worker = start_worker()
    # The model's path is relative, so it means nothing in the workers' folder.
    with errors.open("w") as file:
        sweep = "sweep", net.name, *LONG, "--out", out, "--scheduler", address
        running = start(*GRIDBEAT, *sweep, cwd=tmp_path, stderr=file)
    until(lambda: len(rows_of(out)) >= 10 or running.poll() is not None)
    said = errors.read_text().count("has no workers")
    worker.kill()
    until(lambda: errors.read_text().count("has no workers") > said)
    start_worker()
    assert running.wait(120) == 0
    assert_complete(out, net)


@pytest.fixture
def local_cluster():
    """In this process, so that a test can stand in for what its workers run."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://", "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as found:
        yield found


def blamed_once(point, files):
    """As Dask reports it when one point kills a worker that held another."""
    from distributed import KilledWorker

    tried = point.subject.path.with_name(point.key)
    if point.varied["npu.rows"] == 4 or (point.varied["npu.rows"] == 8 and not tried.exists()):
        tried.touch()
        raise KilledWorker("point", SimpleNamespace(address="worker"), 3)
    return evaluate_packed(point, files)


def test_a_point_that_is_blamed_for_anothers_deaths_is_tried_alone(net, local_cluster, monkeypatch):
    monkeypatch.setattr(workers, "evaluate_packed", blamed_once)
    rows = gridbeat.sweep(net, {"npu.rows": [4, 8, 16]}, scheduler=local_cluster.scheduler_address)
    assert [row["error"] for row in rows] == [workers.DIED, None, None]


def test_a_search_runs_on_a_cluster_and_one_with_no_workers_is_given_up(net, local_cluster, monkeypatch):
    given = {"minimise": "cycles", "scheduler": local_cluster.scheduler_address, "at_once": 1}
    assert gridbeat.search(net, {"npu.cols": [1, 16]}, **given).chip.npu.cols == 16
    local_cluster.scale(0)
    until(lambda: not local_cluster.scheduler.workers)
    monkeypatch.setattr(workers, "WORKER_SECONDS", 0)
    with pytest.raises(gridbeat.GridbeatError, match="has no workers"):
        gridbeat.search(net, {"npu.cols": [1, 16]}, **given)


def test_a_packed_model_takes_its_external_data_along(tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(onnx.load(SHAPES_MODEL), model, save_as_external_data=True, size_threshold=0, location="weights.bin")
    [point] = Space(model, {}, "tiny", {}, None, {}).grid.values()
    files = packed(point.subject)
    assert files["model/weights.bin"] == (tmp_path / "weights.bin").read_bytes()
    model.unlink()
    assert evaluate_packed(point, files)["cycles"] == gridbeat.estimate(SHAPES_MODEL, "tiny").cycles


def test_models_of_one_name_keep_their_own_rows(tmp_path, net):
    (tmp_path / "other").mkdir()
    rows = gridbeat.sweep([net, shutil.copy(net, tmp_path / "other")], {"chip": ["tiny"]}, jobs=1)
    assert len({row["model"] for row in rows}) == 2
