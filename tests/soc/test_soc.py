"""`gridbeat soc`. The slow tests build each system under Verilator."""

import json
from dataclasses import replace

import nir
import numpy as np
import pytest
from support.commands import command, printed, refusal
from support.onnx_models import Net
from support.spiking import chain, integrate_and_fire

import gridbeat
from gridbeat import toolchain
from gridbeat.demo import MOTION_DT, MOTION_MODEL, SHAPES_MODEL
from gridbeat.errors import ToolError
from gridbeat.soc import flow
from gridbeat.soc.plan import Plan
from gridbeat.soc.program import compile_program, sources_of
from gridbeat.soc.system import system_files
from gridbeat.soc.workloads import spiking_workload

MOTION = MOTION_MODEL, "--dt", MOTION_DT


@pytest.fixture
def tools(verilator, riscv_gcc):
    pytest.importorskip("litex")


def run_both(folder, *arguments):
    """The system's report, once its outputs have proved to be those of `run`."""
    given = *arguments, "--chip", "fpga"
    printed("soc", *given, "--out", folder / "soc", "--output", folder / "a.npz", "--json", folder / "a.json")
    printed("run", *given, "--output", folder / "b.npz")
    np.testing.assert_equal(dict(np.load(folder / "a.npz")), dict(np.load(folder / "b.npz")))
    return json.loads((folder / "a.json").read_text())


def sent(folder):
    """The bytes of each batch, as they left the serial port."""
    return [bytes.fromhex(line.split()[0]) for line in (folder / "soc/serial.txt").read_text().splitlines()[:-1]]


def test_a_missing_compiler_is_named_with_its_package(tmp_path, monkeypatch):
    pytest.importorskip("litex")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install gcc-riscv64-unknown-elf" in refusal("soc", SHAPES_MODEL, "--out", tmp_path / "soc")


def test_a_missing_package_is_named_with_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "PACKAGES", ["gridbeat-absent"])
    assert "pip install 'gridbeat[soc]'" in refusal("soc", SHAPES_MODEL, "--out", tmp_path / "soc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SHAPES_MODEL, "--chip", "fpga", "--set", "memory.dram_bytes=64"), "4, 8 or 16 bytes"),
        ((*MOTION, "--record", "any"), "never leave the chip"),
    ],
)
def test_what_cannot_work_is_refused_before_any_build(tools, tmp_path, arguments, message):
    assert message in refusal("soc", *arguments, "--out", tmp_path / "soc")
    assert not (tmp_path / "soc").exists()


def test_a_model_with_wide_segments_is_refused(tools, tmp_path):
    net = Net(tmp_path)
    path = net.save(net.MatMul(net.input(1, 3, 4), net.random(4, 4)))
    assert "wide segments" in refusal("soc", path, "--precision", "w8a16", "--out", tmp_path / "soc")
    assert not (tmp_path / "soc").exists()


def test_the_spiking_runtime_compiles_into_a_program(tools):
    program, plan = gridbeat.compile(MOTION_MODEL, "fpga", dt=MOTION_DT), Plan(unit="spiking")
    workload = spiking_workload(program, np.ones((1, 2, *program.inputs[0].shape)))
    header = next(file for file in system_files(plan) if file.suffix == ".h")
    rom = compile_program(plan, sources_of(plan, workload) | {header.name: header.read_text()}, workload.samples)
    assert workload.samples in rom


