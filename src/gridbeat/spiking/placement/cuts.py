"""The ways to cut one population into parts, and what each part asks of its core."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gridbeat.spiking.network import Group, Projection
from gridbeat.spiking.network.runs import Array
from gridbeat.spiking.placement import partition
from gridbeat.spiking.placement.loads import Wiring, membership
from gridbeat.spiking.spans import Patterns

TABLES = ("neurons_per_core", "synapses_per_core", "sources_per_core", "spans_per_core")
NEURONS, SYNAPSES, SOURCES, SPANS = range(len(TABLES))


@dataclass(frozen=True)
class Traffic:
    """From one node to the parts of a cut, if each of its neurons or inputs spiked once."""

    source: Group
    shared: bool
    packets: Array
    """For each part."""
    events: Array
    """For each part."""
    fanout: tuple[Array, Array]
    """The packets of each address, as two factors of an outer product."""


@dataclass
class Cut:
    """Part `column * rows + row` holds the neurons whose filter has that row and whose pixel has that column.

    So the parts that hear one spike are neighbours, and lie on different lanes.
    """

    group: Group
    row: Array
    column: Array
    grid: tuple[int, ...]
    """The columns along each axis of the image."""
    demand: Array = field(init=False)
    """[part, one of TABLES]"""
    traffic: list[Traffic] = field(default_factory=list)

    def __post_init__(self) -> None:
        sizes = np.outer(np.bincount(self.column), np.bincount(self.row)).ravel()
        self.demand = np.zeros((len(sizes), len(TABLES)), np.int64)
        self.demand[:, NEURONS] = sizes

    @property
    def parts(self) -> int:
        return len(self.demand)

    @property
    def columns(self) -> int:
        return math.prod(self.grid)

    def part(self) -> Array:
        """Each neuron's."""
        return np.add.outer(self.row, self.column * (self.parts // self.columns)).ravel()


class Cutter:
    """Cuts do not depend on the chip, and a chip with twice the cores has all of this one's and then more.

    A population without a kernel counts as many filters of one pixel.
    """

    def __init__(self, wiring: Wiring, group: Group) -> None:
        self.wiring, self.group = wiring, group
        self.projections = [each for each in wiring.network.projections if each.target == group]
        self.image = self.projections[0].kernel.image if self.projections else (1,)
        self.listed = wiring.sources[group.addresses]
        self.dense = 4 * self.listed.nnz > group.size * np.count_nonzero(np.bincount(self.listed.indices))
        self._cuts: dict[tuple[int, tuple[int, ...]], Cut] = {}
        self._tiles: dict[tuple[int, ...], list[tuple[Array, ...]]] = defaultdict(list)

    def cuts(self, cores: int) -> list[Cut]:
        """Those into at most this many parts, fewest first."""
        filters = len(self._rank)
        rows = {min(filters, 1 << power) for power in range(cores.bit_length())}
        if self.image == (1,):
            rows |= {min(filters, -(-cores >> power)) for power in range(cores.bit_length())}
        shapes = [(count, grid) for count in rows for grid in self._grids() if count * np.prod(grid) <= cores]
        for shape in shapes:
            if shape not in self._cuts:
                self._cuts[shape] = self._cut(*shape)
        return sorted((self._cuts[shape] for shape in shapes), key=lambda cut: (cut.parts, -cut.columns))

    @cached_property
    def _rank(self) -> Array:
        """Each filter's place in an order in which neighbours hear the same sources."""
        if self.projections:
            return np.arange(self.projections[0].kernel.filters)
        return np.arange(self.group.size) if self.dense else partition.ranks(self.wiring, self.group)

    def _grids(self) -> Iterator[tuple[int, ...]]:
        """Ever finer tilings of the image, each of which halves the tiles' longest side."""
        grid, image = np.ones(len(self.image), np.int64), np.array(self.image)
        yield tuple(grid.tolist())
        while (grid < image).any():
            axis = len(grid) - 1 - np.argmax((image / grid)[::-1])
            grid[axis] = min(2 * grid[axis], image[axis])
            yield tuple(grid.tolist())

    def _cut(self, rows: int, grid: tuple[int, ...]) -> Cut:
        along = [np.arange(size) * count // size for size, count in zip(self.image, grid, strict=True)]
        cut = Cut(
            self.group, self._rank * rows // len(self._rank), np.ravel_multi_index(np.ix_(*along), grid).ravel(), grid
        )
        if grid not in self._tiles:
            self._tiles[grid] = [_tile_counts(each, cut) for each in self.projections]
        for each, counts in zip(self.projections, self._tiles[grid], strict=True):
            _add_shared(cut, each, *counts)
        if self.listed.nnz:
            self._add_listed(cut)
        return cut

    def _add_listed(self, cut: Cut) -> None:
        network = self.wiring.network
        reach = (self.listed.T @ membership(cut.part())).tocsr()
        for source in network.senders:
            block = reach[source.addresses]
            if block.nnz:
                packets, events = (
                    np.bincount(block.indices, each, cut.parts).astype(np.int64) for each in (None, block.data)
                )
                cut.demand[:, SYNAPSES] += events
                cut.demand[:, SOURCES] += packets
                cut.traffic.append(
                    Traffic(source, False, packets, events, (np.ones(1, np.int64), np.diff(block.indptr)))
                )


def _tile_counts(projection: Projection, cut: Cut) -> tuple[Array, ...]:
    """For one channel and one filter: each tile's taps, sites, spans and links; and each site's tiles."""
    kernel, patterns = projection.kernel, Patterns(projection.kernel, cut.column)
    link_tile = cut.column[kernel.pixel]
    by_tile = (
        np.unique(link_tile * kernel.taps + kernel.tap) // kernel.taps,
        patterns.tile,
        np.repeat(patterns.tile[patterns.examples], patterns.lengths[patterns.examples]),
        link_tile,
    )
    return *(np.bincount(each, minlength=cut.columns) for each in by_tile), np.bincount(
        patterns.site, minlength=kernel.sites
    )


def _add_shared(
    cut: Cut, projection: Projection, taps: Array, sites: Array, spans: Array, links: Array, tiles: Array
) -> None:
    widths = projection.kernel.reach.astype(np.int32) @ membership(cut.row)
    kinds = np.count_nonzero(np.diff(np.sort(widths, axis=0), axis=0, prepend=0), axis=0)
    packets, events = (
        np.outer(sites, np.count_nonzero(widths, axis=0)).ravel(),
        np.outer(links, widths.sum(axis=0)).ravel(),
    )
    cut.demand[:, SYNAPSES] += np.outer(taps, widths.sum(axis=0)).ravel()
    cut.demand[:, SOURCES] += packets
    cut.demand[:, SPANS] += np.outer(spans, kinds).ravel()
    cut.traffic.append(Traffic(projection.source, True, packets, events, (np.count_nonzero(widths, axis=1), tiles)))
