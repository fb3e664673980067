"""One quantised graph on one chip: its compiled segments, and the ways to run them."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gridbeat.chip import Chip
from gridbeat.errors import InputError, InternalError
from gridbeat.npu.accounting import account
from gridbeat.npu.batches import Values
from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler import Compiled, Options, compile_segment
from gridbeat.npu.compiler.verifier import find_hazards, is_quick_to_check
from gridbeat.npu.graph import ChipSegment, Graph

if TYPE_CHECKING:
    from gridbeat.npu.sim import Simulator


class Build:
    """Segments are compiled, and their simulators made, when first needed."""

    def __init__(self, graph: Graph, chip: Chip, options: Options) -> None:
        self.graph, self.chip, self.options = graph, chip, options
        self._simulators: dict[ChipSegment, Simulator] = {}

    @cached_property
    def compiled(self) -> dict[ChipSegment, Compiled]:
        on_chip = [segment for segment in self.graph.segments if isinstance(segment, ChipSegment)]
        return {segment: compile_segment(segment, self.chip, self.options) for segment in on_chip}

    def simulate(self, segment: ChipSegment, tensors: Values) -> Values:
        if segment not in self._simulators:
            from gridbeat.npu.sim import Simulator

            self._simulators[segment] = Simulator(self.compiled[segment].binary)
        return self._simulators[segment].run(tensors)


def reported_events(compiled: Compiled) -> Counter[str]:
    """Of one run of a segment."""
    return sum((Counter(layer.events) for layer in account(compiled)), Counter())


def require_no_hazards(binary: Binary) -> None:
    """A missing wait may not show at the chip file's timing, and still give wrong outputs with another DRAM."""
    if is_quick_to_check(binary) and (hazards := find_hazards(binary)):
        raise InternalError(f"this is a fault in gridbeat, not in your files; its program has a hazard ({hazards[0]})")


class Verilog:
    """Runs segments on the circuit, and adds up the cycles that it counts."""

    def __init__(self, build: Build, vcd: Path | None) -> None:
        from gridbeat.npu.bench import Circuit

        if not build.compiled:
            raise InputError("every layer of the model runs on the host, so the Verilog has nothing to do; use `run`")
        self._build = build
        self._circuits: dict[ChipSegment, Circuit] = {
            segment: Circuit(compiled.binary, vcd=None if index else vcd)
            for index, (segment, compiled) in enumerate(build.compiled.items())
        }
        self.layer_cycles = {layer: 0 for segment in build.compiled for layer in segment.layers}
        self.mismatch: str | None = None
        self._batches = dict.fromkeys(build.compiled, 0)

    @cached_property
    def _events(self) -> dict[ChipSegment, Counter[str]]:
        return {segment: reported_events(compiled) for segment, compiled in self._build.compiled.items()}

    def run(self, segment: ChipSegment, tensors: Values) -> Values:
        run = self._circuits[segment].run(tensors)
        for layer, cycles in zip(segment.layers, run.layer_cycles, strict=False):
            self.layer_cycles[layer] += cycles
        return run.outputs

    def compare(self, segment: ChipSegment, tensors: Values) -> Values:
        """The simulator's outputs. The circuit is held to them, and to the report's events, until it first differs."""
        expected = self._build.simulate(segment, tensors)
        circuit, events = self._circuits[segment], self._events[segment]
        if self.mismatch is None and (difference := circuit.compare(tensors, expected, events)):
            self.mismatch = f"sample {self._batches[segment] * self._build.graph.batch}: {difference}"
        if self.mismatch is None and not self._batches[segment]:
            require_no_hazards(circuit.binary)
        self._batches[segment] += 1
        return expected
