import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.assembly import DATA_BYTE, assemble
from support.networks import AWKWARD_CHIPS, Builder, random_network

from gridbeat import toolchain
from gridbeat.errors import InputError, ToolError
from gridbeat.npu import bench, machine
from gridbeat.npu.bench.model_header import model_header
from gridbeat.npu.binary import Placed
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.machine.geometry import geometry_of
from gridbeat.npu.sim import Simulator
from gridbeat.npu.timing import schedule

TINY = AWKWARD_CHIPS["tiny"]
BENCH = ["gridbeat_npu_tb.v", "gridbeat_npu.v"]


def case_of(segment, tensors, chip=TINY):
    binary = compile_segment(segment, chip).binary
    return binary, tensors, Simulator(binary).run(tensors)


def small_case(kind):
    builder = Builder(1)
    return case_of(*builder.finish(getattr(builder, kind)(builder.input((1, 2, 2, 3)))))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("rtl")
    bench.write_rtl(TINY, out)
    bench.write_test_bench(out, [small_case("depthwise"), small_case("softmax")])
    return out


def test_the_bench_passes_under_icarus(icarus, written):
    lines = toolchain.run_icarus(written, BENCH).splitlines()
    assert lines[-1] == "PASS"
    assert lines[1] == f"segment 1: 12 output bytes and {schedule(small_case('softmax')[0]).cycles} cycles as expected"


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("expected_0.hex", lambda text: text[:-2] + "10"[text[-2] == "1"], "left 0x"),
        pytest.param("expected_0.hex", lambda text: "", "has 0 of", marks=pytest.mark.slow),
        pytest.param("marks_0.hex", lambda text: "1", "layer 0 of segment 0 ended", marks=pytest.mark.slow),
        pytest.param("dram_0.hex", lambda text: "", "was not read", marks=pytest.mark.slow),
    ],
)
def test_the_bench_fails_when_its_files_disagree(icarus, written, tmp_path, name, spoil, message):
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(spoil((written / name).read_text()))
    with pytest.raises(ToolError, match=f"FAIL: .*{message}"):
        toolchain.run_icarus(tmp_path, BENCH)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one PE", "3x7", "wide port"])
def test_icarus_agrees_on_every_kind_of_layer(icarus, tmp_path, name):
    chip = AWKWARD_CHIPS[name]
    networks = [random_network(seed, [kind], depth=1, size=3) for seed, kind in enumerate(Builder.KINDS)]
    bench.write_rtl(chip, tmp_path)
    bench.write_test_bench(tmp_path, [case_of(*network, chip) for network in networks])
    assert toolchain.run_icarus(tmp_path, BENCH).splitlines()[-1] == "PASS"


def test_the_header_compiles_and_has_the_registers(verilator, written):
    source = """
        #include "gridbeat_npu.h"
        static_assert(GRIDBEAT_NPU_STATUS == 4 && GRIDBEAT_NPU_STATUS_DONE == 2 && GRIDBEAT_NPU_ROWS == 10);"""
    subprocess.run(["c++", "-Werror", "-fsyntax-only", "-xc++", "-"], input=source, text=True, cwd=written, check=True)


def test_verilator_lints_the_written_verilog_without_a_warning(verilator, written):
    toolchain.run_tool([verilator, "--lint-only", "gridbeat_npu.v"], written)


def test_the_benchs_dram_keeps_up_with_a_burst_in_every_cycle(icarus, written, tmp_path):
    g = geometry_of(TINY)
    load = machine.Load(dram=machine.Operand(DATA_BYTE), runs=1700, run_stride=3)
    binary = assemble(g, load)
    shutil.copy(written / "gridbeat_npu.v", tmp_path)
    bench.write_test_bench(tmp_path, [(binary, {}, {})])
    assert toolchain.run_icarus(tmp_path, BENCH).splitlines()[-1] == "PASS"


