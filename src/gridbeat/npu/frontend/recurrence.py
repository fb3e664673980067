"""Recurrent layers, unrolled into plain nodes. Each time step's values then get scales of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import Unsupported
from gridbeat.npu.graph import Array

MOST_STEPS = 512
SATURATED = {"Sigmoid": 6.25, "Tanh": 3.2}
"""Beyond this, the function is within half an 8-bit step of its end. No codes are spent there."""

State = str | None
"""None is zeros, with which nothing need be computed."""


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise Unsupported(f"it has more than {MOST_STEPS} time steps")


@dataclass(frozen=True)
class Cell:
    """One direction's parameters. Each has a block of rows for each gate."""

    weights: Array
    recurrent: Array
    bias: Array
    functions: Sequence[str]
    clip: float = np.inf
    """Of each gate's input."""


@dataclass(frozen=True)
class Lstm(Cell):
    """The gates are input, output, forget and cell."""

    peepholes: Array | None = None
    cell_clip: float = np.inf


@dataclass(frozen=True)
class Gru(Cell):
    """The gates are update, reset and hidden."""

    hidden_bias: Array | None = None
    """With this, the reset gate comes after the recurrent product and this bias. Without, before the product."""


class Unroller:
    def __init__(self, builder: NetworkBuilder, name: str, cell: Cell) -> None:
        self._builder, self._name, self._cell = builder, name, cell
        self._prefix, self._size = name, cell.recurrent.shape[1]
        self._constants: dict[str, str] = {}

    def run(self, x: str, time_axis: int, states: list[State], reverse: bool) -> tuple[list[str], list[State]]:
        """The hidden state at each time, and the last states. The inputs' products are one layer for all times."""
        check_steps(count := self._builder.values[x].shape[time_axis])
        self._dtype = self._builder.values[x].dtype
        sums = self._emit("Add", "inputs", self._times("inputs", x, self._cell.weights), self._cell.bias)
        cells: dict[type, Callable[..., list[State]]] = {Lstm: self._lstm, Gru: self._gru, Cell: self._plain}
        hidden: dict[int, Any] = {}
        for time in range(count)[:: -1 if reverse else 1]:
            self._prefix = f"{self._name}/{time}"
            now = self._emit("Gather", "inputs", sums, self._builder.constant(time, np.int64), axis=time_axis)
            states = cells[type(self._cell)](self._cell, now, *states)
            hidden[time] = states[0]
        return [hidden[time] for time in range(count)], states

    def _plain(self, cell: Cell, inputs: str, hidden: State) -> list[State]:
        sums = self._sum("sums", inputs, hidden and self._times("recurrent", hidden, cell.recurrent))
        return [self._gate("hidden", sums, cell.functions[0])]

    def _lstm(self, cell: Lstm, inputs: str, hidden: State, memory: State) -> list[State]:
        sums = self._sum("sums", inputs, hidden and self._times("recurrent", hidden, cell.recurrent))
        if hidden and cell.peepholes is None and set(cell.functions[:2]) <= set(SATURATED):
            sums = self._clipped("sums", sums, SATURATED["Sigmoid"])

        def gate(name: str, index: int, seen: State) -> str:
            peep = None if cell.peepholes is None or not seen else self._emit("Mul", name, seen, cell.peepholes[index])
            return self._gate(name, self._sum(name, self._block(name, sums, index), peep), cell.functions[0])

        candidate = self._gate("candidate", self._block("candidate", sums, 3), cell.functions[1])
        written = self._emit("Mul", "written", gate("input_gate", 0, memory), candidate)
        kept = memory and self._emit("Mul", "kept", gate("forget_gate", 2, memory), memory)
        memory = self._clipped("cell", self._sum("cell", written, kept), cell.cell_clip)
        shown = self._emit(cell.functions[2], "shown", memory)
        return [self._emit("Mul", "hidden", gate("output_gate", 1, memory), shown), memory]

    def _gru(self, cell: Gru, inputs: str, hidden: State) -> list[State]:
        for_gates, for_candidate = np.split(cell.recurrent, [2 * self._size])
        sums = self._sum(
            "sums", self._block("gates", inputs, 0, 2), hidden and self._times("recurrent", hidden, for_gates)
        )
        gates = self._gate("gates", sums, cell.functions[0])
        update, reset = self._block("update_gate", gates, 0), self._block("reset_gate", gates, 1)
        if cell.hidden_bias is None:
            recalled = hidden and self._times("recalled", self._emit("Mul", "reset", reset, hidden), for_candidate)
        else:
            product = hidden and self._times("recalled", hidden, for_candidate)
            biased = self._emit("Add", "recalled", product, cell.hidden_bias) if product else cell.hidden_bias
            recalled = self._emit("Mul", "reset", reset, biased)
        sums = self._sum("candidate_sums", self._block("candidate_inputs", inputs, 2), recalled)
        candidate = self._gate("candidate", sums, cell.functions[1])
        change = self._emit("Sub", "change", hidden, candidate) if hidden else self._emit("Neg", "change", candidate)
        return [self._emit("Add", "hidden", candidate, self._emit("Mul", "kept", update, change))]

    def _emit(self, op: str, name: str, *operands: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._builder.constant(each, self._dtype) for each in operands]
        return self._builder.emit(op, names, f"{self._prefix}/{name}", **attributes)

    def _times(self, name: str, x: str, weights: Array) -> str:
        if name not in self._constants:
            self._constants[name] = self._builder.constant(weights.T, self._dtype)
        return self._emit("MatMul", name, x, self._constants[name])

    def _sum(self, name: str, first: str, second: State) -> str:
        return self._emit("Add", name, first, second) if second else first

    def _block(self, name: str, x: str, first: int, count: int = 1) -> str:
        rows = np.arange(first * self._size, (first + count) * self._size)
        return self._emit("Gather", f"{name}_part", x, self._builder.constant(rows), axis=-1)

    def _clipped(self, name: str, x: str, limit: float) -> str:
        if limit == np.inf:
            return x
        return self._emit("Min", name, self._emit("Max", name, x, np.array(-limit)), np.array(limit))

    def _gate(self, name: str, sums: str, function: str) -> str:
        """A clamp is free only straight after arithmetic."""
        free = self._builder.network.nodes[-1].op == "Add"
        limit = min(self._cell.clip, SATURATED.get(function, np.inf) if free else np.inf)
        return self._emit(function, name, self._clipped(name, sums, limit))
