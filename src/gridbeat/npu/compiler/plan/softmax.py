"""Softmax along the channels. Processors take different pixels; a long pixel is swept three times, in chunks."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Job, Region, Space, Value
from gridbeat.npu.compiler.plan.context import Context, no_room
from gridbeat.npu.compiler.plan.job import JobBuilder, accumulator_room
from gridbeat.npu.compiler.plan.layouts import Extent, planes_of
from gridbeat.npu.compiler.plan.search import balanced, halvings
from gridbeat.npu.compiler.plan.streams import STAGES
from gridbeat.npu.graph import Softmax
from gridbeat.npu.machine.geometry import ceil_div
from gridbeat.npu.machine.instructions.softmax import SOFTMAX_ROWS


def _choose(softmax: Softmax, context: Context) -> tuple[int, int, int]:
    """Processors, and the planes and pixels that each takes at a time."""
    g, pixels = context.geometry, softmax.input.pixels
    slots = min(g.column_entries // 2, accumulator_room(g) // g.tiles_per_slot)
    planes = planes_of(softmax.input.channels, g)
    for processors in halvings(min(g.processors, pixels)):
        staged = (context.layout(softmax.input).streamed + context.target.streamed) * STAGES * processors * g.slot_words
        if most := min(slots, context.room // staged) if staged else slots:
            rows = balanced(ceil_div(pixels, processors), min(max(most // planes, 1), SOFTMAX_ROWS))
            return min(processors, ceil_div(pixels, rows)), balanced(planes, most), rows
    raise no_room()


def softmax_job(softmax: Softmax, context: Context) -> Job:
    g, pixels, channels = context.geometry, softmax.input.pixels, softmax.input.channels
    processors, planes, rows = _choose(softmax, context)
    groups, together = min(g.tiles_per_slot, ceil_div(channels, g.cols)), min(processors * rows, pixels)
    code = JobBuilder(context, processors)
    band, chunk = Axis(ceil_div(pixels, processors * rows)), Axis(ceil_div(planes_of(channels, g), planes))
    pixel, plane = band * (processors * rows), chunk * planes
    code.job.rows_done, code.job.tiles_done = pixel, plane * g.tiles_per_slot
    read, written = context.layout(softmax.input), context.target
    source = code.source(read, Extent(planes, read.plane_stride), Extent(together, read.pixel_stride))
    target = code.target(written, Extent(planes, written.plane_stride), Extent(together, written.pixel_stride))
    columns, sums = code.ring(Space.COLUMNS, planes * rows), code.ring(Space.SUMS, planes * groups * rows)

    def compute(count: int, keep: Value, passes: tuple[str, ...]) -> None:
        with code.stage(columns):
            runs = {"runs": planes_of(count, g), "run_stride": source.strides[0], "length": rows}
            code.fill(source, read.address(plane, pixel), columns, read.region(plane, planes, pixel, together), **runs)
            code.emit(
                machine.Softmax,
                (Region(columns),),
                (Region(sums),),
                source=columns.start * g.tiles_per_slot,
                plane_stride=rows * g.tiles_per_slot,
                rows=rows,
                channels=count,
                accumulator=sums.start,
                keep=keep,
                find_maximum="maximum" in passes,
                exponentiate="sum" in passes or "divide" in passes,
                add_up="sum" in passes,
                divide="divide" in passes,
                multiplier=int(softmax.multiplier),
                shift=int(softmax.shift),
            )

    def store(count: int) -> None:
        place = written.address(plane, pixel), written.region(plane, planes, pixel, together)
        with target.round(*place, channels - plane * g.slot_channels, pixels - pixel) as (address, region):
            loops = {"planes": planes_of(count, g), "plane_stride": target.strides[0], "groups": groups, "rows": rows}
            code.store(softmax.requantise, None, sums, region, target=address, row_stride=g.slot_words, **loops)

    sweeps = [("maximum", "sum", "divide")] if chunk.count == 1 else [("maximum",), ("sum",), ("divide",)]
    with code.nest(), code.loop(band):
        for index, passes in enumerate(sweeps):
            for count, _ in code.chunks(chunk, channels, planes * g.slot_channels):
                with code.stage(sums):
                    compute(count, 1 if index else plane, passes)
                    if "divide" in passes:
                        store(count)
    code.job.columns_used, code.job.mapping = min(channels, g.cols), f"activation unit, {processors} pixel groups"
    words = rows * g.slot_words
    shares = {"count": pixels, "size": rows, "source_0": words, "target": words}
    return code.finish({"every": processors, "tiles": ceil_div(channels, g.cols)}, shares)
