"""The kernel of elementwise layers and copies: one stage of the vector unit for each term."""

from gridbeat.activation import ActivationUnit, Mode
from gridbeat.npu import machine
from gridbeat.npu.compiler.columns.nest import SOURCES, ColumnNest
from gridbeat.npu.compiler.columns.work import Cost, Kernel, Tile, Work
from gridbeat.npu.compiler.streams import Extent, Source, is_transferable, staged_words
from gridbeat.npu.graph import Term
from gridbeat.npu.machine import latency


class TermKernel(Kernel):
    """Term i reads the work's source i."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms

    def cost(self, work: Work, tile: Tile) -> Cost | None:
        g = work.geometry
        compute = fill = loaded = 0
        entries, shares = 1, set()
        for term, walk in zip(self.terms, work.sources, strict=True):
            extents = work.extents(walk, tile)
            runs, run = _own_part(tile, extents[1].stride, extents[2].stride)
            fill += latency.port_cycles(g, g.banks, run, runs)
            entries = max(entries, runs.size * run.size)
            compute += work.groups * tile.rows * tile.columns * (g.activation_steps if term.function else 1) + 10
            shares.add((extents, walk.home.streamed))
            if walk.home.streamed:
                if not is_transferable(extents, g):
                    return None
                loaded += staged_words(extents, g)
        if tile.processors > 1 and len(shares) + work.per_channel > SOURCES:
            return None
        return Cost(compute, fill, max(len(self.terms), 1), entries, loaded, loaded)

    def prepare(self, nest: ColumnNest) -> None:
        work = nest.work
        self._streams = [Source(nest.job, walk.home.place, *work.extents(walk, nest.tile)) for walk in work.sources]

    def write(self, nest: ColumnNest) -> None:
        per_slot = nest.geometry.tiles_per_slot
        for index, (term, walk, stream) in enumerate(zip(self.terms, nest.work.sources, self._streams, strict=True)):
            plane_stride, row_stride, column_stride = stream.strides
            runs, run = _own_part(nest.tile, row_stride, column_stride)
            nest.fill(stream, nest.offset(walk), nest.share(plane_stride, nest.tile.rows * row_stride), runs, run)
            mode = Mode[term.function.upper()] if term.function else None
            nest.compute(
                machine.Vector,
                keep=int(index > 0),
                row_stride=run.size * per_slot if row_stride else 0,
                column_stride=per_slot if column_stride else 0,
                zero_point=int(term.zero_point),
                multiplier=int(term.multiplier),
                shift=int(term.shift),
                offset=int(term.offset),
                low=int(term.low),
                high=int(term.high),
                activate=mode is not None,
                mode=int(mode or 0),
                alpha=0 if mode is None else ActivationUnit().alpha_code(mode, term.alpha),
                merge=int(term.merge),
            )


def _own_part(tile: Tile, row_stride: int, column_stride: int) -> tuple[Extent, Extent]:
    """What one processor reads. A broadcast axis is read once."""
    return Extent(tile.rows if row_stride else 1, row_stride), Extent(
        tile.columns if column_stride else 1, column_stride
    )
