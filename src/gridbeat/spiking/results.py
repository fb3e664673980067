"""Gathering the traces of a run into outputs, rasters and a report."""

from typing import NamedTuple

import numpy as np

from gridbeat.chip import Chip
from gridbeat.report import CoreReport, Raster, SpikingReport
from gridbeat.spiking.formats import CODE_BITS, Table
from gridbeat.spiking.network import MAX_SPIKES, Group, Network
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.stimulus import Signal, Signals, Stimulus
from gridbeat.spiking.tables import Tables
from gridbeat.spiking.trace import COUNTERS, Trace

PEAKS = np.array([name.endswith("_peak") for name in COUNTERS])
COARSE_INPUT = 0.05


class Run(NamedTuple):
    """One sample. The float model needs no stimulus."""

    signal: Signal
    stimulus: Stimulus | None
    trace: Trace


def top_class(network: Network, trace: Trace, volts: Array) -> int:
    """The neuron of the first output with the most spikes, or the largest sum of voltages."""
    output = network.outputs[0]
    scores = np.bincount(trace.output_spikes % network.neuron_count, minlength=network.neuron_count).astype(float)
    if not output.spiking:
        scores[network.output_addresses(spiking=False)] = volts.sum(axis=0)
    return int(scores[output.addresses].argmax())


