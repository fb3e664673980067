"""One quantised graph on one chip: its compiled segments, and the ways to run them."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from gridbeat.chip import Chip
from gridbeat.errors import InputError
from gridbeat.npu.accounting import account
from gridbeat.npu.batches import SegmentRunner, Values
from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler import Compiled, Options, compile_segment
from gridbeat.npu.graph import ChipSegment, Graph, HostSegment, OnChip
from gridbeat.npu.wide_segments import CompiledWide

if TYPE_CHECKING:
    from gridbeat.npu.sim import Simulator


class Build:
    """Segments are compiled, and their simulators made, when first needed."""

    def __init__(self, graph: Graph, chip: Chip, options: Options) -> None:
        self.graph, self.chip, self.options = graph, chip, options
        self._simulators: dict[OnChip, Simulator] = {}

    @cached_property
    def compiled(self) -> dict[OnChip, Compiled | CompiledWide]:
        done: dict[OnChip, Compiled | CompiledWide] = {}
        for segment in self.graph.segments:
            if isinstance(segment, ChipSegment):
                # Options for named layers may tell two alike segments apart.
                alike = done[segment.repeats] if segment.repeats and not self.options.layers else None
                if isinstance(alike, Compiled):
                    done[segment] = alike.repeated_as(segment)
                else:
                    done[segment] = compile_segment(segment, self.chip, self.options)
            elif not isinstance(segment, HostSegment):
                done[segment] = CompiledWide(segment, self.chip)
        return done

    @property
    def binaries(self) -> dict[ChipSegment, Binary]:
        """Of the int8 segments."""
        return {key: compiled.binary for key, compiled in self.compiled.items() if isinstance(key, ChipSegment)}

    def runner(self, start: Callable[[OnChip, Values], Values]) -> SegmentRunner:
        """`start` takes the inputs of a segment's binary to its outputs."""

        def run(segment: OnChip, tensors: Values) -> Values:
            if isinstance(compiled := self.compiled[segment], CompiledWide):
                return compiled.through(partial(start, segment), tensors)
            return start(segment, tensors)

        return run

    def simulate(self, segment: OnChip, tensors: Values) -> Values:
        if segment not in self._simulators:
            from gridbeat.npu.sim import Simulator

            self._simulators[segment] = Simulator(self.compiled[segment].binary)
        return self._simulators[segment].run(tensors)


def reported_events(compiled: Compiled | CompiledWide) -> Counter[str]:
    """Of one start of the chip."""
    layers = compiled.layers() if isinstance(compiled, CompiledWide) else account(compiled)
    return sum((Counter(layer.events) for layer in layers), Counter())


class Verilog:
    """Runs segments on the circuit, and adds up the cycles that it counts."""

    def __init__(self, build: Build, vcd: Path | None) -> None:
        from gridbeat.npu.bench import Circuit

        if not build.compiled:
            raise InputError("every layer of the model runs on the host, so the Verilog has nothing to do; use `run`")
        self._build = build
        self._circuits: dict[OnChip, Circuit] = {
            segment: Circuit(compiled.binary, vcd=None if index else vcd)
            for index, (segment, compiled) in enumerate(build.compiled.items())
        }
        self.layer_cycles = {layer: 0 for segment in build.compiled for layer in segment.layers}
        self.mismatch: str | None = None
        self._batches = dict.fromkeys(build.compiled, 0)

    @cached_property
    def _events(self) -> dict[OnChip, Counter[str]]:
        return {segment: reported_events(compiled) for segment, compiled in self._build.compiled.items()}

    def run(self, segment: OnChip, tensors: Values) -> Values:
        run = self._circuits[segment].run(tensors)
        for layer, cycles in zip(segment.layers, run.layer_cycles, strict=False):
            self.layer_cycles[layer] += cycles
        return run.outputs

    def compare(self, segment: OnChip, tensors: Values) -> Values:
        """The simulator's outputs. The circuit is held to them, and to the report's events, until it first differs."""
        from gridbeat.npu.hazards import require_no_hazards

        expected = self._build.simulate(segment, tensors)
        circuit, events = self._circuits[segment], self._events[segment]
        if self.mismatch is None and (difference := circuit.compare(tensors, expected, events)):
            starts = compiled.starts if isinstance(compiled := self._build.compiled[segment], CompiledWide) else 1
            self.mismatch = f"sample {self._batches[segment] * self._build.graph.batch // starts}: {difference}"
        if self.mismatch is None and not self._batches[segment]:
            require_no_hazards(circuit.binary)
        self._batches[segment] += 1
        return expected
