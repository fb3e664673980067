"""The page's charts of a spiking report."""

import numpy as np

from gridbeat.render.svg import Chart, Scale
from gridbeat.render.words import figure, shortened
from gridbeat.report import Raster, Report, SpikingReport

RASTER_CELLS = 300, 100
"""Steps and neurons share a cell past this many, so that the page stays small."""
MOST_RASTERS = 12
MATRIX_CELLS = 64
SHADES = 5


def raster(rasters: tuple[Raster, ...], steps: int) -> Chart:
    shown = rasters[:MOST_RASTERS]
    heights = [min(max(3 * each.size, 30), RASTER_CELLS[1]) for each in shown]
    bottom = sum(heights) + 8 * len(shown)
    chart = Chart("Spikes of the first sample", bottom + 36, margin=110)
    x = Scale(0, max(steps, 1), 0, 100, whole=True)
    more = f" (the first {len(shown)} of {len(rasters)} nodes)" if len(shown) < len(rasters) else ""
    chart.axis_x(x, 0, bottom, f"step{more}")
    top, columns = 0, min(max(steps, 1), RASTER_CELLS[0])
    for each, height in zip(shown, heights, strict=True):
        chart.rect("lane", 0, top, 100, height, f"{each.node}: {len(each.steps):,} spikes in the first sample")
        chart.label_left(shortened(each.node, 13), top + height / 2 - 2, "strong")
        chart.label_left(f"{each.size:,} wide", top + height / 2 + 12)
        rows = min(each.size, RASTER_CELLS[1])
        cells = np.zeros((columns, rows), bool)
        times, neurons = each.steps.astype(np.int64), each.neurons.astype(np.int64)
        cells[times * columns // max(steps, 1), neurons * rows // each.size] = True
        path = "".join(f"M{column}.5 {row}v1" for column, row in np.argwhere(cells).tolist())
        chart.stretched("spikes", path, (columns, rows), top, height)
        top += height + 8
    return chart


def core_loads(report: Report, spiking: SpikingReport) -> Chart:
    chart = Chart("Load of each core", 340)
    y = Scale(0, 100, 302, 8)
    chart.axis_y(y, "% of the cycles")
    chart.add("text", "middle", "core", x=50, y=332)
    pitch = min(100 / len(spiking.cores), 16)
    numbered = list(enumerate(spiking.cores))[:: -(-len(spiking.cores) // 16)]
    chart.labels_below({(index + 0.5) * pitch: str(core.core) for index, core in numbered}, 316)
    for index, core in enumerate(spiking.cores):
        x = index * pitch
        for style, name, cycles, offset, width in (
            ("useful", "busy", core.busy_cycles, 0.1, 0.55),
            ("dram", "stalled", core.stall_cycles, 0.65, 0.25),
        ):
            share = min(100 * cycles / max(report.cycles or 0, 1), 100)
            tip = f"core {core.core}: {name} in {share:.1f}% of the cycles"
            chart.rect(style, x + offset * pitch, y(share), width * pitch, y(0) - y(share), tip)
    return chart


class Traffic:
    """Packets from core to core in one inference. Many cores are taken in groups."""

    def __init__(self, report: Report, spiking: SpikingReport) -> None:
        count = len(spiking.traffic)
        share = -(-count // MATRIX_CELLS)
        starts = np.arange(0, count, share)
        cores = [each.core for each in spiking.cores] or range(count)
        self._labels = [str(cores[start]) for start in starts]
        self._names = [f"{cores[at]} to {cores[at : at + share][-1]}" for at in starts] if share > 1 else self._labels
        totals = np.add.reduceat(np.add.reduceat(np.array(spiking.traffic), starts, 0), starts, 1)
        self._cells = [(int(a), int(b), float(totals[a, b] / report.samples)) for a, b in np.argwhere(totals)]
        most = max((packets for _, _, packets in self._cells), default=0)
        self._bounds = [most * (shade / SHADES) ** 2 for shade in range(1, SHADES + 1)] if most else []

    def scale(self) -> list[str]:
        """The most packets of each shade."""
        return [figure(bound) for bound in self._bounds]

    def rows(self) -> list[tuple[str, str, str]]:
        return [(self._names[source], self._names[target], figure(packets)) for source, target, packets in self._cells]

    def chart(self) -> Chart:
        chart, side, count = Chart("Packets from core to core", 340), 294, len(self._names)
        across, down = 100 / count, side / count
        chart.rect("lane", 0, 8, 100, side)
        for (source, target, packets), texts in zip(self._cells, self.rows(), strict=True):
            tip = "from core {} to core {}: {} packets an inference".format(*texts)
            shade = f"shade{np.searchsorted(self._bounds, packets)}"
            chart.rect(shade, target * across, 8 + source * down, across, down, tip)
        numbered = range(0, count, -(-count // 16))
        chart.labels_below({(index + 0.5) * across: self._labels[index] for index in numbered}, 316)
        for index in numbered:
            chart.label_left(self._labels[index], 12 + (index + 0.5) * down)
        chart.add("text", "middle", "to core", x=50, y=332)
        chart.title_left("from core", 8 + side / 2)
        return chart
