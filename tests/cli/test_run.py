import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.commands import command, printed, refusal, reported, topology
from support.onnx_models import Net

import gridbeat
from gridbeat.demo import MOTION_DT, MOTION_MODEL, MOTION_SAMPLES, SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.npu.program import NpuProgram
from gridbeat.report import Verdict

RUN = ["run", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 4]
SPIKE = ["run", MOTION_MODEL, "--input", MOTION_SAMPLES, "--dt", MOTION_DT, "--limit", 2]


def test_the_command_gives_what_python_gives(tmp_path):
    report = reported(*RUN, "--chip", "tiny", "--set", "npu.rows=9", "--output", tmp_path / "out.npz")
    samples = np.load(SHAPES_SAMPLES)
    program = gridbeat.compile(SHAPES_MODEL, gridbeat.load_chip("tiny", {"npu.rows": 9}))
    result = program.run(samples["x"][:4], labels=samples["y"][:4])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["probabilities"], result.outputs["probabilities"])
    assert report | {"advice": []} == result.report.model_dump()
    assert (report["samples"], report["chip"]["npu"]["rows"]) == (4, 9)
    assert report["cycles"] == 4 * program.estimate().cycles


def test_a_folder_of_images_gives_what_their_array_gives(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    (tmp_path / "images").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / "images" / f"{index}.png")
    np.save(tmp_path / "x.npy", (pixels - 128.0) / 64)
    printed(*RUN[:3], tmp_path / "images", "--mean", 128, "--std", 64, "--output", tmp_path / "a.npz")
    printed(*RUN[:3], tmp_path / "x.npy", "--output", tmp_path / "b.npz")
    np.testing.assert_array_equal(*(np.load(tmp_path / name)["probabilities"] for name in ("a.npz", "b.npz")))


def test_estimate_takes_open_sizes_from_samples(tmp_path):
    net = Net(tmp_path)
    path = net.save(net.conv(net.input(1, 3, 9, 7, declared=["n", 3, "h", "w"]), 3, 4))
    np.save(tmp_path / "x.npy", net.random(1, 3, 9, 7))
    estimated, ran = (reported(name, path, "--input", tmp_path / "x.npy") for name in ("estimate", "run"))
    assert estimated["cycles"] == ran["cycles"] == reported("estimate", path, "--shape", "3,9,7")["cycles"]


def test_an_output_far_from_the_float_one_gets_a_warning(tmp_path):
    net = Net(tmp_path)
    path = net.save(net.conv(net.input(1, 3, 9, 7), 3, 4))
    np.save(tmp_path / "x.npy", net.random(2, 3, 9, 7))
    np.save(tmp_path / "unscaled.npy", net.random(2, 3, 9, 7) * 1000)
    run = ["run", path, "--input", tmp_path / "x.npy"]
    assert reported(*run)["warnings"] == []
    assert "far from the float model's" in reported(*run, "--calibration", tmp_path / "unscaled.npy")["warnings"][0]


def test_an_infinite_output_is_compared_with_the_float_one_quietly(tmp_path):
    net = Net(tmp_path)
    path = net.save(net.Reciprocal(net.Mul(net.Relu(net.input(1, 64)), 2.0)))
    np.save(tmp_path / "x.npy", net.random(2, 64))
    assert "nan" not in " ".join(reported("run", path, "--input", tmp_path / "x.npy")["notes"])


@pytest.mark.parametrize("backend", ["reference", "float"])
@pytest.mark.parametrize("run", [RUN, SPIKE], ids=["npu", "spiking"])
def test_backends_without_cycles_still_report(tmp_path, run, backend):
    report = reported(*run, "--backend", backend, "--html", tmp_path / "page.html")
    assert (report["cycles"], report["energy_uj"], report["backend"]) == (None, None, backend)
    assert "Accuracy" in (tmp_path / "page.html").read_text()


def test_a_mapping_option_for_one_layer_changes_that_layer():
    free, forced = (
        {layer["name"]: layer["mapping"] for layer in reported("estimate", SHAPES_MODEL, *flags)["layers"]}
        for flags in (["--depthwise", "interleaved"], ["--depthwise", "interleaved", "--layer", "d*2:depthwise=spaced"])
    )
    assert [name for name in free if ("spaced" in free[name]) != ("spaced" in forced[name])] == ["depthwise2"]


