"""Spreading each population over as many cores as speed it up, and fitting the parts together."""

import itertools
import math
from collections import defaultdict

import numpy as np

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.formats import lane_count
from gridbeat.spiking.network import Group
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.cuts import NEURONS, SOURCES, TABLES, Cut, Cutter
from gridbeat.spiking.placement.estimate import step_cycles
from gridbeat.spiking.placement.loads import Wiring, membership

LIMITS = (*TABLES, "fanout_per_core")
WORTHWHILE = 0.98
"""More cores must bring the likeliest time down to this share."""
PRICES = (0, 0.25, 1, 4, 16, 1e6)
"""What it costs to fill one kind of table in every core, in units of the fastest step."""


class Spreader:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.cutters = [Cutter(wiring, group) for group in wiring.network.populations]

    def place(self, chip: Spiking) -> Array | None:
        """Each neuron's core. Where the fastest cuts do not fit together, room gets dearer and parts get smaller."""
        if self.wiring.network.neuron_count > chip.cores * chip.neurons_per_core:
            return None
        limits = np.array([getattr(chip, key) for key in LIMITS])
        options = [[cut for cut in each.cuts(chip.cores) if (cut.demand <= limits[:-1]).all()] for each in self.cutters]
        if not all(options):
            return None
        fastest = _cycles(_choose(options, chip, 0), chip)
        tried: set[tuple[int, ...]] = set()
        best, least = None, math.inf
        for price, choices in itertools.product(PRICES, _narrowed(options, chip)):
            cuts = _choose(choices, chip, price * fastest)
            if (key := tuple(map(id, cuts))) not in tried and (cycles := _cycles(cuts, chip)) < WORTHWHILE * least:
                tried.add(key)
                if (found := self._fit(cuts, chip, limits)) and _holds(chip, found[1]):
                    best, least = found[0], cycles
            if least <= fastest:
                break
        if best is not None:
            return best
        found = self.by_neurons_alone(chip)
        return found[0] if found and _holds(chip, found[1]) else None

    def by_neurons_alone(self, chip: Spiking) -> tuple[Array, dict[str, int]] | None:
        """A frugal placement that heeds only the cores and their neurons, and the chip keys that would hold it."""
        cuts = []
        for cutter in self.cutters:
            options = [cut for cut in cutter.cuts(chip.cores) if cut.demand[:, NEURONS].max() <= chip.neurons_per_core]
            if not options:
                return None
            cuts.append(min(options, key=lambda cut: (cut.parts, cut.demand[:, SOURCES].sum())))
        return self._fit(cuts, chip, np.array([chip.neurons_per_core] + [1 << 60] * (len(LIMITS) - 1)))

    def _fit(self, cuts: list[Cut], chip: Spiking, limits: Array) -> tuple[Array, dict[str, int]] | None:
        fanout = np.append(
            self.wiring.to_host, np.zeros(self.wiring.network.address_count - len(self.wiring.to_host), np.int64)
        )
        for traffic in (traffic for cut in cuts for traffic in cut.traffic):
            fanout[traffic.source.addresses] += np.outer(*traffic.fanout).ravel()
        demands = [
            np.column_stack([cut.demand, np.bincount(cut.part(), fanout[cut.group.addresses]).astype(np.int64)])
            for cut in cuts
        ]
        if (sum(each.sum(axis=0) for each in demands) / chip.cores > limits).any():
            return None
        in_order = list(range(len(cuts)))
        for order in in_order, sorted(in_order, key=lambda each: -(demands[each] / limits).max()):
            cores = _Cores(self.wiring, chip, limits)
            if all(cores.add(self.cutters[each], cuts[each], demands[each]) for each in order):
                return cores.core, cores.needs()
        return None


def _holds(chip: Spiking, needs: dict[str, int]) -> bool:
    return all(need <= getattr(chip, key) for key, need in needs.items())


def _cycles(cuts: list[Cut], chip: Spiking) -> float:
    """Of a step, at the likeliest rate."""
    by_group = {cut.group: cut for cut in cuts}
    return sum(step_cycles(cut, lane_count(chip), by_group)[0] for cut in cuts)


