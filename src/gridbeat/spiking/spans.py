"""How a core holds its tile of a convolution: some filters at some pixels, with a pixel's filters in consecutive slots.

Each weight is stored once. A *span* is the weights of one channel and tap, added to the filters of one pixel. A source
needs a span for each of its links. Counted from its channel's first weight and its first pixel, that list is the same
for most sources, so a tile has only a few such *patterns*.
"""

import numpy as np

from gridbeat.spiking.formats import Table
from gridbeat.spiking.network import Projection
from gridbeat.spiking.network.kernel import Kernel
from gridbeat.spiking.network.runs import Array, expand_runs, run_starts, scrambled

Fields = dict[Table, dict[str, Array]]


class Patterns:
    """A kernel's links into tiles. `tile` gives each pixel's, or -1. An *entry* is a tile and a site it hears."""

    def __init__(self, kernel: Kernel, tile: Array) -> None:
        links = np.flatnonzero(tile[kernel.pixel] >= 0)
        by_tile = np.argsort(tile, kind="stable")
        rank = np.argsort(by_tile) - np.searchsorted(tile[by_tile], tile)
        entry = tile[kernel.pixel[links]] * kernel.sites + kernel.site[links]
        order = np.lexsort((kernel.pixel[links], entry))
        entries, self.first_link, self.lengths = np.unique(entry[order], return_index=True, return_counts=True)
        self.tile, self.site = np.divmod(entries, kernel.sites)
        self.tap, ranks = kernel.tap[links[order]], rank[kernel.pixel[links[order]]]
        self.origin = ranks[self.first_link]
        """Each entry's first pixel, among those of its tile."""
        self.offset = ranks - np.repeat(self.origin, self.lengths)
        marks = np.add.reduceat(scrambled(self.offset * kernel.taps + self.tap), self.first_link)
        _, self.examples, self.pattern = np.unique(
            scrambled(marks) + scrambled(self.tile), return_index=True, return_inverse=True
        )


def tile_fields(projection: Projection, neurons: Array, first: dict[str, int]) -> tuple[Array, Fields]:
    """The sources of a tile's neurons, and its entries of the tables. `first` is its first slot, span and synapse."""
    kernel = projection.kernel
    filters, pixels = map(np.unique, np.divmod(neurons - projection.target.first, kernel.pixels))
    tile = np.full(kernel.pixels, -1)
    tile[pixels] = 0
    patterns = Patterns(kernel, tile)
    taps, tap = np.unique(patterns.tap, return_inverse=True)

    reach = kernel.reach[:, filters]
    channels = np.flatnonzero(reach.any(axis=1))
    widths = reach[channels].sum(axis=1)
    stored = np.broadcast_to(reach[:, None], (kernel.channels, len(taps), len(filters)))
    weights = kernel.weight[taps][:, :, filters].transpose(1, 0, 2)[stored]
    slots = np.broadcast_to(np.arange(len(filters)), stored.shape)[stored]

    # Channels of a grouped convolution can reach different numbers of filters, and each number needs its own spans.
    kinds, kind = np.unique(widths, return_inverse=True)
    lengths = patterns.lengths[patterns.examples]
    links = expand_runs(patterns.first_link[patterns.examples], lengths)
    entries = len(patterns.site)
    fields = {
        Table.SYNAPSES: {"slot": slots, "delay": np.full(len(slots), projection.delay), "weight": weights},
        Table.SPANS: {
            "start": np.outer(kinds, tap[links]).ravel(),
            "count": np.repeat(kinds, len(links)),
            "slot": np.tile(patterns.offset[links] * len(filters), len(kinds)),
        },
        Table.SOURCES: {
            "start": np.repeat(first["synapse"] + run_starts(widths)[:-1] * len(taps), entries),
            "count": np.zeros(len(channels) * entries, np.int64),
        },
        Table.ORIGINS: {
            "start": np.add.outer(first["span"] + kind * len(links), run_starts(lengths)[patterns.pattern]).ravel(),
            "count": np.tile(patterns.lengths, len(channels)),
            "slot": np.tile(first["slot"] + patterns.origin * len(filters), len(channels)),
        },
    }
    return projection.source.first + np.add.outer(channels * kernel.sites, patterns.site).ravel(), fields
