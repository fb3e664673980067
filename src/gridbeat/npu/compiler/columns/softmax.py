"""Softmax along the channels. Processors take different pixels; a long pixel is swept three times, in chunks."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.emitter import Axis
from gridbeat.npu.compiler.expression import Value
from gridbeat.npu.compiler.job import Job, accumulator_ring, accumulator_room, local_ring, no_room, requantise_fields
from gridbeat.npu.compiler.search import balanced, halvings
from gridbeat.npu.compiler.streams import STAGES, Extent, Source, Target
from gridbeat.npu.graph import Softmax
from gridbeat.npu.machine.geometry import ceil_div

MOST_ROWS = 32
"""More pixels at a time would only delay the first."""


def _choose(softmax: Softmax, context: Context) -> tuple[int, int, int]:
    """Processors, and the planes and pixels that each takes at a time."""
    g, pixels = context.geometry, softmax.input.pixels
    source, target = context.home(softmax.input), context.home(softmax.output)
    slots = min(g.column_entries // 2, accumulator_room(g) // g.tiles_per_slot)
    planes = source.layout.planes
    for processors in halvings(min(g.processors, pixels)):
        staged = (source.streamed + target.streamed) * STAGES * processors * g.slot_words
        if most := min(slots, context.room // staged) if staged else slots:
            rows = balanced(ceil_div(pixels, processors), min(max(most // planes, 1), MOST_ROWS))
            return min(processors, ceil_div(pixels, rows)), balanced(planes, most), rows
    raise no_room()


def softmax_job(softmax: Softmax, context: Context) -> Job:
    g, pixels, channels = context.geometry, softmax.input.pixels, softmax.input.channels
    source_home, target_home = context.home(softmax.input), context.home(softmax.output)
    processors, planes, rows = _choose(softmax, context)
    words, per_slot, all_planes = g.slot_words, g.tiles_per_slot, source_home.layout.planes
    groups = min(per_slot, ceil_div(channels, g.cols))
    job = Job(g, columns_used=min(channels, g.cols), mapping=f"activation unit, {processors} pixel groups")
    code = job.code
    band, chunk = Axis(ceil_div(pixels, processors * rows)), Axis(ceil_div(all_planes, planes))
    first_pixel, first_plane = band * (processors * rows), chunk * planes
    code.count_done(first_pixel, first_plane * per_slot)
    extents = Extent(planes, source_home.layout.plane_stride), Extent(min(processors * rows, pixels), words)
    source, target = Source(job, source_home.place, *extents), Target(job, target_home.place, *extents)
    column_ring, sum_ring = local_ring(planes * rows, g.column_entries), accumulator_ring(planes * groups * rows, g)
    offset = first_plane * source_home.layout.plane_stride + first_pixel * words

    def compute(count: int, keep: Value, passes: tuple[str, ...]) -> None:
        code.emit(
            machine.Fill(
                source=code.operand(source.bring(offset)),
                runs=ceil_div(count, g.slot_channels),
                run_stride=source.strides[0],
                length=rows,
                step=words,
                target=code.operand(column_ring.start),
                waits=machine.Waits(dma=source.dma_lag, compute=column_ring.lag()),
            )
        )
        code.emit(
            machine.Softmax(
                source=code.operand(column_ring.start * per_slot),
                plane_stride=rows * per_slot,
                rows=rows,
                channels=count,
                accumulator=code.operand(sum_ring.start),
                keep=code.operand(keep),
                find_maximum="maximum" in passes,
                exponentiate="sum" in passes or "divide" in passes,
                add_up="sum" in passes,
                divide="divide" in passes,
                multiplier=int(softmax.multiplier),
                shift=int(softmax.shift),
                waits=machine.Waits(fill=0, store=sum_ring.lag()),
            )
        )
        code.advance(column_ring.variable)

    def store(count: int) -> None:
        start = target.open(offset, (all_planes - first_plane, pixels - first_pixel))
        code.emit(
            machine.Store(
                accumulator=code.operand(sum_ring.start),
                target=code.operand(start),
                planes=ceil_div(count, g.slot_channels),
                plane_stride=target.strides[0],
                groups=groups,
                rows=rows,
                row_stride=words,
                channel_high=g.slot_channels,
                waits=machine.Waits(dma=target.dma_lag, compute=0),
                **requantise_fields(softmax.requantise, per_channel=False),
            )
        )
        code.advance(sum_ring.variable)

    sweeps = [("maximum", "sum", "divide")] if chunk.count == 1 else [("maximum",), ("sum",), ("divide",)]
    with code.loop(band):
        for index, passes in enumerate(sweeps):
            for count, _ in code.chunks(chunk, channels, planes * g.slot_channels):
                compute(count, 1 if index else first_plane, passes)
                if "divide" in passes:
                    store(count)
    target.flush()
    for index in range(processors):
        first = index * rows
        job.assign(rows=pixels - first, tiles=ceil_div(channels, g.cols), source_0=first * words, target=first * words)
    return job
