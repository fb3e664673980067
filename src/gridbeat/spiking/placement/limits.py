"""Saying why a network does not fit, and what would hold it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.errors import FitError
from gridbeat.spiking.network import Network
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.loads import Loads, Wiring
from gridbeat.spiking.placement.spreading import Spreader

WHAT = {
    "cores": "cores",
    "neurons_per_core": "neurons in a core",
    "synapses_per_core": "synapses in a core",
    "sources_per_core": "sources in a core",
    "spans_per_core": "spans of shared weights in a core",
    "fanout_per_core": "fan-out entries in a core",
    "input_fanout": "fan-out entries for its inputs on one lane",
    "inputs": "inputs",
    "readouts": "read-outs",
    "levels": "feed-forward levels",
    "max_delay": "steps of delay",
}
MANY_CORES = 256
"""Past this, a convolutional network is offered larger cores, since every core has a directory of all addresses."""


def fixed_needs(network: Network) -> dict[str, int]:
    """The least value of each chip key that no placement can lower."""
    return {
        "inputs": network.address_count - network.neuron_count,
        "readouts": len(network.output_addresses(spiking=False)),
        "levels": len(network.level_ends),
        "max_delay": network.longest_delay,
    }


def dealt(wiring: Wiring, cores: int) -> Array:
    """Neurons dealt to and fro in order of size: the most even use of the tables, at any price in packets."""
    turn = np.empty(len(wiring.fan_in), np.int64)
    turn[np.argsort(-wiring.fan_in, kind="stable")] = np.arange(len(turn)) % (2 * cores)
    return np.minimum(turn, 2 * cores - 1 - turn)


def listed_needs(wiring: Wiring, chip: Spiking, *, sequential: bool) -> dict[str, int]:
    """Chip keys that hold a network. They are measured on a placement that `place` tries on that chip."""
    neurons = wiring.network.neuron_count
    cores = min(max(chip.cores, -(-neurons // chip.neurons_per_core)), _most("cores"))
    per_core = max(chip.neurons_per_core, -(-neurons // cores))
    placements = [np.arange(neurons) // per_core] + ([] if sequential else [dealt(wiring, cores)])
    mildest = min(
        (Loads(wiring, core).needs(chip.model_copy(update={"cores": cores})) for core in placements),
        key=lambda needs: math.prod(max(1, need / getattr(chip, key)) for key, need in needs.items()),
    )
    return {"cores": cores, **mildest}


def shared_needs(spreader: Spreader, chip: Spiking) -> dict[str, int]:
    """The same for a network with kernels: more cores if those suffice, and else larger tables too."""
    neurons = spreader.wiring.network.neuron_count
    for size in _sizes(chip, neurons, chip.neurons_per_core):
        if spreader.place(chip.model_copy(update=size)) is not None:
            return size
    for size in _sizes(chip, neurons, _most("neurons_per_core")):
        if found := spreader.by_neurons_alone(chip.model_copy(update=size)):
            return found[1] | size
    return {"cores": max(_most("cores") + 1, -(-neurons // _most("neurons_per_core")))}


def _sizes(chip: Spiking, neurons: int, largest_core: int) -> Iterator[dict[str, int]]:
    """Ever larger chips with room for the neurons, each with up to twice the cores that those would fill."""
    per_core = chip.neurons_per_core
    while True:
        cores = max(chip.cores, -(-neurons // per_core))
        most = (
            _most("cores") if per_core == _most("neurons_per_core") else min(2 * cores + 2, max(chip.cores, MANY_CORES))
        )
        while cores <= most:
            yield {"cores": cores, "neurons_per_core": per_core}
            cores += max(1, cores // 8)
        if per_core >= largest_core:
            return
        per_core = min(2 * per_core, largest_core)


def misfit(network: Network, chip: Spiking, needs: dict[str, int]) -> FitError:
    needs = needs | fixed_needs(network)
    over = {key: need for key, need in needs.items() if need > getattr(chip, key)}
    causes = "; ".join(
        f"{need:,} {WHAT[key]}, {need - getattr(chip, key):,} more than spiking.{key} = {getattr(chip, key)}"
        for key, need in over.items()
    )
    cure = "It fits with " + " ".join(f"--set spiking.{key}={need}" for key, need in over.items())
    for key in over:
        if over[key] > _most(key):
            cure = f"No chip can hold it, as spiking.{key} is at most {_most(key)}"
    size = f"{network.neuron_count:,} neurons, {network.synapse_count:,} synapses"
    return FitError(f"{network.name} ({size}) does not fit the chip. It needs {causes}. {cure}")


def _most(key: str) -> Any:
    return next(bound.le for bound in Spiking.model_fields[key].metadata if hasattr(bound, "le"))
