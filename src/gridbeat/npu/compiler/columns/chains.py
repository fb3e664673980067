"""The kernel of a depthwise convolution, with each column as a chain of PEs."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.compiler.columns.nest import ColumnNest
from gridbeat.npu.compiler.columns.windows import WindowKernel
from gridbeat.npu.compiler.columns.work import Cost, Tile, Work
from gridbeat.npu.compiler.expression import Expression
from gridbeat.npu.compiler.job import as_slots
from gridbeat.npu.compiler.search import balanced
from gridbeat.npu.compiler.streams import Extent, Source
from gridbeat.npu.graph import Array, Conv, Pair, Window
from gridbeat.npu.machine.geometry import Geometry, ceil_div


class Chaining(NamedTuple):
    taps: Pair
    """Of one pass."""
    strip_outputs: int
    interleaved: bool


class Strips(NamedTuple):
    """How a tile is streamed: `number` strips of `rows` outputs, each with a twin that is `twin` outputs further."""

    number: int
    rows: int
    twin: Pair


def _extent(window: Window, taps: Pair) -> Pair:
    return (taps[0] - 1) * window.dilation[0] + 1, (taps[1] - 1) * window.dilation[1] + 1


def strip_width(window: Window, chaining: Chaining) -> int:
    return (chaining.strip_outputs - 1) * window.stride[1] + _extent(window, chaining.taps)[1]


def chain_length(window: Window, chaining: Chaining) -> int:
    rows, columns = _extent(window, chaining.taps)
    return (rows - 1) * strip_width(window, chaining) + columns


def choose_strips(window: Window, chaining: Chaining, rows: int, columns: int) -> tuple[int, Strips]:
    """The cycles of one pass over a tile, with two strips or two bands interleaved, whichever is quicker."""
    count = ceil_div(columns, chaining.strip_outputs)
    ways = [Strips(count, rows, (0, 0))]
    if chaining.interleaved:
        half, band = ceil_div(count, 2), ceil_div(rows, 2)
        ways = [Strips(half, rows, (0, half * chaining.strip_outputs)), Strips(count, band, (band, 0))]
    height, width = _extent(window, chaining.taps)[0], strip_width(window, chaining)
    preload = chain_length(window, chaining)
    return min((preload + 2 * way.number * ((way.rows - 1) * window.stride[0] + height) * width, way) for way in ways)


@lru_cache(maxsize=1024)
def choose_chaining(window: Window, output_size: Pair, geometry: Geometry, interleaved: bool, entries: int) -> Chaining:
    """The passes and the strip width that stream the layer soonest. One output's patch must fit `entries`."""
    rows, columns = min(output_size[0], 16), min(output_size[1], 128)
    best: tuple[int, Chaining] | None = None
    sizes = [
        sorted({balanced(total, most) for most in range(1, min(total, geometry.rows) + 1)}) for total in window.kernel
    ]
    for taps in product(*sizes):
        passes = ceil_div(window.kernel[0], taps[0]) * ceil_div(window.kernel[1], taps[1])
        height, width = _extent(window, (taps[0], taps[1]))
        for outputs in range(1, columns + 1):
            chaining = Chaining((taps[0], taps[1]), outputs, interleaved)
            length = chain_length(window, chaining)
            if length > geometry.rows or (length > 1 and length + height * width > entries):
                break
            cycles = passes * (choose_strips(window, chaining, rows, columns)[0] + geometry.banks)
            if best is None or cycles < best[0]:
                best = cycles, chaining
    assert best is not None
    return best[1]


