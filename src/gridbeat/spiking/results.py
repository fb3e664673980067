"""Gathering the traces of a run into outputs, rasters and a report."""

import numpy as np

from gridbeat.chip import Chip
from gridbeat.report import CoreReport, Raster, SpikingReport
from gridbeat.spiking.formats import Table
from gridbeat.spiking.network import Array, Group, Network
from gridbeat.spiking.stimulus import Stimuli, Stimulus
from gridbeat.spiking.tables import Tables
from gridbeat.spiking.trace import COUNTERS, Trace

PEAKS = np.array([name.endswith("_peak") for name in COUNTERS])


def top_class(network: Network, trace: Trace, volts: Array) -> int:
    """The neuron of the first output with the most spikes, or the largest sum of voltages."""
    output = network.outputs[0]
    scores = np.bincount(trace.output_spikes % network.neuron_count, minlength=network.neuron_count).astype(float)
    scores[network.output_addresses(spiking=False)] = volts.sum(axis=0)
    return int(scores[output.addresses].argmax())


class Tally:
    """Totals over the samples so far. `unit` is each neuron's volts for one count of its state."""

    def __init__(self, network: Network, stimuli: Stimuli, recorded: tuple[Group, ...], unit: Array) -> None:
        self.network = network
        self.recorded = recorded
        self.steps = stimuli.steps
        self.readouts = network.output_addresses(spiking=False)
        self.unit = unit[self.readouts]
        self.outputs = {
            group.name: np.zeros((len(stimuli), stimuli.steps, *group.shape), group.dtype)
            for group in (*network.outputs, *recorded)
        }
        self.classes: list[int] = []
        self.rasters: tuple[Raster, ...] = ()
        self.fired = np.zeros(network.address_count, np.int64)
        self.largest_states = np.zeros(len(self.readouts))
        self.cycles: int | None = None
        self.counters: Array | None = None

    def add(self, stimulus: Stimulus, trace: Trace) -> None:
        network, volts = self.network, trace.voltages * self.unit
        spikes = np.divmod(trace.spikes, network.neuron_count)
        for groups, events in (
            (network.outputs, np.divmod(trace.output_spikes, network.neuron_count)),
            (self.recorded, spikes),
        ):
            for group in groups:
                sample = self.outputs[group.name][len(self.classes)].reshape(self.steps, -1)
                if group.spiking:
                    sample[_within(group, *events)] = 1
                else:
                    sample[:] = volts[:, np.searchsorted(self.readouts, group.first) :][:, : group.size]
        if not self.classes:
            inputs = [(group, _within(group, stimulus.event_steps, stimulus.addresses)) for group in network.inputs]
            own = [(group, _within(group, *spikes)) for group in network.populations if group.spiking]
            self.rasters = tuple(Raster(group.name, group.size, *events) for group, events in inputs + own)
        self.classes.append(top_class(network, trace, volts))
        for addresses in (spikes[1], stimulus.addresses):
            self.fired += np.bincount(addresses, minlength=network.address_count)
        self.largest_states = np.maximum(self.largest_states, np.abs(trace.voltages).max(axis=0))
        if trace.step_ends is not None and trace.counters is not None:
            self.cycles = (self.cycles or 0) + int(trace.step_ends[-1])
            before = np.zeros_like(trace.counters) if self.counters is None else self.counters
            self.counters = np.where(PEAKS, np.maximum(before, trace.counters), before + trace.counters)

    def summary(self, placement: str) -> SpikingReport:
        """What does not depend on the chip."""
        network = self.network
        return SpikingReport(
            steps=self.steps,
            dt=network.dt,
            reset="subtract" if network.subtract else "zero",
            placement=placement,
            neurons=network.neuron_count,
            synapses=len(network.synapses),
            levels=len(network.level_ends),
            spikes=int(self.fired[: network.neuron_count].sum()),
            synaptic_events=int(self.fired @ np.diff(network.synapses.start)),
        )

    def on_chip(self, summary: SpikingReport, tables: Tables) -> SpikingReport:
        """`summary` with the cores' loads. Stalls and peaks need a backend that counts cycles."""
        used = len(tables.cores)
        traffic = np.zeros((used + 1, used + 1), np.int64)
        for unit in range(used + 1):
            fanout = tables.core_fields(unit, Table.FANOUT) if unit < used else tables.host_fields(Table.FANOUT)
            np.add.at(traffic[unit], np.minimum(fanout["core"], used), self.fired[fanout["neuron"]])
        cores = [self._core(tables, core, traffic) for core in range(used)]
        totals = {
            "synaptic_events": sum(core.synaptic_events for core in cores),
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
            events = self.fired[tables.listened_to(core)] @ tables.core_fields(core, Table.SOURCES)["count"]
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

    def events(self, spiking: SpikingReport) -> dict[str, int]:
        """What costs energy."""
        return {
            "synaptic_events": spiking.synaptic_events,
            "neuron_updates": spiking.neurons * spiking.steps * len(self.classes),
            "local_packets": spiking.local_packets,
            "router_packets": spiking.routed_packets + spiking.input_packets + spiking.output_packets,
            "core_cycles": spiking.cores_used * (self.cycles or 0),
        }

    def class_warnings(self, labels: Array | None) -> list[str]:
        """Where accuracy and agreement would mislead."""
        output, warnings = self.network.outputs[0], []
        if output.spiking and not self.fired[output.addresses].any():
            warnings.append(
                f"Output '{output.name}' never spiked, so every sample counts as class 0. "
                "Check --dt, and that the input's axes are [sample, step, ...]."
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
            if full[output.addresses].any()
        ]


def _within(group: Group, steps: Array, addresses: Array) -> tuple[Array, Array]:
    own = (addresses >= group.first) & (addresses < group.addresses.stop)
    return steps[own], addresses[own] - group.first