class Tally:
    """Totals over the samples so far. `volts` is what one count of each neuron's state is worth."""

    def __init__(self, network: Network, signals: Signals, recorded: tuple[Group, ...], volts: Array) -> None:
        self.network = network
        self.recorded = recorded
        self.steps = signals.steps
        self.readouts = network.output_addresses(spiking=False)
        self.volts, self.rest = volts[self.readouts], network.rest[self.readouts]
        self.outputs = {
            group.name: np.zeros((len(signals), signals.steps, *group.shape), group.dtype)
            for group in (*network.outputs, *recorded)
        }
        self.classes: list[int] = []
        self.rasters: tuple[Raster, ...] = ()
        self.fired = np.zeros(network.address_count, np.int64)
        """Spikes, and an input's events."""
        self.multiplies = 0
        self.largest_error: float | None = None
        """Of a real-valued input on the chip, over its sample's largest. None while there has been none."""
        self.capped = False
        self.largest_states = np.zeros(len(self.readouts))
        self.cycles: int | None = None
        self.counters: Array | None = None

    def add(self, run: Run) -> None:
        network, (signal, stimulus, trace) = self.network, run
        volts, events_in = trace.voltages * self.volts + self.rest, stimulus or signal
        spikes = np.divmod(trace.spikes, network.neuron_count)
        for groups, events in (
            (network.outputs, np.divmod(trace.output_spikes, network.neuron_count)),
            (self.recorded, spikes),
        ):
            for group in groups:
                sample = self.outputs[group.name][len(self.classes)].reshape(self.steps, -1)
                if group.spiking:
                    steps, neurons = _within(group, *events)
                    np.add.at(sample.reshape(-1), steps * group.size + neurons, np.uint8(1))
                else:
                    sample[:] = volts[:, np.searchsorted(self.readouts, group.first) :][:, : group.size]
        if not self.classes:
            inputs = [(group, _within(group, events_in.event_steps, events_in.addresses)) for group in network.inputs]
            inputs = [(group, tuple(np.array(events)[:, np.lexsort(events[::-1])])) for group, events in inputs]
            own = [(group, _within(group, *spikes)) for group in network.populations if group.spiking]
            self.rasters = tuple(Raster(group.name, group.size, *events) for group, events in inputs + own)
        self.classes.append(top_class(network, trace, volts))
        self.fired += np.bincount(spikes[1], minlength=network.address_count)
        self.capped |= bool((trace.spikes[MAX_SPIKES - 1 :] == trace.spikes[: 1 - MAX_SPIKES]).any())
        self._add_inputs(signal, stimulus)
        self.largest_states = np.maximum(self.largest_states, np.abs(trace.voltages).max(axis=0))
        if trace.step_ends is not None and trace.counters is not None:
            self.cycles = (self.cycles or 0) + int(trace.step_ends[-1])
            before = np.zeros_like(trace.counters) if self.counters is None else self.counters
            self.counters = np.where(PEAKS, np.maximum(before, trace.counters), before + trace.counters)

    def _add_inputs(self, signal: Signal, stimulus: Stimulus | None) -> None:
        if stimulus is None:
            np.add.at(self.fired, signal.addresses, np.where(signal.real, 1, signal.values).astype(np.int64))
            return
        self.fired += np.bincount(stimulus.addresses, minlength=len(self.fired))
        if signal.real.any():
            self.multiplies += int(self.network.fan_out[stimulus.addresses[stimulus.codes != 0]].sum())
            share = 0.5 ** (stimulus.fraction_bits + 1) / np.abs(signal.values[signal.real]).max()
            self.largest_error = max(self.largest_error or 0, min(share, 1))

    def summary(self, placement: str) -> SpikingReport:
        """What does not depend on the chip."""
        network = self.network
        return SpikingReport(
            steps=self.steps,
            dt=network.dt,
            reset=network.reset,
            framework=network.framework,
            placement=placement,
            neurons=network.neuron_count,
            synapses=network.synapse_count,
            levels=len(network.level_ends),
            spikes=int(self.fired[: network.neuron_count].sum()),
            synaptic_events=int(self.fired @ network.fan_out),
        )

    def on_chip(self, summary: SpikingReport, tables: Tables) -> SpikingReport:
        """`summary` with the cores' loads. Stalls and peaks need a backend that counts cycles."""
        used = len(tables.cores)
        traffic = np.zeros((used + 1, used + 1), np.int64)
        for core in range(used):
            fanout = tables.core_fields(core, Table.FANOUT)
            np.add.at(traffic[core], np.minimum(fanout["core"], used), self.fired[fanout["neuron"]])
        for lane in range(len(tables.lanes)):
            events = np.repeat(self.fired[self.network.neuron_count :], tables.lane_fields(lane, Table.RUNS)["count"])
            np.add.at(traffic[used], tables.lane_fields(lane, Table.FANOUT)["core"], events)
        cores = [self._core(tables, core, traffic) for core in range(used)]
        totals = {
            "synaptic_events": sum(core.synaptic_events for core in cores),
            "stored_weights": sum(core.synapses for core in cores),
            "local_packets": sum(core.local_packets for core in cores),
            "routed_packets": sum(core.routed_packets for core in cores),
            "stall_cycles": sum(core.stall_cycles for core in cores),
            "input_packets": int(traffic[used].sum()),
            "output_packets": int(traffic[:, used].sum()),
        }
        return summary.model_copy(
            update={**totals, "cores_used": used, "cores": cores, "traffic": traffic[:used, :used].tolist()}
        )

    def _core(self, tables: Tables, core: int, traffic: Array) -> CoreReport:
        addresses, local = tables.addresses[core], int(traffic[core, core])
        if self.counters is None:
            events = self.fired[tables.listened_to(core)] @ tables.source_synapses(core)[0]
            counted = {"received_packets": int(traffic[:, core].sum()) - local, "synaptic_events": int(events)}
        else:
            counted = dict(zip(COUNTERS, self.counters[core].tolist(), strict=True))
            counted["busy_cycles"] = counted["synaptic_events"] + len(addresses) * self.steps * len(self.classes)
        return CoreReport(
            core=core,
            neurons=len(addresses),
            synapses=len(tables.cores[core][Table.SYNAPSES]),
            spikes=int(self.fired[addresses].sum()),
            local_packets=local,
            routed_packets=int(traffic[core, :-1].sum()) - local,
            **counted,
        )

    def events(self, spiking: SpikingReport, tables: Tables) -> dict[str, int]:
        """What costs energy."""
        sharing = [core for core, images in enumerate(tables.cores) if len(images[Table.SPANS])]
        spans = (
            self.fired[tables.listened_to(core)] @ tables.core_fields(core, Table.ORIGINS)["count"] for core in sharing
        )
        return {
            "synaptic_events": spiking.synaptic_events,
            "synaptic_multiplies": self.multiplies,
            "span_reads": int(sum(spans)),
            "neuron_updates": spiking.neurons * spiking.steps * len(self.classes),
            "local_packets": spiking.local_packets,
            "router_packets": spiking.routed_packets + spiking.input_packets + spiking.output_packets,
            "core_cycles": spiking.cores_used * (self.cycles or 0),
        }

    def input_notes(self) -> list[str]:
        if self.largest_error is None:
            return []
        return [
            f"The input holds real values. They reach the chip as {CODE_BITS}-bit codes, each within "
            f"{self.largest_error:.1%} of its sample's largest value, and cost {self.multiplies:,} multiplies."
        ]

    def warnings(self, labels: Array | None) -> list[str]:
        """Where outputs, accuracy and agreement would mislead."""
        output, warnings = self.network.outputs[0], []
        if self.capped:
            warnings.append(
                f"A neuron reached the limit of {MAX_SPIKES} spikes in a step. Use shorter steps, or smaller inputs."
            )
        if (self.largest_error or 0) > COARSE_INPUT:
            warnings.append(
                "A sample's real values are too small for the chip's codes. Scale them up, and the first weights down."
            )
        if output.spiking and not self.fired[output.addresses].any():
            warnings.append(
                f"Output '{output.name}' never spiked, so every sample counts as class 0. "
                "Check --framework and --dt, and that the input's axes are [sample, step, ...]."
            )
        if labels is not None and (labels.min() < 0 or labels.max() >= output.size):
            warnings.append(
                f"The labels run from {labels.min()} to {labels.max()}, "
                f"but output '{output.name}' gives classes 0 to {output.size - 1}."
            )
        return warnings

    def saturation_warnings(self, chip: Chip) -> list[str]:
        full = np.zeros(self.network.neuron_count, bool)
        full[self.readouts] = self.largest_states >= (1 << chip.spiking.state_bits - 1) - 1
        return [
            f"The voltage of output '{output.name}' reached the end of its range and was held there. "
            "Raise spiking.state_bits, or use shorter samples."
            for output in self.network.outputs
            if not output.spiking and full[output.addresses].any()
        ]


def _within(group: Group, steps: Array, addresses: Array) -> tuple[Array, Array]:
    own = (addresses >= group.first) & (addresses < group.addresses.stop)
    return steps[own], addresses[own] - group.first
