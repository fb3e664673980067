"""Choosing a core for each neuron."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.errors import FitError, InputError
from gridbeat.spiking.network import MAX_SYNAPSES
from gridbeat.spiking.network.quantise import Quantised
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement import partition
from gridbeat.spiking.placement.limits import dealt, fixed_needs, listed_needs, misfit, shared_needs
from gridbeat.spiking.placement.loads import Loads, Wiring
from gridbeat.spiking.placement.packing import Packer
from gridbeat.spiking.placement.spreading import Spreader
from gridbeat.spiking.placement.trials import Trials, worth_trying

FANOUT_ROUNDS = 10


def place(quantised: Quantised, method: str = "partition") -> tuple[Quantised, Array]:
    """The network as the cores will hold it, and each neuron's core.

    Only `partition` keeps weights shared, as that needs each core's part of a convolution to be a tile.
    """
    if method not in ("partition", "sequential"):
        raise InputError(f"--placement is partition or sequential, not {method!r}")
    network, chip = quantised.network, quantised.chip
    spreader = Spreader(Wiring(network))
    possible = all(need <= getattr(chip, key) for key, need in fixed_needs(network).items())
    if method == "partition" and possible:
        placer = Trials(quantised, spreader) if worth_trying(network) else spreader
        if (core := placer.place(chip)) is not None:
            return quantised, core

    if network.synapse_count > MAX_SYNAPSES and network.projections and method == "sequential":
        raise FitError(
            f"--placement sequential lists every synapse, and {network.name} has {network.synapse_count:,}; "
            f"the limit is {MAX_SYNAPSES:,}. Use --placement partition, which shares weights"
        )
    fewest = max(-(-network.neuron_count // chip.neurons_per_core), -(-network.synapse_count // chip.synapses_per_core))
    possible &= fewest <= chip.cores and not (network.projections and network.synapse_count > MAX_SYNAPSES)
    shares = bool(network.projections) and method == "partition"
    if possible or not shares:
        listed = quantised.unshared() if network.projections else quantised
        wiring = Wiring(listed.network) if network.projections else spreader.wiring
        if possible and (loads := _neuron_by_neuron(wiring, chip, fewest, method)):
            return listed, loads.core
    needs = shared_needs(spreader, chip) if shares else listed_needs(wiring, chip, sequential=method == "sequential")
    raise misfit(network, chip, needs)


def _neuron_by_neuron(wiring: Wiring, chip: Spiking, fewest: int, method: str) -> Loads | None:
    """For a chip that is nearly full: of the placements that fit, that with the fewest routed packets."""
    options = [_packed(wiring, chip, Packer.in_order)]
    if method == "partition":
        options.append(_packed(wiring, chip, partial(Packer.repair, wanted=partition.whole(wiring, chip, fewest))))
        if not any(options):
            options.append(Loads(wiring, dealt(wiring, chip.cores)))
    return min((loads for loads in options if loads and loads.fits(chip)), key=lambda loads: loads.routed, default=None)


def _packed(wiring: Wiring, chip: Spiking, pack: Callable[[Packer], Array | None]) -> Loads | None:
    """Packs again with what each attempt shows of the fan-out tables, until they fit too."""
    fanout = np.zeros(wiring.network.neuron_count, np.int64)
    for _ in range(FANOUT_ROUNDS):
        core = pack(Packer(wiring, chip, fanout))
        if core is None:
            return None
        loads = Loads(wiring, core)
        if loads.fits(chip):
            return loads
        fanout = np.maximum(fanout, loads.fanout)
    return None
