import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import pytest
from amaranth import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from gridbeat import toolchain
from gridbeat.errors import FitError, InputError, ToolError
from gridbeat.toolchain import programs
from gridbeat.toolchain.cache import cached
from gridbeat.toolchain.synthesis import place_and_route


class Counters(wiring.Component):
    """Reads a word of a memory, and writes its square back plus one."""

    address: In(18)
    count: Out(16)

    def __init__(self, depth, init):
        self.memory = memory.Memory(shape=16, depth=depth, init=init)
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = self.memory
        read, write = self.memory.read_port(), self.memory.write_port()
        m.d.comb += [read.addr.eq(self.address), write.en.eq(1), write.data.eq(read.data * read.data + 1)]
        m.d.sync += [write.addr.eq(self.address), self.count.eq(read.data)]
        return m


def counters(depth=1024, init=()):
    return toolchain.Design("counters", lambda: Counters(depth, init), (depth, init), ())


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDBEAT_CACHE", str(tmp_path / "a cache"))


def test_a_design_is_elaborated_once_for_its_parameters_and_sources():
    first = counters().verilog()
    assert replace(counters(), build=None).verilog() == first
    assert counters(512).verilog() != first
    assert replace(counters(), sources=("errors.py",)).verilog() != first


def test_a_design_is_elaborated_again_for_another_yosys(monkeypatch):
    first = counters().verilog()
    monkeypatch.setattr("gridbeat.toolchain.design.yosys_version", lambda: "another")
    assert counters().verilog() != first


def test_the_verilog_of_an_empty_memory_does_not_grow_with_it():
    assert counters(1 << 18).verilog().stat().st_size < 3000


@pytest.mark.parametrize(("init", "word"), [((), "0"), ((0, 0, 0, 77), "77")])
def test_memories_start_with_their_contents_under_icarus(icarus, tmp_path, init, word):
    counters(8, init).write(tmp_path)
    (tmp_path / "bench.v").write_text("""
        module bench;
          reg clk = 0;
          wire [15:0] count;
          counters c(.clk(clk), .rst(1'b0), .address(18'd3), .count(count));
          initial begin repeat (4) #1 clk = !clk; $display("%0d", count); end
        endmodule""")
    assert toolchain.run_icarus(tmp_path, ["counters.v", "bench.v"]).strip() == word


def test_concurrent_callers_share_one_build():
    made = []

    def make(scratch):
        made.append(scratch)
        time.sleep(0.1)
        return toolchain.write_files(scratch, {"file": "whole"})[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: cached("file", ["key"], make).read_text(), range(4))) == ["whole"] * 4
    assert len(made) == 1


def test_a_failed_build_leaves_nothing_in_the_cache():
    with pytest.raises(ToolError, match="status 3:\nbroken"):
        cached("file", ["key"], lambda scratch: toolchain.run_tool(["sh", "-c", "echo broken >&2; exit 3"]))
    assert cached("file", ["key"], lambda scratch: toolchain.write_files(scratch, {"f": "ok"})[0]).read_text() == "ok"


def test_a_verilator_build_is_cached_and_writes_waveforms(verilator, tmp_path):
    harness = tmp_path / "harness.cpp"
    harness.write_text("""
        #include "bench.h"
        int main(int, char** argv) {
            Bench bench(argv[1]);
            bench.top.address = ADDRESS;
            bench.reset();
            bench.tick();
            std::printf("%d", bench.top.count);
        }""")
    design, options = counters(8, (0, 0, 9)), {"trace": True, "defines": {"ADDRESS": 2}}
    executable = toolchain.verilate(design, harness, **options)
    built = executable.stat().st_mtime_ns
    assert toolchain.run_tool([executable, tmp_path / "waves.vcd"]) == "9"
    assert "b0000000000001001" in (tmp_path / "waves.vcd").read_text()
    assert toolchain.verilate(design, harness, **options).stat().st_mtime_ns == built
    with pytest.raises(ToolError, match="cannot write the waveform"):
        toolchain.run_tool([executable, tmp_path / "absent" / "waves.vcd"])


