"""The cycles that a cut adds to a step, roughly. Placement sees no samples, so they are given for several rates."""

import math

import numpy as np

from gridbeat.spiking.network import Group
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.cuts import NEURONS, Cut, Traffic

RATES = np.array([0.05, 0.01, 0.6])
"""Shares of the steps in which a neuron or input spikes. The first is the likeliest."""
FIXED_CYCLES = 12
"""Of a level: pipelines and the barrier."""
ROUTER_CYCLES = 4
"""That a packet takes longer through the router than within a core."""
UNEVENNESS = 0.2
"""Activity is uneven over an image: of n tiles, the busiest is taken to have n to this power times the mean."""
BAND_WAITING = 0.7
"""Less than 1, since neighbouring bands overlap and FIFOs let senders run ahead."""
OVERLAP = 4
"""Sending, routing and adding weights overlap, but not fully. Their times are joined by the norm of this order."""


def step_cycles(cut: Cut, lanes: int, earlier: dict[Group, Cut]) -> Array:
    """For each of RATES. `earlier` has the nodes that are cut already; any other is taken to be cut like this one."""
    updates = FIXED_CYCLES + cut.demand[:, NEURONS].max()
    return updates + sum((_delivery(cut, each, lanes, earlier) for each in cut.traffic), np.zeros(len(RATES)))


def _delivery(cut: Cut, traffic: Traffic, lanes: int, earlier: dict[Group, Cut]) -> Array:
    size = traffic.source.size
    spikes = RATES * size
    some = -np.expm1(-spikes)
    packets = traffic.packets.sum() / size
    on_busiest_lane = packets * math.ceil(cut.parts / lanes) / cut.parts
    events = traffic.events.max() / size
    adding = spikes * events * cut.columns**UNEVENNESS
    routing = spikes * on_busiest_lane
    if traffic.source.level:
        sender = earlier.get(traffic.source, cut)
        senders = sender.parts
        if len(sender.grid) == len(cut.grid):
            # A core sends its spikes from the top of its tile down, so it keeps only one band of tiles busy.
            adding *= max(1, cut.grid[0] / sender.grid[0]) ** BAND_WAITING
        mean = spikes / senders
        most_of_a_core = np.minimum(spikes, np.maximum(some, mean + np.sqrt(mean * math.log(senders))))
        sending, first_to_last = most_of_a_core * packets, packets
        detour = ROUTER_CYCLES * (max(senders, cut.parts) > 1)
    else:
        sending, first_to_last, detour = spikes, on_busiest_lane, 0
    together = np.linalg.norm([adding, routing, sending], OVERLAP, axis=0)
    # The last core starts late, or the last packet's weights come after all else.
    return together + some * (detour + min(first_to_last, events))
