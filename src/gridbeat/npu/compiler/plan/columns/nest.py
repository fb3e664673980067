"""The loop nest of a column layer."""

import numpy as np

from gridbeat.npu.compiler.nest import Job, Ring, Space, Value
from gridbeat.npu.compiler.plan.columns.builder import ColumnBuilder
from gridbeat.npu.compiler.plan.columns.tiling import Tiled
from gridbeat.npu.compiler.plan.constants import as_slots, setting_bytes, setting_slots
from gridbeat.npu.compiler.plan.context import Context
from gridbeat.npu.compiler.plan.layouts import Extent
from gridbeat.npu.compiler.plan.streams import Target
from gridbeat.npu.graph import Array
from gridbeat.npu.machine.geometry import ceil_div


def column_job(tiled: Tiled, context: Context) -> Job:
    work, kernel, (_, _, tile, entries, constants_streamed, _) = tiled
    g, layout = work.geometry, work.target.layout
    code = ColumnBuilder(context, work, tile, entries, constants_streamed)
    if work.mask and layout.streamed:
        layout = layout.narrowed(work.mask.low, work.mask.high)
    target = code.target(layout, *work.extents(work.target, tile))
    settings = code.ring(Space.SETTINGS, work.groups) if setting_slots(work.requantise, g) else None
    with code.nest(), code.loop(code.part), code.stage(settings):
        if settings:
            _fill_settings(code, settings)
        with code.loop(code.outer[0]), code.loop(code.outer[1]), code.loop(code.band), code.loop(code.strip):
            with code.stage(code.sums):
                kernel.write(code)
                _store(code, target, settings)
    job = code.job
    job.columns_used = min(work.channels, g.cols)
    job.column_share = work.channels / (ceil_div(work.channels, g.cols) * g.cols)
    job.mapping = f"{job.mapping or 'vector unit'}, {tile.parts} channel x {tile.bands} row groups"
    return _share_out(code, target)


def _fill_settings(code: ColumnBuilder, ring: Ring) -> None:
    work, g = code.work, code.geometry
    slots = work.groups * setting_slots(work.requantise, g)

    def content() -> Array:
        settings = setting_bytes(work.requantise, range(work.first_channel, work.first_channel + work.channels), g)
        return as_slots(np.pad(settings, [(0, work.parts * work.groups * g.cols - work.channels), (0, 0)]), g)

    layout = code.constants(work.parts, slots, content)
    source = code.source(layout, Extent(code.tile.parts, layout.plane_stride), Extent(slots, layout.pixel_stride))
    share = code.constants_share(source.strides[0])
    code.fill_settings(source, layout.address(code.first_part, 0), ring, work.requantise, share=share, length=slots)


def _store(code: ColumnBuilder, target: Target, settings: Ring | None) -> None:
    work, tile = code.work, code.tile
    address, region = code.locate_outputs(work.target)
    channels_left: Value = work.channels - code.first_plane * code.geometry.slot_channels
    fields = {}
    if work.mask:
        shift, low, high = work.mask
        if target.layout.streamed:
            # A save takes the first bytes of a slot.
            address += target.layout.start.constant - work.target.layout.start.constant
            shift, low, high = shift - low, 0, high - low
            channels_left = (work.planes - code.first_plane) * high
        fields = {"channel_shift": shift, "channel_low": low, "channel_high": high}
    fields |= {"groups": work.groups, "rows": tile.rows, "row_stride": target.strides[1]}
    fields |= {"inner": tile.columns, "inner_stride": target.strides[2]}
    with target.round(address, region, channels_left, work.counts[-2] - code.first_row) as (address, region):
        code.store(work.requantise, settings, code.sums, region, target=address, **fields)


def _share_out(code: ColumnBuilder, target: Target) -> Job:
    work, tile, g = code.work, code.tile, code.geometry
    tiles = {"groups": tile.parts, "every": tile.bands, "tiles": ceil_div(work.channels, g.cols)}
    tiles["tile_step"] = work.part_tiles
    if work.plane_parts > 1:
        tiles |= {"channel_step": work.part_tiles * g.cols, "plane_stride": target.strides[0]}
        tiles["plane_sources"] = sum(steps.by_plane << index for index, steps in enumerate(code.offsets))
    else:
        tiles["target"] = target.strides[0]
    rows = {"count": work.counts[-2], "size": tile.rows, "y": tile.rows * code.row_pace}
    rows["target"] = tile.rows * target.strides[1]
    for index, (across, down, _) in enumerate(code.offsets):
        tiles[f"source_{index}"], rows[f"source_{index}"] = across, down
    return code.finish(tiles, rows)