def test_missing_tools_say_how_to_install_them(tmp_path, monkeypatch):
    def absent(package):
        raise PackageNotFoundError(package)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("GRIDBEAT_YOSYS", raising=False)
    monkeypatch.setattr(programs, "version", absent)
    with pytest.raises(ToolError, match="apt install verilator"):
        toolchain.verilate(counters(), tmp_path / "harness.cpp")
    with pytest.raises(ToolError, match="apt install iverilog"):
        toolchain.run_icarus(tmp_path, [])
    with pytest.raises(ToolError, match=r"pip install 'gridbeat\[synth\]'"):
        toolchain.synthesise(counters())


def test_a_named_yosys_runs_in_place_of_the_extra_and_its_version_is_in_the_key(tmp_path, monkeypatch):
    def install(version, cells):
        counts = f'{{"design": {{"num_cells": {cells}}}}}'
        script = f"""if [ "$1" = --version ]; then echo {version} >&2; else echo '{counts}' > result; fi"""
        (tmp_path / "my yosys").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "my yosys").chmod(0o755)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRIDBEAT_YOSYS", "./my yosys")
    with pytest.raises(ToolError, match=r"GRIDBEAT_YOSYS is './my yosys', which is no program"):
        toolchain.count_gates(counters())
    for version, cells, expected in ("0.1", 5, 5), ("0.1", 6, 5), ("0.2", 7, 7):
        install(version, cells)
        assert toolchain.count_gates(counters()) == expected


@pytest.mark.parametrize(
    ("version", "placer"),
    [("0.7-1+b2", "heap"), ("1b1d1b5", "heap"), ("nextpnr-0.11.1", "static"), ("nextpnr-1.0-3-g1b1d1b5", "static")],
)
def test_only_a_recent_nextpnr_gets_the_static_placer(tmp_path, monkeypatch, version, placer):
    heading = f'"nextpnr-ecp5" -- Next Generation Place and Route (Version {version})'
    route = """echo "$@" > routed/configuration; echo '{"fmax": {"clk": {"achieved": 1}}}' > routed/report.json"""
    (tmp_path / "nextpnr").write_text(f"#!/bin/sh\nif [ $1 = --version ]; then echo '{heading}' >&2; else {route}; fi")
    (tmp_path / "nextpnr").chmod(0o755)
    (tmp_path / "netlist").touch()
    monkeypatch.setenv("GRIDBEAT_NEXTPNR", str(tmp_path / "nextpnr"))
    assert f"--placer {placer} " in place_and_route(tmp_path / "netlist", []).configuration.read_text()


def test_a_missing_compiler_says_how_to_install_it(verilator, tmp_path, monkeypatch):
    for name in ("verilator", "verilator_bin", "perl", "make", "sh", "uname"):
        if found := shutil.which(name):
            (tmp_path / name).symlink_to(found)
    (tmp_path / "harness.cpp").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"apt install g\+\+"):
        toolchain.verilate(counters(), tmp_path / "harness.cpp")


def test_folders_that_cannot_be_written_are_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"file.*name a folder"):
        toolchain.write_files(tmp_path / "file", {"a": ""})
    monkeypatch.setenv("GRIDBEAT_CACHE", str(tmp_path / "file"))
    with pytest.raises(ToolError, match="set GRIDBEAT_CACHE"):
        counters().verilog()


def test_hex_lines_are_twos_complement():
    assert toolchain.hex_lines([-1, 5], 9) == "1ff\n005\n"


@pytest.mark.slow
def test_synthesis_counts_rams_and_multipliers_and_finds_the_clock():
    result = toolchain.synthesise(counters(), route=True, device="25k")
    assert (result.block_rams, result.dsps) == (1, 1)
    assert 20 < result.clock_mhz < 500
    with pytest.raises(FitError, match="block rams and the ECP5 25k has 56"):
        toolchain.synthesise(counters(1 << 16), route=True, device="25k")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("output l; reg l; always @* if (clk) l = rst;", "dlatch"),
        ("output l; assign l = ~l & rst;", "logic loop"),
        ("output l; wire u; assign l = u & rst;", "no driver"),
    ],
)
def test_the_check_finds_latches_loops_and_undriven_nets(tmp_path, fault, message):
    toolchain.check(counters(8))
    (tmp_path / "faulty.v").write_text(f"module faulty(clk, rst, l); input clk, rst; {fault} endmodule")
    with pytest.raises(ToolError, match=message):
        toolchain.check(SimpleNamespace(top="faulty", verilog=lambda: tmp_path / "faulty.v"))
