"""Choosing a core for each neuron."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.errors import InputError
from gridbeat.spiking.network import Array, Network
from gridbeat.spiking.placement import partition
from gridbeat.spiking.placement.limits import dealt, fixed_needs, misfit
from gridbeat.spiking.placement.loads import Loads, Wiring, nearly_fastest
from gridbeat.spiking.placement.packing import Packer

FANOUT_ROUNDS = 10


def place(network: Network, chip: Spiking, method: str = "partition") -> Array:
    """Each neuron's core. `partition` takes the fewest routed packets among placements that are nearly the fastest."""
    if method not in ("partition", "sequential"):
        raise InputError(f"--placement is partition or sequential, not {method!r}")
    wiring = Wiring(network)
    fewest = max(-(-network.neuron_count // chip.neurons_per_core), -(-len(network.synapses) // chip.synapses_per_core))
    options: list[Loads | None] = []
    if fewest <= chip.cores and all(need <= getattr(chip, key) for key, need in fixed_needs(network).items()):
        options.append(_packed(wiring, chip, Packer.in_order))
        if method == "partition":
            for cut in (partition.whole(wiring, chip, fewest), partition.by_level(wiring, chip)):
                options.append(_packed(wiring, chip, partial(Packer.repair, wanted=cut)))
            if not any(options):
                options.append(Loads(wiring, dealt(wiring, chip.cores)))
    timed = [(loads.cycles(chip), loads) for loads in options if loads and loads.fits(chip)]
    if not timed:
        raise misfit(wiring, chip, sequential=method == "sequential")
    return min(nearly_fastest(timed), key=lambda loads: loads.routed).core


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
