"""A spiking network compiled for one chip."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nir
import numpy as np

from gridbeat.chip import Chip
from gridbeat.costs.energy import priced
from gridbeat.errors import InputError
from gridbeat.report import Report, Result, Verdict
from gridbeat.samples.loading import class_labels
from gridbeat.spiking import bench
from gridbeat.spiking.bench.compare import first_difference
from gridbeat.spiking.bench.driver import HangError, run_circuit
from gridbeat.spiking.formats import SUM_BITS
from gridbeat.spiking.frontend import load_network
from gridbeat.spiking.listing import listing
from gridbeat.spiking.network import Array, Group
from gridbeat.spiking.network.quantise import quantise
from gridbeat.spiking.network.reference import run_reference
from gridbeat.spiking.placement import place
from gridbeat.spiking.results import Tally, top_class
from gridbeat.spiking.stimulus import Stimuli, Stimulus
from gridbeat.spiking.tables import build_tables
from gridbeat.spiking.trace import Trace

if TYPE_CHECKING:
    from gridbeat.spiking.network.float_model import FloatModel
    from gridbeat.spiking.sim import Simulator

BACKENDS = ("sim", "reference", "rtl", "float")
BENCH_STEPS = 16
"""Of the random sample that a test bench plays when it is given none."""

Progress = Callable[[int, int], None]


class SpikingProgram:
    """Samples are spike counts, `[sample, step, ...]`: an array, or a dict of them by input name."""

    def __init__(
        self,
        model: str | PathLike[str] | nir.NIRGraph,
        chip: Chip,
        *,
        dt: float | None = None,
        reset: str = "zero",
        record: str | Iterable[str] = (),
        placement: str = "partition",
    ) -> None:
        self.chip = chip
        self.placement = placement
        self.network = load_network(model, dt, reset)
        self.model_name = self.network.name
        self.inputs, self.outputs = self.network.inputs, self.network.outputs
        self._recorded = tuple(map(self._spiking_node, [record] if isinstance(record, str) else record))
        core = place(self.network, chip.spiking, placement)
        self.quantised = quantise(self.network, chip.spiking)
        self.tables = build_tables(self.quantised, core)

    def run(
        self,
        x: Any,
        backend: str = "sim",
        *,
        labels: Any = None,
        progress: Progress | None = None,
        vcd: str | PathLike[str] | None = None,
    ) -> Result:
        if backend not in BACKENDS:
            raise InputError(f"--backend is one of {', '.join(BACKENDS)}, not {backend!r}")
        if vcd is not None and backend != "rtl":
            raise InputError("a waveform comes from the Verilog; use --backend rtl")
        stimuli = self._stimuli(x)
        classes = None if labels is None else class_labels(np.asarray(labels), len(stimuli))
        return self._result(stimuli, self._runs(stimuli, backend, vcd), backend, classes, progress)

    def verify(self, x: Any, *, progress: Progress | None = None, vcd: str | PathLike[str] | None = None) -> Verdict:
        """Compares every neuron's spikes, the read-outs, the cycle in which each step ends, and the cores' counters."""
        stimuli = self._stimuli(x)
        circuit = run_circuit(bench.design(self.chip), self.tables, stimuli, None if vcd is None else Path(vcd))
        mismatches: list[str] = []

        def compared() -> Iterator[tuple[Stimulus, Trace]]:
            for index, (stimulus, trace) in enumerate(self._runs(stimuli, "sim")):
                try:
                    difference = None if mismatches else first_difference(self.network, trace, next(circuit)[1])
                except HangError as error:
                    difference = str(error)
                if difference:
                    mismatches.append(f"sample {index}, {difference}")
                yield stimulus, trace

        result = self._result(stimuli, compared(), "sim", None, progress)
        return Verdict(result, next(iter(mismatches), None))

    def listing(self) -> str:
        return listing(self.network, self.tables)

    def write_test_bench(self, out: Path, x: Any = None) -> list[Path]:
        from gridbeat.spiking.bench.export import write_bench

        if x is None:
            random = np.random.default_rng(0)
            x = {group.name: random.random((1, BENCH_STEPS, *group.shape)) < 0.2 for group in self.inputs}
        return write_bench(Path(out), self.tables, list(self._runs(self._stimuli(x), "sim")))

    @cached_property
    def _simulator(self) -> "Simulator":
        from gridbeat.spiking.sim import Simulator

        return Simulator(self.tables)

    @cached_property
    def _float_model(self) -> "FloatModel":
        from gridbeat.spiking.network.float_model import FloatModel

        return FloatModel(self.network)

    @cached_property
    def _most_count(self) -> int:
        """Up to this many events of an input in a step, every sum is exact."""
        largest = np.bincount(self.network.synapses.target, np.abs(self.quantised.weight)).max(initial=1)
        return int((2 ** (SUM_BITS - 1) - 1) // largest)

    def _spiking_node(self, name: str) -> Group:
        """A node, or a nested graph that has one spiking node."""
        groups = {group.name: group for group in self.network.populations if group.spiking}
        inside = [group for key, group in groups.items() if key.startswith(f"{name}.")]
        if name not in groups and len(inside) == 1:
            return replace(inside[0], name=name)
        if name not in groups:
            known = ", ".join(groups) or "none"
            raise InputError(f"--record {name}: {self.model_name} has no spiking node of that name; it has {known}")
        return groups[name]

    def _stimuli(self, x: Any) -> Stimuli:
        return Stimuli(x, self.network, self._most_count)

    def _runs(self, stimuli: Stimuli, backend: str, vcd: Any = None) -> Iterator[tuple[Stimulus, Trace]]:
        if backend == "rtl":
            return run_circuit(bench.design(self.chip), self.tables, stimuli, None if vcd is None else Path(vcd))
        if backend == "reference":
            return ((stimulus, run_reference(self.quantised, stimulus)) for stimulus in stimuli)
        model = self._simulator if backend == "sim" else self._float_model
        return ((stimulus, model.run(stimulus)) for stimulus in stimuli)

    def _result(
        self,
        stimuli: Stimuli,
        runs: Iterable[tuple[Stimulus, Trace]],
        backend: str,
        labels: Array | None,
        progress: Progress | None,
    ) -> Result:
        network, on_chip = self.network, backend != "float"
        tally = Tally(
            network, stimuli, self._recorded, self.quantised.unit if on_chip else np.ones(network.neuron_count)
        )
        float_classes, float_spikes = [], 0
        for stimulus, trace in runs:
            tally.add(stimulus, trace)
            if on_chip:
                exact = self._float_model.run(stimulus)
                float_classes.append(top_class(network, exact, exact.voltages))
                float_spikes += len(exact.spikes)
            if progress:
                progress(len(tally.classes), len(stimuli))

        spiking = tally.summary(self.placement)
        how = "subtracts the threshold" if network.subtract else "sets the voltage to v_reset"
        report = Report(
            model=self.model_name,
            chip=self.chip,
            backend=backend,
            samples=len(stimuli),
            cycles=tally.cycles,
            accuracy=None if labels is None else float(np.mean(labels == tally.classes)),
            spiking=spiking,
            notes=[f"A step is {network.dt:g} s (--dt), and a spike {how} (--reset {spiking.reset})."],
            warnings=[*network.warnings, *tally.class_warnings(labels)],
        )
        if on_chip:
            report.spiking = tally.on_chip(spiking, self.tables)
            report.events = tally.events(report.spiking)
            report.float_agreement = float(np.mean(np.equal(float_classes, tally.classes)))
            report.notes.append(f"The chip made {spiking.spikes:,} spikes, and the float model {float_spikes:,}.")
            report.warnings += tally.saturation_warnings(self.chip)
            report = priced(report)
        return Result(tally.outputs, report, tally.rasters)
