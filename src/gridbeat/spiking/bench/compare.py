"""The first difference between the simulator's trace and the circuit's."""

import numpy as np

from gridbeat.spiking.network import Network
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.trace import COUNTERS, Trace


def first_difference(network: Network, simulated: Trace, circuit: Trace) -> str | None:
    assert simulated.step_ends is not None and circuit.step_ends is not None
    assert simulated.counters is not None and circuit.counters is not None
    found: list[tuple[int, str]] = []

    def neuron(address: int) -> str:
        group = next(group for group in network.populations if address < group.addresses.stop)
        return f"neuron {address - group.first} of '{group.name}'"

    def note(step: int, what: str, ours: object, theirs: object) -> None:
        found.append((step, f"step {step}: {what}: {ours} in the simulator, {theirs} in the Verilog"))

    for what, ours, theirs in (
        ("spikes of", simulated.spikes, circuit.spikes),
        ("output packets of", simulated.output_spikes, circuit.output_spikes),
    ):
        if (spike := _first_unmatched(ours, theirs)) is not None:
            step, address = divmod(spike, network.neuron_count)
            note(step, f"{what} {neuron(address)}", np.sum(ours == spike), np.sum(theirs == spike))
    if simulated.voltages.shape != circuit.voltages.shape:
        note(0, "voltages", simulated.voltages.shape[1], circuit.voltages.shape[1])
    else:
        for step, readout in np.argwhere(simulated.voltages != circuit.voltages)[:1]:
            what = f"voltage of {neuron(network.output_addresses(spiking=False)[readout])}"
            note(step, what, simulated.voltages[step, readout], circuit.voltages[step, readout])
    for step in np.flatnonzero(simulated.step_ends != circuit.step_ends)[:1]:
        note(step, "cycles to its end", simulated.step_ends[step], circuit.step_ends[step])
    for unit, counter in np.argwhere(simulated.counters != circuit.counters)[:1]:
        where = "the host port" if unit == len(simulated.counters) - 1 else f"core {unit}"
        last = len(simulated.step_ends) - 1
        note(
            last, f"{COUNTERS[counter]} of {where}", simulated.counters[unit, counter], circuit.counters[unit, counter]
        )
    return min(found, key=lambda entry: entry[0])[1] if found else None


def _first_unmatched(one: Array, other: Array) -> int | None:
    """The least value that two sorted arrays do not hold equally often."""
    shared = min(len(one), len(other))
    at = next(iter(np.flatnonzero(one[:shared] != other[:shared])), shared)
    return min((int(values[at]) for values in (one, other) if at < len(values)), default=None)
