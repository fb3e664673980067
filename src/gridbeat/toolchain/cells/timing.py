"""The longest path into each block, and each net's transition time, from OpenSTA."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from gridbeat.errors import ToolError
from gridbeat.toolchain.cache import cached
from gridbeat.toolchain.cells.clock_tree import clock_tree
from gridbeat.toolchain.cells.library import Floats, Library, settled
from gridbeat.toolchain.cells.macros import tiling_of
from gridbeat.toolchain.cells.netlist import HIGH, PORTS, Instance, Netlist
from gridbeat.toolchain.cells.writing import liberty_text
from gridbeat.toolchain.files import write_files
from gridbeat.toolchain.programs import find_program, run_tool

SCRIPT = Path(__file__).with_name("timing.tcl")
PERIOD_PS = 1000
"""Any would do, as every path runs from one rising edge to the next."""
PATH = re.compile(r"Startpoint: (\w+).*?Endpoint: (\w+)(.*?)data arrival time.*?(\S+) +slack", re.S)
STAGE = re.compile(r"(\S+) [v^] g\d+/(\w+) \((\w+)\)")
TRANSITION = re.compile(r"^transition g(\d+) (\S+) (\S+)$", re.M)


class Step(BaseModel):
    cell: str
    arrival_ps: float


class TimedPath(BaseModel):
    start: str
    end: str
    delay_ps: float
    """With the setup time at its end: the shortest period that it allows."""
    steps: list[Step]


@dataclass(frozen=True)
class Timing:
    paths: dict[str, TimedPath]
    """By the block in which they end."""
    transitions: Floats
    """By net, the mean of rise and fall."""


class _Edge(NamedTuple):
    """A memory's pin or one of the design's, which OpenSTA sees as a port with a delay outside it."""

    net: int
    name: str
    block: str
    delay: float


def time_netlist(netlist: Netlist, library: Library) -> Timing:
    sources, sinks = _edges(netlist, library)
    cells = {each.cell.name: each.cell for each in netlist.gates + netlist.flip_flops}
    transition = clock_tree(netlist, library).transition
    files = {
        "cells.lib": liberty_text(library, cells.values()),
        "netlist.v": _verilog(netlist, sources, sinks),
        "constraints.tcl": _constraints(netlist, library, sources, sinks, transition),
    }
    names = {f"g{each.output}": each.name for each in netlist.flip_flops}
    names |= {f"n{each.net}": each.name for each in sources} | {f"o{at}": each.name for at, each in enumerate(sinks)}
    printed, paths, transitions = _run_opensta(files).read_text(), {}, np.full(netlist.nets, transition)
    for net, rise, fall in TRANSITION.findall(printed):
        transitions[int(net)] = (float(rise) + float(fall)) / 2 * 1e12
    for report in printed.split("Block: ")[1:]:
        if found := PATH.search(report):
            start, end, stages, slack = found.groups()
            steps = [
                Step(cell=cell, arrival_ps=time)
                for time, pin, cell in STAGE.findall(stages)
                if pin == cells[cell].output
            ]
            delay = round(PERIOD_PS - float(slack), 1)
            paths[report.split()[0]] = TimedPath(start=names[start], end=names[end], delay_ps=delay, steps=steps)
    if not paths or min(path.delay_ps for path in paths.values()) <= 0:
        raise ToolError(f"OpenSTA finds no delay in {library.name}; give a library with NLDM delay tables")
    return Timing(paths, transitions)


def _edges(netlist: Netlist, library: Library) -> tuple[list[_Edge], list[_Edge]]:
    """What has no macro is timed as flip-flops, and so is the logic outside the design."""
    flip_flop = library.flip_flop
    access = settled(flip_flop, "cell_rise", flip_flop.inputs[1].capacitance)
    setup = max(float(table.values[0, 0]) for table in flip_flop.setup.values())
    sources = [_Edge(net, name, PORTS, access) for name, nets in netlist.inputs.items() for net in nets]
    sinks = [_Edge(net, name, PORTS, setup) for name, nets in netlist.outputs.items() for net in nets]
    for memory in netlist.memories:
        tiling = tiling_of(memory, library)
        read, written = (tiling.macro.access, tiling.macro.setup) if tiling else (access, setup)
        sources += [_Edge(net, memory.name, memory.block, read) for net in memory.outputs]
        sinks += [_Edge(net, memory.name, memory.block, written) for net in memory.inputs]
    return sources, [each for each in sinks if each.net > HIGH]


def _verilog(netlist: Netlist, sources: list[_Edge], sinks: list[_Edge]) -> str:
    def instance(each: Instance) -> str:
        pins = [*zip((pin.name for pin in each.cell.inputs), each.inputs, strict=True), (each.cell.output, each.output)]
        connections = ", ".join(f".{pin}({_net(net)})" for pin, net in pins)
        return f"{each.cell.name} g{each.output} ({connections});"

    ports = {f"n{each.net}": "input" for each in sources} | {f"o{at}": "output" for at in range(len(sinks))}
    instances = netlist.gates + netlist.flip_flops
    lines = [f"module netlist ({', '.join(ports)});", *(f"{direction} {name};" for name, direction in ports.items())]
    lines += [f"wire n{each.output};" for each in instances]
    lines += [*map(instance, instances), *(f"assign o{at} = n{each.net};" for at, each in enumerate(sinks))]
    return "\n".join([*lines, "endmodule", ""])


def _net(net: int) -> str:
    return f"n{net}" if net > HIGH else f"1'b{net}"


def _constraints(netlist: Netlist, library: Library, sources: list[_Edge], sinks: list[_Edge], slew: float) -> str:
    data = library.flip_flop.inputs[1]
    lines = [f"create_clock -name clock -period {PERIOD_PS} $port(n{netlist.clock})"]
    lines += [f"set_clock_transition {slew:g} [get_clocks clock]", f"set_input_transition {slew:g} [all_inputs]"]
    lines.append(f"set_load {data.capacitance:g} [all_outputs]")
    delays: dict[tuple[str, float], list[str]] = defaultdict(list)
    ends: dict[str, list[str]] = defaultdict(list)
    for source in sources:
        if source.net != netlist.clock:
            delays["input", source.delay].append(f"$port(n{source.net})")
    for at, sink in enumerate(sinks):
        delays["output", sink.delay].append(f"$port(o{at})")
        ends[sink.block].append(f"$port(o{at})")
    for each in netlist.flip_flops:
        ends[each.block].append(f"[sta::find_pin g{each.output}/{data.name}]")
    for (side, delay), ports in delays.items():
        lines.append(f"set_{side}_delay {delay:g} -clock clock [list {' '.join(ports)}]")
    lines += [f"set ends({block}) [list {' '.join(pins)}]" for block, pins in ends.items()]
    return "\n".join([*lines, ""])


def _run_opensta(files: dict[str, str]) -> Path:
    sta = find_program("sta")

    def make(scratch: Path) -> Path:
        write_files(scratch, files | {SCRIPT.name: SCRIPT.read_text()})
        printed = run_tool([sta, "-no_splash", "-no_init", SCRIPT.name], scratch, name="OpenSTA")
        # It goes on after an error, and ends with status 0.
        if "Error" in printed or not (scratch / "finished").exists():
            raise ToolError("OpenSTA failed:\n" + "\n".join(printed.strip().splitlines()[:8]))
        return scratch / "result"

    return cached("timing.txt", [run_tool([sta, "-version"]), SCRIPT, *files.items()], make)
