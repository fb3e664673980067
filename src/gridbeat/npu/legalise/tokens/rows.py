"""Names a wide graph's layers so that those of a repeated block share a row of the report."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gridbeat.npu.frontend.names import Names
from gridbeat.npu.graph import ProductSize, WideRow
from gridbeat.npu.graph.wide import Attend, Linear, WideLayer

NUMBER = re.compile(r"(_?\d+)")


def _products(layer: WideLayer, sequences: int, length: int) -> Iterator[ProductSize]:
    for operation in layer.operations if layer.kind != "move" else ():
        if isinstance(operation, Linear):
            yield ProductSize(1, sequences * length, operation.input.width, operation.width)
        elif isinstance(operation, Attend):
            yield ProductSize(sequences * operation.query.heads, length, operation.query.width, length)
            yield ProductSize(sequences * operation.query.heads, length, length, operation.cache.values.width)


def _starred(names: list[str]) -> str:
    """With a star for each number that differs among them."""
    longest = max((NUMBER.split(name) for name in names), key=len)
    alike = [pieces for name in names if len(pieces := NUMBER.split(name)) == len(longest)]
    for index in range(1, len(longest), 2):
        if len(alike) < len(names) or len({pieces[index] for pieces in alike}) > 1:
            longest = [*longest[:index], longest[index].rstrip("0123456789") + "*", *longest[index + 1 :]]
    return "".join(longest)


def in_rows(
    layers: Sequence[WideLayer], sequences: int, length: int, names: Names
) -> tuple[tuple[WideLayer, ...], tuple[WideRow, ...]]:
    """Layers share a row if they have the same work, place beside an attention, and name but for its numbers."""
    marks = [index for index, layer in enumerate(layers) if layer.kind == "softmax"]
    rows: dict[object, list[int]] = defaultdict(list)
    for index, layer in enumerate(layers):
        start = max((mark for mark in marks if mark <= index), default=2 * marks[0] - marks[1]) if marks[1:] else 0
        work = tuple(_products(layer, sequences, length))
        rows[index - start, NUMBER.sub("", layer.name), layer.kind, work].append(index)
    named, found = list(layers), []
    for members in rows.values():
        name = names.claim(_starred([layers[index].name for index in members]))
        products = tuple(each for index in members for each in _products(layers[index], sequences, length))
        found.append(WideRow(name, layers[members[0]].kind, (), sum(each.macs for each in products), products))
        for index in members:
            named[index] = replace(layers[index], name=name)
    return tuple(named), tuple(found)