class ChainKernel(WindowKernel):
    def __init__(self, conv: Conv, window: Window, input_size: Pair, chaining: Chaining) -> None:
        super().__init__(window, input_size, chaining.taps)
        self.conv, self.chaining = conv, chaining

    def _pass_slots(self, work: Work) -> int:
        length = chain_length(self.window, self.chaining)
        return ceil_div(work.groups * length, work.geometry.tiles_per_slot)

    def cost(self, work: Work, tile: Tile) -> Cost:
        cycles = work.groups * choose_strips(self.window, self.chaining, tile.rows, tile.columns)[0]
        return self.window_cost(work, tile, self.passes[0] * self.passes[1] * cycles, self._pass_slots(work))

    def weights(self, work: Work) -> tuple[int, Callable[[], Array]]:
        return self.passes[0] * self.passes[1] * self._pass_slots(work), lambda: self._weight_slots(work)

    def _weight_slots(self, work: Work) -> Array:
        """For each plane and pass, each group's chain: the kernel's rows, padded with zeros to the strip's width."""
        assert self.conv.weights is not None
        g, window, zero = work.geometry, self.window, self.conv.weight_zero_point
        kernel = np.full((work.planes * work.groups * g.cols, *window.kernel), zero, np.int8)
        kernel[: work.channels] = self.conv.weights.reshape(-1, *window.kernel)
        data = np.zeros((work.planes, *self.passes, g.cols, self._pass_slots(work) * g.tiles_per_slot), np.int8)
        for down, across in np.ndindex(*self.passes):
            part = kernel[:, down * self.taps[0] :, across * self.taps[1] :][:, : self.taps[0], : self.taps[1]]
            chaining = self.chaining._replace(taps=(part.shape[1], part.shape[2]))
            height, width = _extent(window, chaining.taps)
            strip = np.full((len(part), height, strip_width(window, chaining)), zero, np.int8)
            strip[:, :: window.dilation[0], : width : window.dilation[1]] = part
            chains = strip.reshape(work.planes, work.groups, g.cols, -1)[..., : chain_length(window, chaining)]
            columns = chains.swapaxes(1, 2).reshape(work.planes, g.cols, -1)
            data[:, down, across, :, : columns.shape[-1]] = columns
        return as_slots(data, g)

    def prepare(self, nest: ColumnNest) -> None:
        super().prepare(nest)
        words = nest.geometry.slot_words
        extents = Extent(nest.tile.planes, nest.weight_slots * words), Extent(self._pass_slots(nest.work), words)
        self._weights = Source(nest.job, nest.weight_place, *extents)
        self._weight_share = nest.share(self._weights.strides[0], 0)
        mode = "interleaved" if self.chaining.interleaved else "spaced"
        nest.job.mapping = f"{mode} chains on strips of {strip_width(self.window, self.chaining)}"
        if (passes := self.passes[0] * self.passes[1]) > 1:
            nest.job.mapping += f" in {passes} passes"

    def first_entry(self, nest: ColumnNest) -> int:
        return self._pass_slots(nest.work)

    def write_pass(self, nest: ColumnNest, index: Expression, taps: Pair, fields: dict[str, Any]) -> None:
        g, window, slots = nest.geometry, self.window, self._pass_slots(nest.work)
        chaining = self.chaining._replace(taps=taps)
        offset = (nest.first_plane * nest.weight_slots + index * slots) * g.slot_words
        nest.fill(self._weights, offset, self._weight_share, Extent(1, 0), Extent(slots, g.slot_words))
        _, strips = choose_strips(window, chaining, nest.tile.rows, nest.tile.columns)
        twin_rows, twin_columns = strips.twin
        # A twin past the tile has no outputs, and its distance may not fit the instruction.
        paired = chaining.interleaved and twin_rows < nest.tile.rows and twin_columns < nest.tile.columns
        twin_y, twin_x = twin_rows * window.stride[0], twin_columns * window.stride[1]
        if paired:
            fields.update(
                interleaved=True, twin_rows=twin_rows, twin_columns=twin_columns, twin_y=twin_y, twin_x=twin_x
            )
            fields.update(
                twin_source=(twin_y * self.pitch + twin_x) * g.tiles_per_slot,
                twin_accumulator=twin_rows * nest.tile.columns + twin_columns,
            )
        height, width = _extent(window, taps)
        nest.compute(
            machine.Chain,
            keep=index,
            zero_point=int(self.conv.input.zero_point),
            kernel_rows=height,
            kernel_columns=width,
            pitch=self.pitch * g.tiles_per_slot,
            weights=nest.column_address(),
            weight_zero=int(self.conv.weight_zero_point),
            length=chain_length(window, chaining),
            strips=strips.number,
            strip_rows=self.reach(0, strips.rows, taps[0]),
            strip_width=strip_width(window, chaining),
            strip_outputs=chaining.strip_outputs,
            strip_inputs=chaining.strip_outputs * window.stride[1],
            **fields,
        )
