"""Formulas on the float units. A row that fits their memories is read once, and a longer one once for each pass.

A *pass* goes over a row's channels, and ends the reductions that the next one needs.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Builder, Expression, Job, Loop, Region, Space, Value
from gridbeat.npu.compiler.plan.search import balanced
from gridbeat.npu.compiler.wide.jobs import FloatSource, FloatTerm, WideJob, constant, float_pieces, transfer
from gridbeat.npu.compiler.wide.views import CodeView, FloatView, dealt, tile_words
from gridbeat.npu.graph.floats import Function
from gridbeat.npu.graph.wide import Coded, Formula, Tensor, Vector
from gridbeat.npu.graph.wide.formulas import Applied, Joined, Number, Product, Reduced, nodes_of
from gridbeat.npu.machine import Origin
from gridbeat.npu.machine.geometry import FLOAT_ENTRIES, TOTAL_ENTRIES, Geometry, ceil_div


class Output(NamedTuple):
    """Where a formula's tiles go, as floats or as codes of `digits`."""

    formula: Formula
    view: FloatView
    tile_stride: int
    digits: int = 0
    one_for_row: bool = False


def float_output(formula: Formula, view: FloatView, geometry: Geometry) -> Output:
    return Output(formula, view, tile_words(geometry))


def coded_outputs(coded: Coded, view: CodeView, geometry: Geometry) -> list[Output]:
    def part(first_plane: int) -> FloatView:
        return FloatView(view.area, view.start + first_plane * view.plane_stride, view.token_stride, view.head_stride)

    parts = zip(coded.parts, view.first_planes, strict=False)
    return [
        *(Output(formula, part(first), view.plane_stride, view.digits) for formula, first in parts),
        Output(coded.scale, view.scales, tile_words(geometry), one_for_row=True),
    ]


@dataclass
class Rows:
    """The work of one job."""

    tokens: int
    heads: int
    width: int
    outputs: Sequence[Output]
    views: Mapping[Formula, FloatView]
    in_dram: Mapping[Formula, Value] = field(default_factory=dict)
    """The addresses of inputs that are the same for every row."""
    more: Expression | None = None
    """How many times more the rows have their `width` when the program runs."""

    @cached_property
    def nodes(self) -> list[Formula]:
        return nodes_of(output.formula for output in self.outputs)

    @cached_property
    def by_channel(self) -> set[Formula]:
        """The nodes that have a value for each channel."""
        found: set[Formula] = set()
        for node in self.nodes:
            if isinstance(node, Tensor | Vector) or (not isinstance(node, Reduced) and found & set(node.operands)):
                found.add(node)
        return found

    @cached_property
    def passes(self) -> list[tuple[list[Reduced], list[Output]]]:
        ready: dict[Formula, int] = {}
        for node in self.nodes:
            ready[node] = max((ready[each] for each in node.operands), default=0) + isinstance(node, Reduced)
        return [
            (
                [node for node in self.nodes if isinstance(node, Reduced) and ready[node] == number + 1],
                [each for each in self.outputs if ready[each.formula] == number and not each.one_for_row],
            )
            for number in range(max(ready.values()) + 1)
        ]

    @cached_property
    def same_for_all(self) -> list[Formula]:
        """The inputs that every row has alike. Beside whole rows they stay in the inbox, past its two stages."""
        inputs: dict[Formula, FloatView | None]
        inputs = {node: self.views.get(node) for node in self.nodes if isinstance(node, Tensor | Vector)}
        alike = [node for node, view in inputs.items() if not view or not (view.token_stride or view.head_stride)]
        return alike if self.tokens > 1 and len(alike) < len(inputs) else []

    def needed(self, roots: Iterable[Formula]) -> list[Formula]:
        """What a pass takes to work these out: inputs, and values that a row has one of."""
        found: dict[Formula, None] = {}
        for root in roots:
            inner = root in self.by_channel and root.operands
            found |= dict.fromkeys(self.needed(root.operands) if inner else [root])
        return list(found)


def _roots(reductions: Iterable[Reduced], outputs: Iterable[Output]) -> list[Formula]:
    return [*(node.operand for node in reductions), *(each.formula for each in outputs)]


class Portion(NamedTuple):
    """What the instructions take at a time."""

    tokens: int = 1
    heads: int = 1
    tiles: int = 1


