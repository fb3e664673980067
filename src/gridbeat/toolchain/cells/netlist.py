"""A mapped design: numbered nets, gates in the order of their signals' flow, and the block that each part is in."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gridbeat.errors import InternalError
from gridbeat.toolchain.cells.library import Cell, Library
from gridbeat.toolchain.cells.mapping import FLIP_FLOP

LOW, HIGH = 0, 1
"""The constant nets."""
CLOCK = "clk"
PORTS = "ports"
"""The block of logic that only drives outputs, and of the top module's own registers."""
BLOCK_DEPTH = 2
REGISTER = re.compile(r"([\w$]+) *(?:\[.*\] *)?<=|reg \[.*?\] \\?([\w$]+)")


class Instance(NamedTuple):
    cell: Cell
    inputs: tuple[int, ...]
    output: int
    block: str
    name: str = ""
    """A flip-flop's register."""


class Port(NamedTuple):
    """Of a memory. `enables` has a net for each bit that is written, or one for a read."""

    address: list[int]
    data: list[int]
    enables: list[int]
    sees_writes: bool = False
    """A read gives what is written in the same cycle."""


class Memory(NamedTuple):
    name: str
    block: str
    words: int
    bits: int
    reads: list[Port]
    writes: list[Port]

    @property
    def inputs(self) -> list[int]:
        nets = [net for port in self.reads + self.writes for net in port.address + port.enables]
        return list(dict.fromkeys(nets + [net for port in self.writes for net in port.data]))

    @property
    def outputs(self) -> list[int]:
        return [net for port in self.reads for net in port.data]


@dataclass(frozen=True)
class Netlist:
    nets: int
    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    gates: list[Instance]
    flip_flops: list[Instance]
    memories: list[Memory]

    @property
    def clock(self) -> int:
        return self.inputs[CLOCK][0]


def read_netlist(mapped: Path, verilog: Path, top: str, library: Library) -> Netlist:
    """A gate is in the block of a register or memory that it feeds."""
    module, source = json.loads(mapped.read_bytes())["modules"][top], _Source(verilog, top)
    ports: dict[str, dict[str, list[int]]] = {"input": {}, "output": {}}
    for name, port in module["ports"].items():
        ports[port["direction"]][name] = _nets(port["bits"])
    drivers, flip_flops, memories = {}, [], []
    for name, found in module["cells"].items():
        kind, pins = found["type"], {pin: _nets(bits) for pin, bits in found["connections"].items()}
        if cell := library.gates.get(kind):
            drivers[pins[cell.output][0]] = cell, tuple(pins[pin.name][0] for pin in cell.inputs)
        elif kind == FLIP_FLOP:
            place = source.place(name, found["attributes"].get("src", ""))
            flip_flops.append(Instance(library.flip_flop, (pins["C"][0], pins["D"][0]), pins["Q"][0], *place))
        elif kind == "$mem_v2":
            memories.append(_memory(*source.place(name, found["attributes"].get("src", "")), found["parameters"], pins))
        elif kind != "$scopeinfo":
            raise InternalError(f"this is a fault in gridbeat, not in your files; {name}, a {kind}, was not mapped")
    ends = [(each.inputs[1], each.block) for each in flip_flops]
    ends += [(net, memory.block) for memory in memories for net in memory.inputs]
    ends += [(net, PORTS) for nets in ports["output"].values() for net in nets]
    gates = _in_order(drivers, ends)
    used = [each.output for each in gates + flip_flops] + [net for each in memories for net in each.outputs]
    nets = 1 + max(used + [net for nets in ports["input"].values() for net in nets])
    return Netlist(nets, ports["input"], ports["output"], gates, flip_flops, memories)


def _nets(bits: list[int | str]) -> list[int]:
    """Yosys numbers nets from 2, and writes a constant as text."""
    return [bit if isinstance(bit, int) else HIGH if bit == "1" else LOW for bit in bits]


def _in_order(drivers: dict[int, tuple[Cell, tuple[int, ...]]], ends: list[tuple[int, str]]) -> list[Instance]:
    gates, seen = [], set()
    for end, block in ends:
        stack = [(end, False)]
        while stack:
            net, ready = stack.pop()
            if ready:
                gates.append(Instance(*drivers[net], net, block))
            elif net in drivers and net not in seen:
                seen.add(net)
                stack += [(net, True), *((source, False) for source in drivers[net][1])]
    return gates


def _memory(block: str, name: str, parameters: dict[str, Any], pins: dict[str, list[int]]) -> Memory:
    number = defaultdict(int, {key: int(text, 2) for key, text in parameters.items() if re.fullmatch("[01]+", text)})
    reads, writes = number["RD_PORTS"], number["WR_PORTS"]
    if number["RD_CLK_ENABLE"] != (1 << reads) - 1 or any(pins["RD_SRST"] + pins["RD_ARST"]) or number["OFFSET"]:
        raise InternalError(f"this is a fault in gridbeat, not in your files; no macro reads as {name} does")

    def port(side: str, index: int, count: int) -> Port:
        whole = (pins[f"{side}_{pin}"] for pin in ("ADDR", "DATA", "EN"))
        address, data, enables = (nets[index * len(nets) // count :][: len(nets) // count] for nets in whole)
        sees_writes = side == "RD" and number["RD_TRANSPARENCY_MASK"] >> index * writes & (1 << writes) - 1
        return Port(address, data, enables, bool(sees_writes))

    sides = ([port(side, index, count) for index in range(count)] for side, count in (("RD", reads), ("WR", writes)))
    return Memory(name, block, number["SIZE"], number["WIDTH"], *sides)


class _Source:
    """Yosys keeps each register's line of the Verilog, in which a module is named by its place in the design."""

    def __init__(self, verilog: Path, top: str) -> None:
        self._lines, self._top = verilog.read_text().splitlines(), top
        self._starts = [number for number, line in enumerate(self._lines, 1) if line.startswith("module ")]

    def place(self, cell: str, source: str) -> tuple[str, str]:
        """The block, and the register or memory. A memory's flip-flops have no line, but are named after it."""
        if found := re.search(r"design\.v:(\d+)", source):
            line = int(found[1])
            header = self._lines[self._starts[bisect_right(self._starts, line) - 1] - 1]
            path = header.removeprefix("module ").partition("(")[0].strip("\\ ").removeprefix(self._top)[1:]
            named = REGISTER.search("\n".join(self._lines[line - 1 : line + 3]))
            name = (named[1] or named[2]).partition("$")[0] if named else ""
        else:
            path, _, name = re.split(r"[\[$]", cell)[0].rpartition(".")
        block = ".".join(part.rstrip("0123456789_") for part in path.split(".")[:BLOCK_DEPTH])
        return block or PORTS, f"{path}.{name}".strip(".")
