"""Cutting the network with METIS, so that the targets of a spike share few cores."""

import numpy as np
import pymetis
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network import Array
from gridbeat.spiking.placement.loads import BARRIER_CYCLES, RATE, Wiring, membership, nearly_fastest

MOST_EDGES = 2_000_000
"""A larger graph is cut by a random sample of its synapses."""
SMALLEST_PART = 4
"""METIS fails on parts of fewer neurons."""


def whole(wiring: Wiring, chip: Spiking, parts: int) -> Array:
    """Few packets, with no care for which cores work at the same time."""
    return _cut(wiring, chip, 0, wiring.network.neuron_count, parts)


def by_level(wiring: Wiring, chip: Spiking) -> Array:
    """Levels run one after another, so each is spread by itself; a part then joins the core it is most wired to."""
    core = np.full(len(wiring.level), -1)
    demand = np.stack([np.ones(len(wiring.fan_in)) / chip.neurons_per_core, wiring.fan_in / chip.synapses_per_core])
    cores = min(chip.cores, len(wiring.fan_in))
    held = np.zeros((2, cores))
    ends = wiring.network.level_ends
    for first, end in zip([0, *ends], ends, strict=False):
        own = demand[:, first:end]
        left_by_others = 1 - (demand.sum(axis=1) - own.sum(axis=1)) / cores
        fewest = (own.sum(axis=1) / np.maximum(left_by_others, 1e-9)).max()
        part = _merged(wiring, chip, first, _cut(wiring, chip, first, end, cores), fewest)
        parts = int(part.max()) + 1
        links = wiring.sources[first:end].tocoo()
        placed = core[links.col] >= 0
        pull = np.bincount(part[links.row[placed]] * cores + core[links.col[placed]], minlength=parts * cores)
        sizes = np.stack([np.bincount(part, share) for share in own])
        excess = np.maximum(sizes[:, :, None] + held[:, None] - 1, 0).max(axis=0) * chip.neurons_per_core
        _, home = linear_sum_assignment(excess * (links.nnz + 1) - pull.reshape(parts, cores))
        core[first:end] = home[part]
        held[:, home] += sizes
    return core[: ends[-1]]


def _merged(wiring: Wiring, chip: Spiking, first: int, part: Array, fewest: float) -> Array:
    """A level's parts, joined in pairs for as long as that costs few cycles. Bisection numbers neighbours alike."""
    part = np.unique(part, return_inverse=True)[1]
    reach = wiring.sources[first : first + len(part)].T @ membership(part)
    options = []
    while True:
        packets = reach.tocoo()
        from_host = np.count_nonzero(packets.row >= wiring.network.neuron_count)
        work = max(reach.sum(axis=0).max(), packets.nnz / chip.router_lanes, from_host)
        options.append((BARRIER_CYCLES + np.bincount(part).max() + RATE * work, part))
        if reach.shape[1] == 1 or -(-reach.shape[1] // 2) < fewest:
            return nearly_fastest(options)[-1]
        part, reach = part // 2, reach @ membership(np.arange(reach.shape[1]) // 2)


def _cut(wiring: Wiring, chip: Spiking, first: int, end: int, parts: int) -> Array:
    """A part for each neuron from `first` to `end`. Other sources are weightless vertices that tie them together."""
    count = end - first
    links = wiring.sources[first:end].tocoo()
    if parts == 1 or not links.nnz:
        return np.arange(count) * parts // count
    if count < SMALLEST_PART * parts:
        coarse = _cut(wiring, chip, first, end, max(1, count // SMALLEST_PART))
        return np.argsort(np.argsort(coarse, kind="stable")) * parts // count
    kept = (links.col != links.row + first) & (np.random.default_rng(0).random(links.nnz) * links.nnz < MOST_EDGES)
    target, source = links.row[kept], links.col[kept]
    outside = (source < first) | (source >= end)
    others, other = np.unique(source[outside], return_inverse=True)
    source = source - first
    source[outside] = count + other
    size = count + len(others)
    graph = sparse.csr_array((np.ones(len(source), np.int64), (source, target)), shape=(size, size))
    graph = graph + graph.T

    share = np.maximum(1 / chip.neurons_per_core, wiring.fan_in[first:end] / chip.synapses_per_core)
    # No neuron may outweigh a part, or METIS leaves parts empty.
    share = np.minimum(share, share.min() * count / parts / SMALLEST_PART)
    weights = np.append(np.rint(16 * share / share.min()), np.zeros(len(others))).astype(np.int64)
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    # Recursive bisection balances almost exactly, which leaves little to repair.
    options = pymetis.Options(seed=0, ufactor=1)
    cut = pymetis.part_graph(parts, adjacency, vweights=weights, eweights=graph.data, recursive=True, options=options)
    return np.asarray(cut.vertex_part, np.int64)[:count]