class _Nest:
    def __init__(self, rows: Rows, portion: Portion, whole_rows: bool, geometry: Geometry) -> None:
        self._rows, self._whole_rows, self._geometry = rows, whole_rows, geometry
        members, self._share = dealt(rows.tokens, geometry)
        self._tiles = tiles = ceil_div(rows.width, geometry.cols)
        resident = rows.same_for_all if whole_rows else []
        self.builder = b = WideJob(geometry, members, inbox_stage=_inbox_stage(len(resident) * tiles))
        self._views = dict(rows.views)
        self._token, self._head = Axis(ceil_div(self._share, portion.tokens)), Axis(rows.heads // portion.heads)
        self._chunk = Axis(ceil_div(tiles, portion.tiles), more=rows.more)
        self._full = self._portion = portion
        self._known: dict[Formula, FloatSource] = {}
        self._pending: list[Formula] = []
        """What is still to be reduced or emitted."""
        self._slots: dict[Formula, int] = {}
        self.by_channel = self.by_row = 0
        """The most values of each kind that the scratch holds."""
        self.opening = Builder([])
        room = tiles * tile_words(geometry)
        constants = b.ring(Space.BUFFER, room * len(rows.in_dram), 1) if rows.in_dram else None
        with b.stage(constants):
            for index, (node, address) in enumerate(rows.in_dram.items()):
                assert constants is not None
                self._views[node] = view = FloatView(constants, constants.start + index * room)
                pieces = float_pieces(geometry, tiles)
                transfer(b, machine.Load, Region(constants), geometry, address, buffer=view.start, **pieces)
            b.nodes.append(Loop(Axis(1), 0, 1, self.opening.nodes))
            self._fill(resident, stays=True)
            self._resident = self._known
            for tokens, _ in b.chunks(self._token, self._share, portion.tokens):
                with b.loop(self._head):
                    self._portion = portion._replace(tokens=tokens)
                    self._work_on_portion()

    def _work_on_portion(self) -> None:
        b, rows, ragged = self.builder, self._rows, self._rows.width % self._geometry.cols
        self._known, self._slots, self.by_row = dict(self._resident), {}, 0
        self._pending = [root for each in rows.passes for root in _roots(*each)]
        with b.stage(b.inbox if self._whole_rows else None):
            if self._whole_rows:
                self._fill([node for node in rows.nodes if node not in self._resident])
            for reductions, outputs in rows.passes:
                needed = rows.needed(_roots(reductions, outputs))
                for node in needed:
                    if node not in rows.by_channel:
                        self._value(node)
                totals = {node: self._claim(node) for node in reductions}
                if self._whole_rows:
                    self._pass(totals, outputs, ragged)
                elif needed:
                    self._pass_in_chunks(needed, totals, outputs, ragged)
            for output in rows.outputs:
                if output.one_for_row:
                    self._emit(output, 0)

    def _pass_in_chunks(
        self, needed: list[Formula], totals: dict[Reduced, FloatSource], outputs: list[Output], ragged: int
    ) -> None:
        b = self.builder
        for tiles, is_last in b.chunks(self._chunk, self._tiles, self._full.tiles, split_last=bool(ragged)):
            self._portion, self._slots, self._pending = self._portion._replace(tiles=tiles), {}, _roots(totals, outputs)
            self._known = {node: known for node, known in self._known.items() if node not in self._rows.by_channel}
            with b.stage(b.inbox):
                self._fill(needed)
                self._pass(totals, outputs, ragged * is_last)

    def _pass(self, totals: dict[Reduced, FloatSource], outputs: list[Output], channels: int) -> None:
        for index, (node, result) in enumerate(totals.items()):
            total = index * self._portion.tokens * self._portion.heads
            fields = {"target": result.at, "reduction": node.reduction, "total": total, "keep": self._chunk * 1}
            self._operate(machine.Reduce, self._term(node.operand), self._portion.tiles, channels=channels, **fields)
            self._pending.remove(node.operand)
        for output in outputs:
            self._emit(output, channels)
            self._pending.remove(output.formula)

    def _start(self, view: FloatView, tile_stride: int) -> Expression:
        at = view.at(self._token * self._full.tokens, self._head * self._full.heads)
        return at.start + self._chunk * (self._full.tiles * tile_stride)

    def _fill(self, nodes: list[Formula], stays: bool = False) -> None:
        entry, tiles, tile = 0, self._portion.tiles, tile_words(self._geometry)
        for node in nodes:
            if isinstance(node, Tensor | Vector):
                view = self._views[node]
                tokens = self._portion.tokens if view.token_stride else 1
                heads = self._portion.heads if view.head_stride else 1
                self.builder.apart(self._share * view.token_stride)
                source = self._start(view, tile)
                if heads == 1 or view.head_stride == tiles * tile:
                    runs, run_stride, run = tokens, view.token_stride, heads * tiles
                else:
                    runs, run_stride, run = heads, view.head_stride, tiles
                at = self.builder.fill_inbox(
                    entry, Region(view.area), source, run, stays, runs=runs, run_stride=run_stride
                )
                self._known[node] = FloatSource(Origin.INBOX, at, heads * tiles * (tokens > 1), tiles * (heads > 1), 1)
                entry += runs * run

    def _emit(self, output: Output, channels: int) -> None:
        term, view = self._term(output.formula), output.view
        tiles, tile_stride = (1, 0) if output.one_for_row else (self._portion.tiles, output.tile_stride)
        strides = {"block_stride": view.token_stride, "row_stride": view.head_stride, "tile_stride": tile_stride}
        fields = {"target": self._start(view, tile_stride), "digits": output.digits, "channels": channels}
        self.builder.apart(self._share * view.token_stride)
        self._operate(machine.Emit, term, tiles, output=Region(view.area), **strides, **fields)

    def _operate(self, kind: type[machine.Floating], term: FloatTerm, tiles: int, **fields: Any) -> None:
        self.builder.operate(kind, term, blocks=self._portion.tokens, rows=self._portion.heads, tiles=tiles, **fields)

    def _claim(self, node: Formula) -> FloatSource:
        """Room in the scratch: from its start for values by channel, and from its end for the others."""
        tokens, heads, tiles = self._portion
        if node in self._rows.by_channel:
            taken = self._slots_in_use()
            slot = self._slots[node] = next(slot for slot in itertools.count() if slot not in taken)
            source = FloatSource(Origin.SCRATCH, slot * tokens * heads * tiles, heads * tiles, tiles, 1)
            self.by_channel = max(self.by_channel, slot + 1)
        else:
            self.by_row += 1
            source = FloatSource(Origin.SCRATCH, FLOAT_ENTRIES - self.by_row * tokens * heads, heads, 1)
        self._known[node] = source
        return source

    def _slots_in_use(self) -> set[int]:
        """Those of the values by channel that are still to be read."""
        reached, waiting = set(), list(self._pending)
        while waiting:
            if (node := waiting.pop()) in self._rows.by_channel and node not in reached:
                reached.add(node)
                waiting += () if node in self._known else node.operands
        return {slot for node, slot in self._slots.items() if node in reached}

    def _value(self, node: Formula) -> FloatSource:
        if isinstance(node, Number):
            return constant(node.value)
        if node not in self._known:
            function, inner = (node.function, node.operand) if isinstance(node, Applied) else (Function.NONE, node)
            term, tiles = self._term(inner), self._portion.tiles if node in self._rows.by_channel else 1
            self._operate(machine.Map, term, tiles, target=self._claim(node).at, function=function)
        return self._known[node]

    def _term(self, node: Formula) -> FloatTerm:
        """As much of the node as one step works out. That rounds just as its parts would apart."""
        if self._is_open_product(node):
            left, right = node.operands
            return FloatTerm(self._value(left), self._value(right))
        if isinstance(node, Joined) and node not in self._known:
            first, second = sorted(node.operands, key=lambda each: not self._is_open_product(each))
            product = self._term(first) if self._is_open_product(first) else FloatTerm(self._value(first))
            return product._replace(c=self._value(second), join=node.join)
        return FloatTerm(self._value(node))

    def _is_open_product(self, node: Formula) -> bool:
        return isinstance(node, Product) and node not in self._known


def _inbox_stage(resident: int) -> int:
    return (FLOAT_ENTRIES - resident) // 2


def _largest_portion(rows: Rows, whole_rows: bool, geometry: Geometry) -> Portion | None:
    tiles = ceil_div(rows.width, geometry.cols)
    trial = _Nest(rows, Portion(tiles=tiles), whole_rows, geometry)
    resident = rows.same_for_all if whole_rows else []
    inputs = [rows.views.get(x) for x in rows.nodes if isinstance(x, Tensor | Vector) and x not in resident]
    strides = [(view.token_stride, view.head_stride) if view else (0, 0) for view in inputs]
    reductions = max(len(reductions) for reductions, _ in rows.passes)

    def fits(tokens: int, heads: int, tiles: int) -> bool:
        filled = sum((tokens if by_token else 1) * (heads if by_head else 1) for by_token, by_head in strides)
        return (
            tokens * heads * (trial.by_channel * tiles + trial.by_row) <= FLOAT_ENTRIES
            and max(filled * tiles, 1) <= _inbox_stage(len(resident) * tiles)
            and tokens * heads * reductions <= TOTAL_ENTRIES
            and max(tokens * heads, tiles) <= FLOAT_ENTRIES
        )

    def most(sizes: Iterable[int]) -> int:
        return next(iter(sizes), 0)

    if not fits(1, 1, tiles):
        chunk = most(size for size in range(min(tiles, FLOAT_ENTRIES), 0, -1) if fits(1, 1, size))
        return Portion(tiles=balanced(tiles, chunk)) if chunk and not whole_rows and rows.more is None else None
    heads = most(size for size in range(rows.heads, 0, -1) if rows.heads % size == 0 and fits(1, size, tiles))
    share = dealt(rows.tokens, geometry)[1]
    if heads > 1 and any(by_head not in (0, tiles * tile_words(geometry)) for _, by_head in strides):
        return Portion(1, heads, tiles)  # a fill has loops for only two of tokens, heads and tiles
    tokens = most(size for size in range(share, 0, -1) if fits(size, heads, tiles))
    return Portion(balanced(share, tokens), heads, tiles)


def rowwise_job(rows: Rows, geometry: Geometry) -> tuple[Job, Builder]:
    """And the place in it from which DRAM is idle."""
    for whole_rows in (True, False) if rows.more is None else (False,):
        if portion := _largest_portion(rows, whole_rows, geometry):
            nest = _Nest(rows, portion, whole_rows, geometry)
            return nest.builder.job, nest.opening
    raise FitError("a formula has more values than the float units' memories hold")
