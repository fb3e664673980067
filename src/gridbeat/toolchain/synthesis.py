"""Sizes from Yosys and clock rates from nextpnr, for Lattice's ECP5."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from gridbeat.errors import FitError, InputError
from gridbeat.toolchain.cache import cached
from gridbeat.toolchain.design import Design
from gridbeat.toolchain.files import write_files
from gridbeat.toolchain.synthesis_tools import NEXTPNR, YOSYS

DEVICES = {
    "25k": {"luts": 24288, "dsps": 28, "block_rams": 56},
    "45k": {"luts": 43848, "dsps": 72, "block_rams": 108},
    "85k": {"luts": 83640, "dsps": 156, "block_rams": 208},
}
LUTS_IN_CELL = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6}
OUT_OF_CONTEXT = ("--package", "CABGA381", "--speed", "8", "--out-of-context", "--freq", "50")
"""For a circuit whose ports go to other logic, and may outnumber the pins."""
STATIC_PLACER_SINCE = (0, 11)
LATCHES = "t:$dlatch t:$adlatch t:$dlatchsr t:$sr"


class Synthesis(BaseModel):
    top: str
    device: str
    cells: int
    luts: int
    """Four-input LUTs, with those that carry chains and LUT RAMs take."""
    flip_flops: int
    dsps: int
    block_rams: int
    lut_rams: int
    cell_types: dict[str, int]
    clock_mhz: float | None = None


class Routed(NamedTuple):
    clock_mhz: float
    configuration: Path
    """Project Trellis's text of the FPGA's bits. Only a circuit with pins has one."""


def synthesise(design: Design, *, route: bool = False, device: str = "85k") -> Synthesis:
    """Maps the design to the ECP5's cells. With `route` it is also placed and routed, which gives the clock."""
    if device not in DEVICES:
        raise InputError(f"there is no ECP5 device {device!r}; choose from {', '.join(DEVICES)}")
    netlist = run_yosys(design, f"synth_ecp5 -top {design.top}; write_json result")
    result = count_cells(netlist, design.top, device)
    if not route:
        return result
    require_fit(result, "describe a smaller chip, or synthesise without routing")
    clock = place_and_route(netlist, [f"--{device}", *OUT_OF_CONTEXT]).clock_mhz
    return result.model_copy(update={"clock_mhz": round(clock, 1)})


def map_to_ecp5(top: str, verilog: Sequence[Path], files: Mapping[str, str]) -> Path:
    """The netlist of files of Verilog, which may read `files`."""
    sources = {file.name: file for file in verilog}
    return _yosys(
        f"read_verilog -defer {' '.join(sources)}; synth_ecp5 -nowidelut -top {top} -json result", sources, files
    )


def count_cells(netlist: Path, top: str, device: str) -> Synthesis:
    cells: dict[str, int] = {}
    for cell in json.loads(netlist.read_bytes())["modules"][top]["cells"].values():
        if not cell["type"].startswith("$scopeinfo"):
            cells[cell["type"]] = cells.get(cell["type"], 0) + 1
    return Synthesis(
        top=top,
        device=device,
        cells=sum(cells.values()),
        luts=sum(cells.get(name, 0) * luts for name, luts in LUTS_IN_CELL.items()),
        flip_flops=cells.get("TRELLIS_FF", 0),
        dsps=cells.get("MULT18X18D", 0),
        block_rams=cells.get("DP16KD", 0) + cells.get("PDPW16KD", 0),
        lut_rams=cells.get("TRELLIS_DPR16X4", 0),
        cell_types=dict(sorted(cells.items())),
    )


def require_fit(cells: Synthesis, advice: str) -> None:
    for resource, available in DEVICES[cells.device].items():
        if getattr(cells, resource) > available:
            raise FitError(
                f"{cells.top} needs {getattr(cells, resource)} {resource.replace('_', ' ')} and the ECP5 "
                f"{cells.device} has {available}; {advice}"
            )


def place_and_route(netlist: Path, part: Sequence[str], pins: Path | None = None) -> Routed:
    """`part` has nextpnr's flags for the FPGA, and `pins` is an LPF file.

    It is one run of nextpnr: a placement that is written out and read back loses the ties of unused inputs.
    """
    inputs = {"netlist.json": netlist, **({"pins.lpf": pins} if pins else {})}
    version = NEXTPNR.version()
    flags = [*part, "--placer", _placer(version), "--router", "router1"]  # on a full FPGA, router2 does not converge
    flags += ["--seed", "1", "--timing-allow-fail", "--quiet", "--log", "routed/log"]
    flags += ["--json", "netlist.json", "--report", "routed/report.json"]
    flags += ["--lpf", "pins.lpf", "--textcfg", "routed/configuration"] if pins else []

    def make(scratch: Path) -> Path:
        _copy(inputs, scratch)
        (scratch / "routed").mkdir()
        NEXTPNR.run(flags, scratch)
        return scratch / "routed"

    routed = cached("routed", [version, flags, *inputs.values()], make)
    clocks = json.loads((routed / "report.json").read_bytes())["fmax"].values()
    return Routed(min(clock["achieved"] for clock in clocks), routed / "configuration")


def _placer(version: str) -> str:
    """The static placer's wires are a fifth shorter, so routing is quicker. But in nextpnr 0.7 it may never end."""
    release = re.search(r"(\d+)\.(\d+)", version)
    return "static" if release and (int(release[1]), int(release[2])) >= STATIC_PLACER_SINCE else "heap"


def count_gates(design: Design) -> int:
    """Generic gates and flip-flops. Unlike an FPGA's cells, these show what a multiplier costs."""
    statistics = run_yosys(design, f"synth -top {design.top}; tee -q -o result stat -json")
    return json.loads(statistics.read_bytes())["design"]["num_cells"]


def check(design: Design) -> None:
    """Raises `ToolError` if the design has a latch, a combinational loop, or a net with no driver or several."""
    run_yosys(design, f"check -assert; select -assert-none {LATCHES}; tee -q -o result stat")


def prove(design: Design, output: str, cycles: int | None = None) -> bool:
    """Whether an output is high from reset on, whatever the inputs: for so many cycles, or by induction for ever.

    The induction is of one step, so the output must imply that it is high in the next cycle too.
    """
    method = f"-seq {cycles}" if cycles else "-tempinduct -maxsteps 1"
    sat = f"sat {method} -set-init-zero -set rst 0 -prove {output} 1"
    return "SUCCESS!" in run_yosys(design, f"memory; opt -fast -keepdc; tee -q -o result {sat}").read_text()


def run_yosys(design: Design, commands: str, *, flat: bool = True) -> Path:
    """The file `result`, which `commands` write from the design. Unless it is made `flat`, it is just as read."""
    YOSYS.version()  # before the slow elaboration
    # A product leaves the NPU's event counts open, so their adders are no part of its size.
    read = f"read_verilog design.v; hierarchy -check -top {design.top}; delete -output {design.top}/trace_events_*"
    script = f"{read}; proc; flatten; opt_clean -purge; {commands}" if flat else f"{read}; {commands}"
    return _yosys(script, {"design.v": design.verilog()}, {})


def _yosys(script: str, sources: Mapping[str, Path], files: Mapping[str, str]) -> Path:
    def make(scratch: Path) -> Path:
        _copy(sources, scratch)
        write_files(scratch, files)
        YOSYS.run(["-q", "-p", script], scratch)
        return scratch / "result"

    return cached("yosys.out", [YOSYS.version(), script, *sources.values(), *files.items()], make)


def _copy(files: Mapping[str, Path], scratch: Path) -> None:
    for name, file in files.items():
        shutil.copyfile(file, scratch / name)
