"""The simulator as Python sees it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from gridbeat.errors import GridbeatError
from gridbeat.npu import machine
from gridbeat.npu.binary import Binary, encoded
from gridbeat.npu.graph import Array
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.sim.interpreter import execute
from gridbeat.npu.sim.kernel import Fault
from gridbeat.npu.sim.lanes import LANES
from gridbeat.npu.sim.state import new_state, sizes_of
from gridbeat.npu.sim.tables import tables_for


class ProgramError(GridbeatError):
    """An instruction that the chip could not execute. In a compiled program, that is the compiler's fault."""


class Written(NamedTuple):
    """The bytes that one execution of a store, an emit or a save wrote."""

    instruction: int
    """Its index in the binary."""
    executed: int
    """How many instructions were executed before it, control instructions included."""
    memory: Literal["buffer", "dram"]
    addresses: Array
    """In bytes, rising."""
    values: Array


class Simulator:
    """One chip with one binary in its DRAM. As on the chip, memories keep their contents from one run to the next.

    They start as zeros, or with `scramble` as noise from that seed, which exposes a program that relies on them.
    """

    def __init__(self, binary: Binary, scramble: int | None = None) -> None:
        self.binary = binary
        self._sizes = sizes_of(binary.geometry)
        self._tables = tables_for(binary.instructions)
        self.state = new_state(binary.geometry, binary.image)
        self.dram = self.state.dram.view(np.uint8)
        if scramble is not None:
            self.state.scramble(scramble)

    def reprogram(self, binary: Binary) -> None:
        """Writes another binary's instructions into DRAM, and leaves the rest as it is."""
        self.binary, self._tables = binary, tables_for(binary.instructions)
        code = encoded(binary.instructions)
        self.dram[: code.size] = code

    def run(self, tensors: dict[str, Array]) -> dict[str, Array]:
        """The binary's outputs from its inputs: (batch, height, width, channels) arrays by tensor name."""
        self._start(tensors)
        self._execute(np.zeros((1, 2), np.int64))
        return self.binary.read_outputs(self.dram)

    def writes(self, tensors: dict[str, Array]) -> Iterator[Written]:
        """Runs the binary, and stops after every store, emit and save. The caller may change `state` then."""
        journal = np.zeros((2 + max(map(self._most_ranges, self.binary.instructions)), 2), np.int64)
        control = self.state.control[0]
        self._start(tensors)
        while not self._execute(journal):
            starts, stops = journal[1 : 1 + journal[0, 0]].T
            lengths = stops - starts
            addresses = np.unique(np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum()))
            place = int(control["current"]), int(control["executed"]) - 1
            if isinstance(self.binary.instructions[place[0]], machine.Save):
                yield Written(*place, "dram", addresses, self.state.dram[addresses])
            else:
                yield Written(*place, "buffer", addresses, self.state.buffer[addresses])
            journal[0, 0] = 0

    def _most_ranges(self, i: machine.Instruction) -> int:
        if isinstance(i, machine.Store):
            return i.planes * i.groups * i.rows * i.inner * self._sizes.processors * self._sizes.padded_cols // LANES
        if isinstance(i, machine.Emit):
            return i.steps * FLOAT_BYTES * self._sizes.processors
        return i.blocks * i.lines * i.runs * i.length if isinstance(i, machine.Save) else 0

    def _start(self, tensors: dict[str, Array]) -> None:
        self.state.restart()
        self.binary.write_inputs(self.dram, tensors)

    def _execute(self, journal: Array) -> bool:
        try:
            return execute(self._sizes, self.state, self._tables, journal)
        except Fault as fault:
            index, binary = int(self.state.control[0]["current"]), self.binary
            if index >= len(binary.instructions):
                raise ProgramError(f"the program does not halt by its last instruction, {index - 1}") from None
            registers = ", ".join(f"r{number}={value}" for number, value in enumerate(self.state.registers) if value)
            raise ProgramError(
                f"instruction {index}, in layer {binary.layer_names[binary.layer_of[index]]!r}, {fault}: "
                f"{binary.instructions[index]} with {registers or 'all registers zero'}"
            ) from None
