"""Attention over a cache in DRAM: scores, their softmax and the weighted values, a few rows at a time in the buffer.

Only the blocks of keys up to the run's last token are read, so a causal mask's later ones cost nothing.
"""

from dataclasses import replace
from typing import TypeVar

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Value
from gridbeat.npu.compiler.wide.jobs import float_pieces
from gridbeat.npu.compiler.wide.lowering import MORE_BLOCKS, WideLowering
from gridbeat.npu.compiler.wide.product import Operands, product_job
from gridbeat.npu.compiler.wide.product_plan import ProductShape, plan_product
from gridbeat.npu.compiler.wide.rowwise import Rows, coded_outputs, rowwise_job
from gridbeat.npu.compiler.wide.views import CodeView, FloatView, tile_words
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.graph.wide import Attend, Cache, Codes, Formula, Tensor, recipes

USUAL_BLOCKS = 4
"""A plan serves every position, and is chosen for this many blocks of keys."""
SCORES_SHARE = 4
"""Heads that are taken together have at most one part in this many of the buffer for their scores."""

View = TypeVar("View", FloatView, CodeView)


def _head_start(lowering: WideLowering, cache: Cache, sequence: Axis, head: Value) -> Value:
    dram = lowering.dram
    return (sequence * cache.keys.heads + head) * dram.caches[cache].head_bytes + dram.places[cache].at(lowering.round)


