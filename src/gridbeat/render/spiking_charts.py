"""The page's charts of a spiking report."""

import numpy as np

from gridbeat.render.svg import Chart, Scale
from gridbeat.render.words import shortened
from gridbeat.report import Raster, Report, SpikingReport

WIDE, HALF = 1160, 560
RASTER_CELLS = 300, 100
"""Steps and neurons share a cell past this many, so that the page stays small."""
MOST_RASTERS = 12
MATRIX_CELLS = 64


def raster(rasters: tuple[Raster, ...], steps: int) -> Chart:
    shown = rasters[:MOST_RASTERS]
    heights = [min(max(3 * each.size, 30), RASTER_CELLS[1]) for each in shown]
    bottom = sum(heights) + 8 * len(shown)
    chart = Chart("Spikes of the first sample", WIDE, bottom + 36)
    x = Scale(0, max(steps, 1), 130, WIDE - 14)
    more = f" (the first {len(shown)} of {len(rasters)} nodes)" if len(shown) < len(rasters) else ""
    chart.axis_x(x, 0, bottom, f"step{more}")
    top, columns = 0, min(max(steps, 1), RASTER_CELLS[0])
    width = (x.end - x.start) / columns
    for each, height in zip(shown, heights, strict=True):
        chart.rect("lane", x.start, top, x.end - x.start, height, f"{each.node}: {len(each.steps):,} spikes")
        chart.add("text", "end strong", shortened(each.node, 18), x=x.start - 8, y=top + height / 2 - 2)
        chart.add("text", "end", f"{each.size:,} wide", x=x.start - 8, y=top + height / 2 + 11)
        rows = min(each.size, RASTER_CELLS[1])
        cells = np.zeros((columns, rows), bool)
        times, neurons = each.steps.astype(np.int64), each.neurons.astype(np.int64)
        cells[times * columns // max(steps, 1), neurons * rows // each.size] = True
        path = "".join(f"M{column}.5 {row}v1" for column, row in np.argwhere(cells).tolist())
        place = f"translate({x.start} {top}) scale({width:.4f} {height / rows:.4f})"
        chart.add("path", "spikes", d=path, transform=place, stroke_width=min(0.8, 3 / width))
        top += height + 8
    return chart


def core_loads(report: Report, spiking: SpikingReport) -> Chart:
    chart = Chart("Load of each core", HALF, 340)
    y = Scale(0, 100, 302, 8)
    left, right = 60, HALF - 14
    chart.axis_y(y, left, right, "% of the cycles")
    chart.add("text", "middle", "core", x=(left + right) / 2, y=332)
    pitch = min((right - left) / len(spiking.cores), 80)
    for index, core in enumerate(spiking.cores):
        x = left + index * pitch
        for style, name, cycles, offset, width in (
            ("useful", "busy", core.busy_cycles, 0.1, 0.55),
            ("dram", "stalled", core.stall_cycles, 0.65, 0.25),
        ):
            share = min(100 * cycles / max(report.cycles or 0, 1), 100)
            tip = f"core {core.core}: {name} in {share:.1f}% of the cycles"
            chart.rect(style, x + offset * pitch, y(share), width * pitch, y(0) - y(share), tip)
        if index % -(-len(spiking.cores) // 16) == 0:
            chart.add("text", "middle", str(core.core), x=x + pitch / 2, y=316)
    return chart


def traffic(report: Report, spiking: SpikingReport) -> Chart:
    chart = Chart("Packets from core to core", HALF, 340)
    share = -(-len(spiking.traffic) // MATRIX_CELLS)
    starts = np.arange(0, len(spiking.traffic), share)
    packets = np.add.reduceat(np.add.reduceat(np.array(spiking.traffic), starts, 0), starts, 1) / report.samples
    left, side = 140, 294
    cell = side / len(starts)
    chart.rect("lane", left, 8, side, side)
    for source, target in np.argwhere(packets).tolist():
        count, cores = packets[source, target], "core" if share == 1 else f"the {share} cores from"
        tip = f"{cores} {starts[source]} to {cores} {starts[target]}: {count:,.1f} packets"
        style, shade = "useful" if source == target else "dram", 0.12 + 0.88 * float(count / packets.max()) ** 0.5
        chart.rect(style, left + target * cell, 8 + source * cell, cell, cell, tip, opacity=shade)
    for index in range(0, len(starts), -(-len(starts) // 16)):
        chart.add("text", "middle", str(starts[index]), x=left + (index + 0.5) * cell, y=316)
        chart.add("text", "end", str(starts[index]), x=left - 6, y=12 + (index + 0.5) * cell)
    chart.add("text", "middle", "to core", x=left + side / 2, y=332)
    chart.add("text", "middle", "from core", transform=f"translate({left - 36} {8 + side / 2}) rotate(-90)")
    return chart
