"""Cutting the network with METIS, so that the targets of a spike share few cores."""

import numpy as np
import pymetis
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network import Array
from gridbeat.spiking.placement.loads import Wiring

MOST_EDGES = 2_000_000
"""A larger graph is cut by a random sample of its synapses."""
SMALLEST_PART = 4
"""METIS fails on parts of fewer neurons."""


def whole(wiring: Wiring, chip: Spiking, parts: int) -> Array:
    """Few packets, with no care for which cores work at the same time."""
    return _cut(wiring, chip, 0, wiring.network.neuron_count, parts)


def by_level(wiring: Wiring, chip: Spiking, parts: int) -> Array:
    """Levels run one after another, so each is cut alone; a part then joins the core that it is most wired to."""
    core = np.full(len(wiring.level), -1)
    held = np.zeros(parts)
    ends = wiring.network.level_ends
    for first, end in zip([0, *ends], ends, strict=False):
        part = _cut(wiring, chip, first, end, parts)
        links = wiring.sources[first:end].tocoo()
        placed = core[links.col] >= 0
        pull = np.bincount(part[links.row[placed]] * parts + core[links.col[placed]], minlength=parts * parts)
        sizes = np.bincount(part, minlength=parts)
        excess = np.maximum(sizes[:, None] + held - chip.neurons_per_core, 0)
        _, home = linear_sum_assignment(excess * (links.nnz + 1) - pull.reshape(parts, parts))
        core[first:end] = home[part]
        held[home] += sizes
    return core[: ends[-1]]


def _cut(wiring: Wiring, chip: Spiking, first: int, end: int, parts: int) -> Array:
    """A part for each neuron from `first` to `end`. Their other sources are weightless vertices that tie them together."""
    count = end - first
    links = wiring.sources[first:end].tocoo()
    if parts == 1 or count < SMALLEST_PART * parts or not links.nnz:
        return np.arange(count) * parts // count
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
