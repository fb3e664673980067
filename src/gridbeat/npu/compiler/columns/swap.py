"""Exchanges pixels and channels. A processor takes the pixels that become one plane, and stores a value a cycle."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.emitter import Axis
from gridbeat.npu.compiler.job import Job, accumulator_ring, accumulator_room, local_ring, no_room, requantise_fields
from gridbeat.npu.compiler.streams import STAGES, Extent, Source, Target
from gridbeat.npu.graph import TERM_SHIFT, Requantise, Swap
from gridbeat.npu.machine.geometry import ceil_div


def swap_job(swap: Swap, context: Context) -> Job:
    g = context.geometry
    images, _, pixels, channels = swap.input.shape
    source_home, target_home = context.home(swap.input), context.home(swap.output)
    words, slot, per_slot = g.slot_words, g.slot_channels, g.tiles_per_slot
    rows, width = min(slot, pixels), min(g.cols, channels)
    staged = STAGES * (source_home.streamed * rows + target_home.streamed * width) * words
    processors = min(g.processors, target_home.layout.planes, context.room // staged if staged else g.processors)
    if not processors or rows > min(g.column_entries // 2, accumulator_room(g)):
        raise no_room()
    job = Job(g, columns_used=width, mapping=f"a value a cycle, {processors} pixel groups")
    code = job.code
    image, band = Axis(images), Axis(ceil_div(target_home.layout.planes, processors))
    plane = Axis(source_home.layout.planes)
    code.count_done(band * (processors * slot), image * 0)
    target_stride = target_home.layout.plane_stride
    source = Source(job, source_home.place, Extent(min(processors * rows, pixels), words))
    target = Target(job, target_home.place, Extent(processors, target_stride), Extent(width, words))
    column_ring, sum_ring = local_ring(rows, g.column_entries), accumulator_ring(rows, g)
    source_offset = plane * source_home.layout.plane_stride + (image * pixels + band * (processors * slot)) * words

    def move(group: int, count: int) -> None:
        code.emit(
            machine.Fill(
                source=code.operand(source.bring(source_offset)),
                length=rows,
                step=words,
                target=code.operand(column_ring.start),
                waits=machine.Waits(dma=source.dma_lag, compute=column_ring.lag()),
            )
        )
        code.emit(
            machine.Vector(
                source=code.operand(column_ring.start * per_slot + group),
                rows=rows,
                row_stride=per_slot,
                accumulator=code.operand(sum_ring.start),
                multiplier=1 << 30,
                shift=30 + TERM_SHIFT,
                low=-128,
                high=127,
                waits=machine.Waits(fill=0, store=sum_ring.lag()),
            )
        )
        first = plane * slot + group * g.cols
        offset = band * (processors * target_stride) + (image * channels + first) * words
        start = target.open(offset, (target_home.layout.planes - band * processors, channels - first))
        code.emit(
            machine.Store(
                accumulator=code.operand(sum_ring.start),
                target=code.operand(start),
                rows=rows,
                inner=count,
                inner_stride=words,
                spread=True,
                transpose=True,
                channel_high=1,
                waits=machine.Waits(dma=target.dma_lag, compute=0),
                **requantise_fields(Requantise(), per_channel=False),
            )
        )
        code.advance(column_ring.variable)
        code.advance(sum_ring.variable)

    with code.loop(image), code.loop(band):
        for count, _ in code.chunks(plane, channels, slot):
            for group in range(ceil_div(count, g.cols)):
                move(group, min(g.cols, count - group * g.cols))
    target.flush()
    for index in range(processors):
        job.assign(rows=pixels - index * slot, tiles=1, source_0=index * slot * words, target=index * target.strides[0])
    return job