def remember(lowering: WideLowering, cache: Cache) -> None:
    g, b, layout = lowering.geometry, lowering.builder, lowering.dram.caches[cache]
    sequence, head = Axis(lowering.dram.sequences), Axis(cache.keys.heads)
    start, position = _head_start(lowering, cache, sequence, head * 1), lowering.position
    halves = (cache.keys, 0, layout.key_scales), (cache.values, layout.values, layout.value_scales)
    with b.loop(sequence), b.loop(head):
        for codes, planes_start, scales_start in halves:
            view = lowering.codes[codes].at(sequence * lowering.tokens, head * 1)
            planes = {"blocks": view.head_stride // view.plane_stride, "block_stride": layout.plane_bytes}
            saves = (
                (planes_start, g.cols, view.start, {"words": g.slot_words, "block_words": view.plane_stride, **planes}),
                (scales_start, FLOAT_BYTES, view.scales.start, {"words": tile_words(g)}),
            )
            for offset, width, buffer, fields in saves:
                fields |= {"width": width, "length": lowering.tokens}
                lowering.transfer(machine.Save, view.area, start + position * width + offset, buffer, **fields)
    lowering.phase()


def _load_ceilings(lowering: WideLowering) -> FloatView:
    """Each token's term of the causal mask."""
    g, dram, tokens = lowering.geometry, lowering.dram, lowering.tokens
    view = FloatView.new("mask", tokens, 1, 1, g)
    address = lowering.position * (g.cols * FLOAT_BYTES) + dram.token_terms
    lowering.transfer(machine.Load, view.area, address, view.start, **float_pieces(g, tokens))
    lowering.phase()
    return view if tokens > 1 else replace(view, token_stride=0)


class _Attention:
    """A product's rows are the tokens of one head, or with one token, the heads that share a head of the cache.

    Those are few, so then a phase takes several heads of the cache together.
    """

    def __init__(self, lowering: WideLowering, attention: Attend) -> None:
        self._lowering, self._attention = lowering, attention
        g, dram, tokens = lowering.geometry, lowering.dram, lowering.tokens
        self._layout, heads = dram.caches[attention.cache], attention.cache.keys.heads
        sharing, self._most_tiles = attention.query.heads // heads, dram.positions // g.cols
        self._rows = tokens if tokens > 1 else sharing
        room = g.buffer_words // SCORES_SHARE // (self._rows * self._most_tiles * tile_words(g)) if tokens == 1 else 1
        together = max(count for count in range(1, max(room, 1) + 1)[:heads] if heads % count == 0)
        self._sequence, self._set, self._own = Axis(dram.sequences), Axis(heads // together), Axis(together)
        self._member = Axis(sharing if tokens > 1 else 1)
        self._first_head = _head_start(lowering, attention.cache, self._sequence, self._set * together)
        self._head = self._first_head + self._own * self._layout.head_bytes
        self._row = self._sequence * tokens, (self._set * together + self._own * 1) * sharing + self._member * 1
        self._size = (together, self._rows) if together > 1 else (self._rows, 1)
        """The softmax's tokens and heads."""
        digits = attention.query.digits
        self._scores = FloatView.new("scores", *self._size, self._most_tiles, g)
        self._weights = CodeView.new("weights", (*self._size, self._most_tiles), [0], digits, g, heads_adjacent=True)
        repeats = together * (lowering.key_blocks or min(dram.key_blocks(dram.context), USUAL_BLOCKS))
        block = dram.key_block
        self._weighing = ProductShape(
            self._rows, digits, self._layout.value_planes, block, 1, block, exact=True, repeats=repeats
        )

    def lower(self) -> None:
        lowering, output, b = self._lowering, self._attention.output, self._lowering.builder
        g, tiles = lowering.geometry, self._attention.query.heads * self._layout.value_planes
        means = FloatView.new("attention", lowering.rows, 1, tiles, g)
        ceilings = _load_ceilings(lowering) if lowering.dram.graph.causal or lowering.dram.graph.ordered else None
        with b.loop(self._sequence), b.loop(self._set), b.loop(self._member):
            value_scales = self._load_value_scales()
            self._score(ceilings)
            self._normalise(value_scales, None if self._attention.pair_bias is None else self._load_pair_bias())
            self._weigh(replace(means, head_stride=self._layout.value_planes * tile_words(g)))
        merged = Tensor("attention", tiles * g.cols)
        outputs = coded_outputs(recipes.coded(output, merged), lowering.codes[output], g)
        lowering.phase(*rowwise_job(Rows(lowering.rows, 1, merged.width, outputs, {merged: means}), g))

    def _of_query(self, view: View) -> View:
        """A product's rows, in a tensor with the query's tokens and heads."""
        own = view.at(*self._row)
        return own if self._lowering.tokens > 1 else own.over_heads()

    def _of_softmax(self, view: View) -> View:
        return view.at(self._own * 1).over_heads() if self._own.moves else view

    def _product(self, shape: ProductShape, operands: Operands) -> None:
        """Rows that are padding fall on those of a later head, or past the last."""
        g, output = self._lowering.geometry, operands.output
        output.area.size += (plan_product(shape, g).all_rows - shape.rows) * output.token_stride
        self._lowering.phase(product_job(shape, replace(operands, heads=self._own), g))

    def _load_value_scales(self) -> FloatView:
        lowering, g, heads = self._lowering, self._lowering.geometry, self._own.count
        view = FloatView.new("value scales", heads, 1, self._most_tiles, g)
        fields = float_pieces(g, (MORE_BLOCKS * 1 + 1) * (lowering.dram.key_block // g.cols))
        fields |= {"blocks": heads, "block_stride": self._layout.head_bytes, "block_words": view.token_stride}
        lowering.transfer(machine.Load, view.area, self._first_head + self._layout.value_scales, view.start, **fields)
        return view if heads > 1 else replace(view, token_stride=0)

    def _load_pair_bias(self) -> FloatView:
        lowering, g, positions = self._lowering, self._lowering.geometry, self._lowering.dram.positions
        view = FloatView.new("pair bias", *self._size, self._most_tiles, g)
        fields = float_pieces(g, lowering.key_blocks * lowering.dram.key_block // g.cols)
        fields |= {"blocks": self._rows, "block_stride": positions * FLOAT_BYTES, "block_words": view.token_stride}
        first_row = self._row[1] * positions + lowering.first
        address = first_row * (positions * FLOAT_BYTES) + lowering.dram.places[self._attention].start
        lowering.transfer(machine.Load, view.area, address, view.start, **fields)
        lowering.phase()
        return view

    def _score(self, ceilings: FloatView | None) -> None:
        dram, layout, cols = self._lowering.dram, self._layout, self._lowering.geometry.cols
        size = layout.key_planes * cols
        shape = replace(self._weighing, tiles=dram.key_block // cols, chunk=size, chunk_bytes=size)
        key_terms = dram.key_terms + self._sequence * (0 if dram.graph.causal else dram.positions * FLOAT_BYTES)
        query, scores = self._of_query(self._lowering.codes[self._attention.query]), self._of_softmax(self._scores)
        vectors = self._head + layout.key_scales, key_terms
        self._product(
            replace(shape, transposed=True, vectors=len(vectors), masked=ceilings is not None),
            Operands(query, scores, self._head, layout.plane_bytes, vectors, ceilings, more_tiles=MORE_BLOCKS * 1),
        )

    def _normalise(self, value_scales: FloatView, pair_bias: FloatView | None) -> None:
        lowering, g = self._lowering, self._lowering.geometry
        width = (lowering.key_blocks or 1) * lowering.dram.key_block
        scores, scales, bias = (Tensor(name, width) for name in ("scores", "value scales", "pair bias"))
        exponents = scores + bias if pair_bias else scores
        softmax = recipes.attention_weights(Codes("weights", (width,), digits=self._weights.digits), exponents, scales)
        views: dict[Formula, FloatView] = {scores: self._scores, scales: value_scales}
        views |= {bias: pair_bias} if pair_bias else {}
        more = None if lowering.key_blocks else MORE_BLOCKS * 1
        lowering.phase(
            *rowwise_job(Rows(*self._size, width, coded_outputs(softmax, self._weights, g), views, more=more), g)
        )

    def _weigh(self, means: FloatView) -> None:
        weights, values = self._of_softmax(self._weights), self._head + self._layout.values
        operands = Operands(
            weights, self._of_query(means), values, self._layout.plane_bytes, more_chunks=MORE_BLOCKS * 1
        )
        self._product(replace(self._weighing, grows_chunks=True), operands)


def attend(lowering: WideLowering, attention: Attend) -> None:
    _Attention(lowering, attention).lower()
