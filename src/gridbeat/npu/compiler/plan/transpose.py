"""Exchanges pixels and channels. A processor turns a square of one plane's channels and a slot's worth of pixels."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Job, Region, Space
from gridbeat.npu.compiler.plan.context import Context, no_room
from gridbeat.npu.compiler.plan.job import JobBuilder, accumulator_room
from gridbeat.npu.compiler.plan.layouts import Extent, planes_of
from gridbeat.npu.compiler.plan.search import halvings, splits
from gridbeat.npu.compiler.plan.streams import STAGES
from gridbeat.npu.graph import Requantise, Swap, Term
from gridbeat.npu.machine.geometry import ceil_div


def _choose(swap: Swap, context: Context) -> tuple[int, int]:
    """Processors across the planes of the output, and across those of the input."""
    g, (_, _, pixels, channels) = context.geometry, swap.input.shape
    rows, outputs, inputs = min(g.slot_channels, channels), planes_of(pixels, g), planes_of(channels, g)
    staged = context.layout(swap.input).streamed * min(g.cols, pixels) + context.target.streamed * rows
    for processors in halvings(g.processors) if g.cols <= g.column_entries // 2 and rows <= accumulator_room(g) else ():
        if processors * STAGES * staged * g.slot_words <= context.room:
            grids = splits(processors, outputs, inputs)
            return min(
                grids, key=lambda grid: (ceil_div(outputs, grid[0]) * ceil_div(inputs, grid[1]), grid[0] * grid[1])
            )
    raise no_room()


def transpose_job(swap: Swap, context: Context) -> Job:
    g, (images, _, pixels, channels) = context.geometry, swap.input.shape
    groups, members = _choose(swap, context)
    slot, rows, width = g.slot_channels, min(g.slot_channels, channels), min(g.cols, pixels)
    code = JobBuilder(context, groups * members)
    image, band, strip = Axis(images), Axis(ceil_div(pixels, groups * slot)), Axis(ceil_div(channels, members * slot))
    pixel, channel = band * (groups * slot), strip * (members * slot)
    code.job.rows_done, code.job.tiles_done = channel, band * (groups * g.tiles_per_slot)
    read, written, together = context.layout(swap.input), context.target, min(members * rows, channels)
    extents = Extent(members, read.plane_stride), Extent(groups, slot * read.pixel_stride)
    source = code.source(read, *extents, Extent(width, read.pixel_stride))
    target = code.target(written, Extent(groups, written.plane_stride), Extent(together, written.pixel_stride))
    columns, sums = code.ring(Space.COLUMNS, g.cols), code.ring(Space.SUMS, rows)
    unchanged = Term(swap.input, 0)

    def turn(tile: int) -> None:
        with code.stage(columns):
            address = read.address(strip * members, image * pixels + pixel + tile * g.cols)
            code.fill(source, address, columns, length=width, transpose=True)
            code.emit(
                machine.Vector,
                (Region(columns),),
                (Region(sums),),
                source=columns.start * g.tiles_per_slot,
                rows=rows,
                row_stride=1,
                accumulator=sums.start,
                **{name: getattr(unchanged, name) for name in ("multiplier", "shift", "low", "high")},
            )

    with code.nest(), code.loop(image), code.loop(band), code.loop(strip):
        first = image * channels + channel
        place = written.address(band * groups, first), written.region(band * groups, groups, first, together)
        with target.round(*place, pixels - pixel, channels - channel) as (address, region):
            for tile in range(min(g.tiles_per_slot, ceil_div(pixels, g.cols))):
                with code.stage(sums):
                    turn(tile)
                    fields = {"rows": rows, "row_stride": g.slot_words, "channel_shift": tile * g.cols}
                    code.store(Requantise(), None, sums, region, target=address, **fields)
    code.job.columns_used, code.job.mapping = width, f"transposing fills, {groups} pixel x {members} channel groups"
    tiles = {"groups": groups, "every": members, "tiles": ceil_div(pixels, g.cols), "tile_step": g.tiles_per_slot}
    tiles |= {"source_0": source.strides[1], "target": target.strides[0]}
    return code.finish(
        tiles, {"count": channels, "size": slot, "source_0": source.strides[0], "target": slot * g.slot_words}
    )
