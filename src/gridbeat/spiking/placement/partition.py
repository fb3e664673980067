"""Cutting the network with METIS, so that the targets of a spike share few cores."""

import numpy as np
import pymetis
from scipy import sparse

from gridbeat.chip.spiking import Spiking
from gridbeat.spiking.network import Group
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement.loads import Wiring

MOST_EDGES = 2_000_000
"""A larger graph is cut by a random sample of its synapses."""
FINEST_CUT = 256
SMALLEST_PART = 4
"""METIS fails on parts of fewer neurons."""


def whole(wiring: Wiring, chip: Spiking, parts: int) -> Array:
    """Few packets, with no care for which cores work at the same time."""
    share = np.maximum(1 / chip.neurons_per_core, wiring.fan_in / chip.synapses_per_core)
    return _cut(wiring, share, 0, len(share), parts)


def ranks(wiring: Wiring, group: Group) -> Array:
    """Each neuron's place in an order whose halves, quarters and so on are good parts."""
    parts = min(FINEST_CUT, 1 << max(0, (group.size // SMALLEST_PART).bit_length() - 1))
    part = _cut(wiring, np.ones(group.size), group.first, group.addresses.stop, parts)
    return np.argsort(np.argsort(part, kind="stable"))


def _cut(wiring: Wiring, share: Array, first: int, end: int, parts: int) -> Array:
    """A part for each neuron from `first` to `end`. Other sources are weightless vertices that tie them together."""
    count = end - first
    links = wiring.sources[first:end].tocoo()
    if parts == 1 or not links.nnz:
        return np.arange(count) * parts // count
    if count < SMALLEST_PART * parts:
        coarse = _cut(wiring, share, first, end, max(1, count // SMALLEST_PART))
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

    # No neuron may outweigh a part, or METIS leaves parts empty.
    share = np.minimum(share, share.min() * count / parts / SMALLEST_PART)
    weights = np.append(np.rint(16 * share / share.min()), np.zeros(len(others))).astype(np.int64)
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    # Recursive bisection balances almost exactly, which leaves little to repair.
    options = pymetis.Options(seed=0, ufactor=1)
    cut = pymetis.part_graph(parts, adjacency, vweights=weights, eweights=graph.data, recursive=True, options=options)
    return np.asarray(cut.vertex_part, np.int64)[:count]
