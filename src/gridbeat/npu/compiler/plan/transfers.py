"""Loads and saves of whole planes: a tensor, or one band of it."""

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Op, Region, Ring
from gridbeat.npu.compiler.plan.layouts import Extent, Layout, planes_of, transfer_fields
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry


def _extents(in_dram: Layout, pixels: int, channels: int, geometry: Geometry) -> tuple[Extent, Extent]:
    return Extent(planes_of(channels, geometry), in_dram.plane_stride), Extent(pixels, in_dram.pixel_stride)


def load(
    source: Layout, target: Layout, pixels: int, channels: int, layer: int, g: Geometry, ahead: bool = False
) -> Op:
    """With `ahead`, into the stage of the ring's next turn."""
    adjacent = target.plane_stride == pixels * g.slot_words
    extents = _extents(source, pixels, channels, g)
    fields = transfer_fields(source, source.start, extents, g, 0 if adjacent else target.plane_stride)
    fields["buffer"] = target.area.next_start if ahead and isinstance(target.area, Ring) else target.start
    return Op(machine.Load, fields, (), (Region(target.area, age=-ahead),), layer)


def save(source: Layout, target: Layout, pixels: int, channels: int, layer: int, g: Geometry) -> Op:
    """Planes are blocks of their own where the last must end early. A lone pixel's has room after it instead."""
    extents = _extents(target, pixels, channels, g)
    lone_pixel = pixels == 1 and target.area.size <= planes_of(channels, g) * target.width
    if (lone_pixel or channels % g.slot_channels == 0) and source.plane_stride == pixels * g.slot_words:
        fields = transfer_fields(target, target.start, extents, g)
        fields["bytes_left"] = fields.get("blocks", 1) * target.width
    else:
        fields = transfer_fields(target, target.start, extents, g, source.plane_stride)
        fields["bytes_left"] = channels * ELEMENT.bytes
    fields.update(buffer=source.start, length_left=fields["length"], lines_left=fields.get("lines", 1))
    return Op(machine.Save, fields, (Region(source.area),), (), layer)
