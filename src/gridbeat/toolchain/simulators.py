"""Running Verilog: compiled by Verilator around a C++ harness, or interpreted by Icarus."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gridbeat.errors import ToolError
from gridbeat.toolchain.cache import cached
from gridbeat.toolchain.design import Design
from gridbeat.toolchain.files import write_files
from gridbeat.toolchain.programs import find_program, run_tool

BENCH_HEADER = Path(__file__).with_name("bench.h")
VERILATOR_FLAGS = (
    *("--cc", "--exe", "--prefix", "Vtop", "--Mdir", "build", "-O3"),
    *("--x-assign", "fast", "--x-initial", "fast"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),  # it takes Amaranth's sign extensions for mistakes
    *("--output-split", "60000", "--output-split-cfuncs", "2000"),  # compilers are slow on long functions
)
MAKE_FLAGS = ("OPT_FAST=-O1", "OPT_SLOW=-O0", "OPT_GLOBAL=-O1")
MOST_JOBS = 4


def verilate(
    design: Design, harness: Path, *, trace: bool = False, defines: Mapping[str, int | str] | None = None
) -> Path:
    """An executable of the design and `harness`, which may include `bench.h` and the headers beside it."""
    find_program("verilator")  # before the slow elaboration
    verilog = design.verilog()
    ports = _ports(design.top, verilog.read_text())
    bench = {"bench.v": _bench_module(design.top, ports), "bench_ports.h": _port_list(ports)}
    return verilate_files("bench", [verilog], harness, written=bench, trace=trace, defines=defines)


def verilate_files(
    top: str,
    verilog: Sequence[Path],
    harness: Path,
    *,
    written: Mapping[str, str] | None = None,
    trace: bool = False,
    defines: Mapping[str, int | str] | None = None,
) -> Path:
    """The same for files of Verilog. `written` has the text of more, and of headers, which must follow from those."""
    verilator, make = find_program("verilator"), find_program("make")
    sources = [*verilog, harness, BENCH_HEADER, *sorted(harness.parent.glob("*.h"))]
    flags = [*VERILATOR_FLAGS, "--top-module", top, *(["--trace"] if trace else [])]
    for name, value in (defines or {}).items():
        flags += ["-CFLAGS", f"-D{name}={value}"]

    def build(scratch: Path) -> Path:
        for source in sources:
            shutil.copyfile(source, scratch / source.name)
        files = [*(file for file in write_files(scratch, written or {}) if file.suffix == ".v"), *verilog, harness]
        run_tool([verilator, *flags, *(file.name for file in files)], scratch)
        jobs = min(os.cpu_count() or 1, MOST_JOBS)
        try:
            run_tool([make, "-s", "-f", "Vtop.mk", f"-j{jobs}", *MAKE_FLAGS], scratch / "build")
        except ToolError:
            find_program("c++")  # only now, as Verilator may be set up with a compiler of another name
            raise
        return scratch / "build" / "Vtop"

    return cached(verilog[0].stem, [run_tool([verilator, "--version"]), flags, MAKE_FLAGS, *sources], build)


def _ports(top: str, verilog: str) -> list[tuple[str, str]]:
    """Each one's declaration and name."""
    body = verilog.partition(f"module {top}(")[2].partition("endmodule")[0]
    return re.findall(r"^  ((?:input|output) .*?(\w+));$", body, re.M)


def _port_list(ports: list[tuple[str, str]]) -> str:
    """For `bench.h`'s log. Verilator spells a double underscore otherwise."""
    lines = []
    for declaration, name in ports:
        bits = int(found[1]) + 1 if (found := re.search(r"\[(\d+):0\]", declaration)) else 1
        member = "late_reset" if name == "rst" else f"top.{name.replace('__', '___05F')}"
        lines.append(f'PORT("{name}", {bits}, {member})\n')
    return "".join(lines)


def _bench_module(top: str, ports: list[tuple[str, str]]) -> str:
    """The design behind a reset register.

    Verilator works out all logic that an input reaches on both clock edges, and the reset reaches nearly all of it.
    """
    connections = ", ".join(f".{name}({'late_rst' if name == 'rst' else name})" for _, name in ports)
    return (
        f"module bench({', '.join(declaration for declaration, _ in ports)});\n"
        f"  reg late_rst = 1;\n  always @(posedge clk) late_rst <= rst;\n  {top} {top}({connections});\nendmodule\n"
    )


def run_icarus(folder: Path, files: Sequence[str]) -> str:
    """Compiles and runs a test bench in `folder`, and returns what it printed."""
    compiler, runner = find_program("iverilog"), find_program("vvp")
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as scratch:
        compiled = Path(scratch) / "bench.vvp"
        run_tool([compiler, "-g2012", "-o", compiled, *files], folder)
        return run_tool([runner, "-n", compiled], folder)
