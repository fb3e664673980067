"""A SCALE-Sim topology as a model that only estimates."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.scalesim.rows import MAX_VALUES, Row, read_rows
from gridbeat.npu.graph import ChipSegment, Conv, Graph, Layer, Port, Requantise, Tensor, Window
from gridbeat.npu.model import Model, Samples
from gridbeat.report import LayerKind

NAMES_SHOWN = 5


class Topology(Model):
    """Rows do not feed each other, so each is a segment: from DRAM to DRAM, as SCALE-Sim has it."""

    def __init__(self, path: Path, batch: int = 1) -> None:
        rows, ignored = read_rows(path)
        if large := [row for row in rows if batch * row.largest_tensor > MAX_VALUES]:
            raise ModelError(f"{path}: at --batch {batch}, {large[0].name!r} passes {MAX_VALUES:,} values; use less")
        self.name, self.inputs, self.outputs = path.name, (), ()
        self.notes = ["Each row is a layer by itself: its input and weights start in DRAM and its output ends there."]
        self.notes += ignored
        self.warnings = _doubts(rows)
        self._graph = Graph((), (), tuple(_segments(rows, batch)), batch)

    def graph(self, calibration: Samples | None = None) -> Graph:
        return self._graph


def _segments(rows: list[Row], batch: int) -> Iterator[ChipSegment]:
    firsts: dict[Row, ChipSegment] = {}
    for row in rows:
        segment = _segment(row, batch)
        first = firsts.setdefault(replace(row, name=""), segment)
        yield segment if first is segment else replace(segment, repeats=first)


def _segment(row: Row, batch: int) -> ChipSegment:
    if row.filter_width == row.width and not row.depthwise:
        # This is how files write a matrix product. The same bytes, read as channels, fill the chip's words.
        row = replace(row, width=1, filter_width=1, channels=row.width * row.channels)
    source = Tensor("input", (batch, row.height, row.width, row.channels))
    target = Tensor("output", (batch, *row.output_shape))
    window = Window((row.filter_height, row.filter_width), row.strides)
    conv = Conv(source, target, window, None, Requantise(), groups=row.channels if row.depthwise else 1)
    kind: LayerKind = "depthwise" if row.depthwise else "dense" if row.product or target.pixels == batch else "conv"
    layer = Layer(row.name, kind, (conv,), macs=target.pixels * target.channels * row.products)
    return lone_segment(layer, source, target)


def lone_segment(layer: Layer, source: Tensor, target: Tensor) -> ChipSegment:
    first, last = (Port(each.name, each.shape, "int8", each, each.shape, (0, 1, 2, 3)) for each in (source, target))
    return ChipSegment((first,), (last,), (layer,))


def _doubts(rows: list[Row]) -> list[str]:
    unmarked = [
        row
        for row in rows
        if row.filters == 1 and row.channels > 1 and row.filter_height * row.filter_width > 1 and not row.depthwise
    ]
    doubts = {
        "Like a depthwise layer written with one filter, but estimated as written, with one output channel: {}. "
        "Put DP in a row's name to make it depthwise.": unmarked,
        "A DP row's filters count for each channel, as in SCALE-Sim, which makes these very large: {}. "
        "Write 1 for an ordinary depthwise layer.": [
            row for row in rows if row.depthwise and row.filters == row.channels > 1
        ],
    }
    return [text.format(_names(found)) for text, found in doubts.items() if found]


def _names(rows: list[Row]) -> str:
    more = f" and {len(rows) - NAMES_SHOWN} more" if len(rows) > NAMES_SHOWN else ""
    return ", ".join(repr(row.name) for row in rows[:NAMES_SHOWN]) + more