def test_rtl_writes_the_spiking_runtime_and_a_wrapper_that_lints(verilator, tmp_path):
    printed("rtl", "--model", *MOTION, "--chip", "tiny", "--out", tmp_path)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"
    toolchain.run_tool(["cc", *strict, "-c", "gridbeat_spiking_runtime.c", "gridbeat_spiking_network.c"], tmp_path)
    assert (
        toolchain.run_tool([verilator, "--lint-only", "gridbeat_spiking_axi.v", "gridbeat_spiking.v"], tmp_path) == ""
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "samples", "options"), [("kws_int8", "kws_1000", ()), ("resnet8_int8", "cifar10_100", ("--mean", 128))]
)
def test_real_models_take_about_their_predicted_cycles(tools, data, tmp_path, model, samples, options):
    given = "--input", data / f"inputs/{samples}.npz", "--limit", 1, *options
    report = run_both(tmp_path, data / f"models/{model}.tflite", *given)
    assert sent(tmp_path) == [each.tobytes() for each in np.load(tmp_path / "b.npz").values()]
    assert report["soc"]["measured_cycles"] == pytest.approx(report["cycles"], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("dram_bytes", [4, 16])
def test_batches_of_a_float_model_with_a_host_layer(tools, tmp_path, dram_bytes):
    net = Net(tmp_path)
    model = net.save(net.conv(net.Sin(net.conv(net.input(1, 3, 4, 4), 3, 5)), 5, 2))
    np.save(tmp_path / "x.npy", net.random(3, 3, 4, 4))
    options = "--batch", 2, "--set", f"memory.dram_bytes={dram_bytes}"
    report = run_both(tmp_path, model, "--input", tmp_path / "x.npy", *options)
    [expected] = np.load(tmp_path / "b.npz").values()
    assert sent(tmp_path)[0].startswith(expected[:2].tobytes())
    assert "no code for host layers" in report["notes"][-1]


@pytest.mark.slow
def test_the_braille_network(tools, data, tmp_path):
    folder = data / "spiking"
    run_both(tmp_path, folder / "braille_noDelay_bias_zero.nir", "--dt", 1e-4, "--input", folder / "braille_1.npz")
    [expected] = np.load(tmp_path / "b.npz").values()
    assert expected.any() and sent(tmp_path) == [expected.tobytes()]


@pytest.mark.slow
def test_real_inputs_and_voltages(tools, tmp_path):
    rng, ones = np.random.default_rng(0), np.ones(3)
    first, second = rng.normal(size=(9, 6)), rng.normal(size=(3, 9))
    first[:, 2] = 0  # an input that no neuron hears
    nodes = nir.Linear(first), integrate_and_fire(9), nir.Linear(second), nir.LI(tau=4 * ones, r=ones, v_leak=0 * ones)
    graph = chain((6,), *nodes)
    graph.nodes["output"] = nir.Output(np.array([3]))
    nir.write(tmp_path / "net.nir", graph)
    np.save(tmp_path / "x.npy", rng.normal(size=(2, 12, 6)))
    run_both(tmp_path, tmp_path / "net.nir", "--dt", 1, "--input", tmp_path / "x.npy")
    assert np.frombuffer(sent(tmp_path)[1], "<i4").any()


def spoil(monkeypatch, change):
    real = flow.npu_workload
    monkeypatch.setattr(flow, "npu_workload", lambda *arguments: change(real(*arguments)))


@pytest.fixture
def small_model(tmp_path):
    net = Net(tmp_path)
    return net.save(net.MatMul(net.input(1, 4), net.random(4, 4)))


@pytest.mark.slow
def test_a_difference_exits_1_and_writes_nothing(tools, tmp_path, monkeypatch, small_model):
    spoil(monkeypatch, lambda workload: replace(workload, samples=bytes(len(workload.samples))))
    outcome = command("soc", small_model, "--chip", "fpga", "--out", tmp_path / "soc")
    assert outcome.status == 1 and "batch 0, byte" in outcome.err
    assert not (tmp_path / "soc").exists()


@pytest.mark.slow
def test_a_bitstream_that_is_out_of_date_is_named_and_kept(tools, tmp_path, small_model):
    arguments = "soc", small_model, "--chip", "fpga", "--out", tmp_path
    assert "earlier run" not in printed(*arguments)
    (tmp_path / "gridbeat_soc.bit").write_text("old")
    assert "gridbeat_soc.bit is from an earlier run" in printed(*arguments)
    assert (tmp_path / "gridbeat_soc.bit").read_text() == "old"


@pytest.mark.slow
def test_the_makefile_builds_the_same_rom_and_then_an_edited_one(tools, tmp_path, small_model):
    printed("soc", small_model, "--chip", "fpga", "--out", tmp_path)
    rom, main = tmp_path / "gridbeat_soc_rom.init", tmp_path / "main.c"
    written = rom.read_text().split()
    toolchain.run_tool(["make", "-f", "gridbeat_soc.mk"], tmp_path)
    assert rom.read_text().split() == written
    main.write_text(main.read_text() + "const uint32_t mine = 0x12345678;\n")
    toolchain.run_tool(["make", "-f", "gridbeat_soc.mk"], tmp_path)
    assert "12345678" in rom.read_text().split()


@pytest.mark.slow
def test_the_timer_ends_a_wait_that_takes_too_long(tools, tmp_path, monkeypatch):
    monkeypatch.setattr("gridbeat.soc.program.SPARE_CYCLES", 0)
    spoil(monkeypatch, lambda workload: replace(workload, longest_wait=2000))
    program = gridbeat.compile(SHAPES_MODEL, "fpga")
    x = {each.name: np.ones((1, *each.shape), each.dtype) for each in program.inputs}
    with pytest.raises(ToolError, match="status 5"):
        flow.run_system(program, x, tmp_path)