def _choose(options: list[list[Cut]], chip: Spiking, price: float) -> list[Cut]:
    """A cut for each population. A later one wins only if it is slower at no rate, so a larger chip is no slower."""
    earlier: dict[Group, Cut] = {}
    for cuts in options:
        best, least = cuts[0], None
        for cut in cuts:
            cost = step_cycles(cut, lane_count(chip), earlier) + price * _room(cut, chip)
            if least is None or (cost[0] < WORTHWHILE * least[0] and (cost <= least).all()):
                best, least = cut, cost
        earlier[best.group] = best
    return list(earlier.values())


def _room(cut: Cut, chip: Spiking) -> float:
    """The shares that it takes of the chip's tables, added up."""
    tables = (cut.demand.sum(axis=0) / [getattr(chip, key) for key in TABLES]).sum() / chip.cores
    entries = {False: lane_count(chip) * chip.input_fanout, True: chip.cores * chip.fanout_per_core}
    return tables + sum(each.packets.sum() / entries[each.source.level > 0] for each in cut.traffic)


def _narrowed(options: list[list[Cut]], chip: Spiking) -> list[list[list[Cut]]]:
    """All the cuts; those whose parts fit in what the other populations leave of an average core; the finest; and
    those that leave cores free for populations that cannot share one."""
    limits = np.array([getattr(chip, key) for key in TABLES])
    least = [np.min([cut.demand.sum(axis=0) for cut in cuts], axis=0) for cuts in options]
    small = [
        [cut for cut in cuts if (cut.demand <= limits - (sum(least) - own) / chip.cores).all()] or cuts[-1:]
        for cuts, own in zip(options, least, strict=True)
    ]
    few = [
        [[cut for cut in cuts if cut.parts * share <= chip.cores] or cuts[:1] for cuts in options] for share in (2, 4)
    ]
    return [options, small, [cuts[-1:] for cuts in options], *few]


class _Cores:
    """The chip as it fills. A core finds one entry for a source, so a kernel's sources feed nothing else there."""

    def __init__(self, wiring: Wiring, chip: Spiking, limits: Array) -> None:
        self.chip, self.limits = chip, limits
        self.core = np.full(wiring.network.neuron_count, -1)
        self.held = np.zeros((chip.cores, len(limits)), np.int64)
        self.input_packets = np.zeros(chip.cores, np.int64)
        self.updates: dict[int, Array] = defaultdict(lambda: np.zeros(chip.cores, np.int64))
        """By level."""
        self.hears: dict[tuple[Group, bool], Array] = defaultdict(lambda: np.zeros(chip.cores, bool))
        """By source, and whether its weights are shared."""

    def add(self, cutter: Cutter, cut: Cut, demand: Array) -> bool:
        """Gives each part a core of its own: where its level has least to do, and then where its sources are."""
        part, updates = cut.part(), self.updates[cut.group.level]
        closed = np.zeros(self.chip.cores, bool)
        for each in cut.traffic:
            closed |= self.hears[each.source, True] | (each.shared & self.hears[each.source, False])
        pull = None
        if cutter.listed.nnz and not cutter.dense:
            placed = np.flatnonzero(self.core >= 0)
            pull = membership(part).T @ cutter.listed[:, placed] @ membership(self.core[placed], self.chip.cores)
        homes = np.empty(cut.parts, np.int64)
        for index, own in enumerate(demand):
            open_ = np.flatnonzero(~closed & (self.held + own <= self.limits).all(axis=1))
            if not len(open_):
                return False
            open_ = open_[updates[open_] == updates[open_].min()]
            homes[index] = home = open_[0 if pull is None else pull[[index]].toarray()[0, open_].argmax()]
            closed[home] = True
        self.held[homes] += demand
        updates[homes] += demand[:, NEURONS]
        for each in cut.traffic:
            self.hears[each.source, each.shared][homes] = True
            self.input_packets[homes] += 0 if each.source.level else each.packets
        self.core[cut.group.addresses] = homes[part]
        return True

    def needs(self) -> dict[str, int]:
        """The least value of each chip key that holds the parts."""
        by_lane = np.bincount(np.arange(self.chip.cores) % lane_count(self.chip), self.input_packets)
        return dict(zip(LIMITS, self.held.max(axis=0).tolist(), strict=True)) | {"input_fanout": int(by_lane.max())}