def test_the_listing_has_every_layer():
    listing = printed("compile", SHAPES_MODEL, "--listing")
    assert all(layer["name"] in listing for layer in reported("estimate", SHAPES_MODEL)["layers"] if layer["cycles"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.onnx"], "absent.onnx: no such file"),
        (["estimate", __file__], "export it as .onnx"),
        (RUN[:2], "give --input"),
        ([*RUN[:3], "absent.npy"], "absent.npy: cannot be read"),
        ([*RUN[:3], MOTION_SAMPLES], "motion.npz: input 'image' has shape"),
        ([*RUN, "--set", "npu.rows"], "as in --set npu.rows=32"),
        ([*RUN, "--set", "npu.rows=many"], "npu.rows is 'many'"),
        ([*RUN, "--dt", 1], "--dt does not apply"),
        ([*RUN, "--record", "a"], "--record does not apply"),
        ([*RUN, "--batch", 0], "above zero"),
        ([*RUN, "--shape", "3,big"], "--shape 3,48,192"),
        ([*RUN, "--layer", "stem=even"], "NAME:allocation=packed|balanced|even"),
        ([*RUN, "--layer", "nowhere:allocation=even"], "no layer is named 'nowhere'"),
        ([*RUN, "--std", 0], "above zero"),
        ([*RUN, "--mean", "1,2,3"], "3 values"),
        ([*RUN, "--vcd", "a.vcd"], "--backend rtl"),
        ([*RUN, "--backend", "float", "--trace", "a.json"], "counts none"),
        ([*RUN, "--json", "absent/a.json"], "absent/a.json: cannot write"),
        ([*RUN, "--json", "a", "--html", "a"], "--json already writes"),
        ([*SPIKE, "--allocation", "packed"], "--allocation does not apply"),
        ([*SPIKE, "--mean", 1], "--mean"),
        ([*SPIKE, "--trace", "a.json"], "--trace does not apply"),
        ([*SPIKE[:3], SHAPES_SAMPLES, "--dt", MOTION_DT], "shapes.npz: "),
        (["estimate", MOTION_MODEL], "use `run`"),
        (["rtl", "--unit", "spiking", "--model", SHAPES_MODEL, "--out", "rtl"], "use --unit npu"),
        (["rtl", "--batch", 2, "--out", "rtl"], "add --model"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(*arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_failed_run_leaves_existing_files_as_they_were(tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 1, 32, 32), np.nan))
    for name in "out.npz", "report.json":
        (tmp_path / name).write_text("yesterday's")
    files = ["--output", tmp_path / "out.npz", "--json", tmp_path / "report.json"]
    assert "x.npy: input 'image' holds NaN" in refusal(*RUN[:3], tmp_path / "x.npy", *files)
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != "x.npy"} == {
        "out.npz": "yesterday's",
        "report.json": "yesterday's",
    }


def test_an_output_may_not_replace_an_input(tmp_path):
    net = topology(tmp_path, "a,4,4,4")
    assert "already uses that file" in refusal("estimate", net, "--json", net)


def test_verify_exits_1_at_a_difference(monkeypatch):
    monkeypatch.setattr(NpuProgram, "verify", lambda self, x, **_: Verdict(self.run(x), "layer 'stem' ends late"))
    outcome = command("verify", SHAPES_MODEL)
    assert outcome.status == 1
    assert "layer 'stem' ends late" in outcome.err


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(monkeypatch):
    assert command(*RUN).err == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "4/4" in command(*RUN).err


def test_help_and_topologies_import_nothing_heavy(tmp_path):
    script = """import atexit, json, sys
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
from gridbeat.cli import main
main()"""

    def imported(*arguments):
        done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
        return set(json.loads(done.stderr))

    heavy = {"numba", "onnx", "onnxruntime", "amaranth", "scipy", "distributed", "PIL", "jinja2"}
    assert not imported("--help") & (heavy | {"numpy", "pydantic"})
    assert not imported("estimate", topology(tmp_path, "a,4,4,4")) & heavy