def test_the_models_header_finds_every_value_of_the_inputs_and_outputs(verilator, tmp_path):
    rng, name, binaries = np.random.default_rng(0), 'a "name" \\ ??/ */ \u00e9\n', []
    for chip in [*AWKWARD_CHIPS.values()] * 3:
        g, shape = geometry_of(chip), tuple(rng.integers(1, (3, 9, 9, 20)).tolist())
        inputs = {name: Placed(7, shape), "plain": Placed(900, shape)}
        binaries.append(replace(assemble(g), inputs=inputs, outputs={"y": Placed(50, shape[::-1])}))
    placements = [placed for binary in binaries for placed in (*binary.inputs.values(), *binary.outputs.values())]
    (tmp_path / "model.h").write_text(model_header(binaries))
    calls = [
        f"show(gridbeat_{side}_{index}, GRIDBEAT_{side.upper()}_{index});"
        for index in range(len(binaries))
        for side in ("inputs", "outputs")
    ]
    (tmp_path / "driver.c").write_text(
        """#include <stdio.h>
        #include "model.h"
        /* As a driver does that goes by the fields for blocks and planes. */
        static unsigned by_fields(const struct gridbeat_tensor *t, unsigned n, unsigned y, unsigned x, unsigned c) {
            unsigned row = (t->top + y) / t->block_height, column = (t->left + x) / t->block_width;
            unsigned slot = (n * t->height + row) * t->width + column;
            return t->offset + c / t->slot_channels * t->plane_bytes + slot * t->slot_bytes + c % t->slot_channels;
        }
        static void show(const struct gridbeat_tensor *t, unsigned count) {
            for (; count--; ++t, puts(""))
                for (unsigned n = 0; n < t->batch; ++n) for (unsigned y = 0; y < t->height; ++y)
                for (unsigned x = 0; x < t->width; ++x) for (unsigned c = 0; c < t->channels; ++c)
                    if (gridbeat_offset(t, n, y, x, c) == by_fields(t, n, y, x, c))
                        printf("%u ", gridbeat_offset(t, n, y, x, c));
        }
        int main(void) { printf("%s|", gridbeat_inputs_0[0].name);"""
        + "".join(calls)
        + "}\n"
    )
    toolchain.run_tool(["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "driver.c"], tmp_path)
    printed_name, _, offsets = toolchain.run_tool([tmp_path / "a.out"]).partition("|")
    assert printed_name == name
    for placed, line in zip(placements, offsets.splitlines(), strict=True):
        assert list(map(int, line.split())) == list(range(placed.address, placed.address + np.prod(placed.shape)))


def test_a_model_with_no_layer_on_the_chip_has_no_bench(tmp_path):
    with pytest.raises(InputError, match="runs on the host"):
        bench.write_test_bench(tmp_path, [])


def test_the_caches_key_covers_every_file_that_the_circuit_imports():
    script = "import sys, gridbeat.npu.circuit.top; "
    script += "print(*(getattr(m, '__file__', '') for m in sys.modules.values()), sep='|')"
    loaded = set(toolchain.run_tool([sys.executable, "-c", script]).strip().split("|"))
    package = toolchain.design.PACKAGE
    # The chip reaches the circuit through its geometry, which is in the key.
    unneeded = [
        *package.glob("chip/*.py"),
        *(package / f"{name}.py" for name in ("__init__", "npu/__init__", "errors", "files")),
    ]
    covered = {*bench.design(TINY).source_files(), *unneeded}
    assert {path for path in package.rglob("*.py") if str(path) in loaded} <= covered


def test_a_waveform_needs_a_folder_that_exists(tmp_path):
    with pytest.raises(InputError, match="cannot write a waveform"):
        bench.Circuit(small_case("pool")[0], vcd=tmp_path / "absent" / "waves.vcd")


@pytest.mark.slow
def test_the_first_run_is_written_as_a_waveform(verilator, tmp_path):
    binary, tensors, _ = small_case("depthwise")
    run = bench.Circuit(binary, vcd=tmp_path / "waves.vcd").run(tensors)
    text = (tmp_path / "waves.vcd").read_text()
    assert " m_axi_araddr " in text
    assert f"\n#{2 * run.cycles}\n" in text


@pytest.mark.slow
def test_yosys_finds_no_latch_loop_or_undriven_net():
    toolchain.check(bench.design(TINY))


@pytest.mark.slow
def test_memories_infer_as_ram():
    chip = AWKWARD_CHIPS["one PE"]
    geometry, found = geometry_of(chip), toolchain.synthesise(bench.design(chip))
    assert (
        found.block_rams * 18 * 1024
        >= 8 * (geometry.buffer_words * geometry.word_bytes + 64 * geometry.program_entries) * 0.9
    )
    assert found.flip_flops < 20_000
