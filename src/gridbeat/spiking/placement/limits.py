"""Saying why a network does not fit, and what would hold it."""

import math
from typing import Any

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.errors import FitError
from gridbeat.spiking.network import Array, Network
from gridbeat.spiking.placement.loads import Loads, Wiring

WHAT = {
    "cores": "cores",
    "neurons_per_core": "neurons in a core",
    "synapses_per_core": "synapses in a core",
    "sources_per_core": "sources in a core",
    "fanout_per_core": "fan-out entries in a core",
    "input_fanout": "fan-out entries for its inputs",
    "inputs": "inputs",
    "readouts": "read-outs",
    "levels": "feed-forward levels",
    "max_delay": "steps of delay",
}


def fixed_needs(network: Network) -> dict[str, int]:
    """The least value of each chip key that no placement can lower."""
    return {
        "inputs": network.address_count - network.neuron_count,
        "readouts": len(network.output_addresses(spiking=False)),
        "levels": len(network.level_ends),
        "max_delay": network.synapses.longest_delay,
    }


def dealt(wiring: Wiring, cores: int) -> Array:
    """Neurons dealt to and fro in order of size: the most even use of the tables, at any price in packets."""
    turn = np.empty(len(wiring.fan_in), np.int64)
    turn[np.argsort(-wiring.fan_in, kind="stable")] = np.arange(len(turn)) % (2 * cores)
    return np.minimum(turn, 2 * cores - 1 - turn)


def misfit(wiring: Wiring, chip: Spiking, *, sequential: bool) -> FitError:
    """The cure is measured on a placement that `place` tries on the larger chip, so it is certain to work."""
    network = wiring.network
    neurons = network.neuron_count
    cores = min(max(chip.cores, -(-neurons // chip.neurons_per_core)), _most("cores"))
    per_core = max(chip.neurons_per_core, -(-neurons // cores))
    placements = [np.arange(neurons) // per_core] + ([] if sequential else [dealt(wiring, cores)])
    mildest = min(
        (Loads(wiring, core).needs() for core in placements),
        key=lambda needs: math.prod(max(1, need / getattr(chip, key)) for key, need in needs.items()),
    )
    needs = {"cores": cores, **mildest, **fixed_needs(network)}
    over = {key: need for key, need in needs.items() if need > getattr(chip, key)}
    causes = "; ".join(
        f"{need:,} {WHAT[key]}, {need - getattr(chip, key):,} more than spiking.{key} = {getattr(chip, key)}"
        for key, need in over.items()
    )
    cure = "It fits with " + " ".join(f"--set spiking.{key}={need}" for key, need in over.items())
    for key in over:
        if over[key] > _most(key):
            cure = f"No chip can hold it, as spiking.{key} is at most {_most(key)}"
    size = f"{neurons:,} neurons, {len(network.synapses):,} synapses"
    return FitError(f"{network.name} ({size}) does not fit the chip. It needs {causes}. {cure}")


def _most(key: str) -> Any:
    return next(bound.le for bound in Spiking.model_fields[key].metadata if hasattr(bound, "le"))
