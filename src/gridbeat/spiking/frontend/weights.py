"""Joining the weights of linear nodes, as a kernel for as long as they stay shared."""

import numpy as np
from scipy import sparse

from gridbeat.spiking.frontend.operators import Weights
from gridbeat.spiking.frontend.values import check_synapses
from gridbeat.spiking.network.kernel import MAX_WEIGHTS, Kernel
from gridbeat.spiking.network.runs import Array

LISTED_WHEN_PRUNED = 1 << 21
"""A shared zero costs a cycle like any weight, so a pruned kernel with up to this many synapses left is listed."""


def as_matrix(name: str, weights: Weights | None, size: int) -> sparse.csr_array:
    """None passes `size` values on unchanged."""
    if weights is None:
        return sparse.eye_array(size, format="csr")
    if not isinstance(weights, Kernel):
        return weights
    check_synapses(name, weights.synapse_count)
    matrix = weights.matrix()
    matrix.eliminate_zeros()
    return matrix


def applied(weights: Weights, values: Array) -> Array:
    return weights.apply(values) if isinstance(weights, Kernel) else weights @ values


def chained(name: str, first: Weights | None, second: Weights) -> Weights:
    """`first` and then `second`, which is node `name`'s."""
    if first is None:
        return second
    if isinstance(second, Kernel):
        kernel = first if isinstance(first, Kernel) else _channel_factors(first, second)
        if kernel and (kernel.filters, kernel.pixels) == (second.channels, second.sites):
            return kernel.then(second)
    elif isinstance(first, Kernel):
        if (factors := _diagonal(second)) is not None:
            return first.scaled(factors)
        if first.taps == 1 and second.shape[0] * second.shape[1] <= min(2 * second.nnz, MAX_WEIGHTS):
            return first.then(_dense_kernel(second, first.filters))
    inner, outer = as_matrix(name, first, 0), as_matrix(name, second, 0)
    uses = np.bincount(outer.indices, minlength=inner.shape[0])
    check_synapses(name, min(int(uses @ np.diff(inner.indptr)), outer.shape[0] * inner.shape[1]))
    return outer @ inner


def worth_sharing(kernel: Kernel) -> bool:
    left = np.count_nonzero(kernel.weight, axis=(1, 2))[kernel.tap].sum()
    return kernel.taps < len(kernel.tap) and (left == kernel.synapse_count > 0 or left > LISTED_WHEN_PRUNED)


def _diagonal(matrix: sparse.csr_array) -> Array | None:
    square = matrix.shape[0] == matrix.shape[1]
    return matrix.diagonal() if square and np.count_nonzero(matrix.diagonal()) == matrix.count_nonzero() else None


def _channel_factors(matrix: sparse.csr_array, after: Kernel) -> Kernel | None:
    """The matrix as a kernel, if it only scales each of the channels that `after` takes."""
    factors = _diagonal(matrix)
    if factors is None or np.ptp(factors.reshape(after.channels, -1), axis=1).any():
        return None
    weight, sites = np.diag(factors[:: after.sites]), np.arange(after.sites)
    return Kernel(weight[None], weight != 0, sites, sites, np.zeros_like(sites), after.sites, (after.sites,))


def _dense_kernel(matrix: sparse.csr_array, channels: int) -> Kernel:
    """A tap for each site, and one pixel. After pooling, the sources of a window then share their weights."""
    weight = matrix.toarray().reshape(matrix.shape[0], channels, -1).transpose(2, 1, 0)
    sites = np.arange(len(weight))
    return Kernel(weight, np.ones(weight.shape[1:], bool), sites, np.zeros_like(sites), sites, len(sites), (1,))
