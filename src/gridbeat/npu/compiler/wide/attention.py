"""Attention over a cache in DRAM: scores, their softmax and the weighted values, a few rows at a time in the buffer.

Only the blocks of keys up to the run's last token are read, so a causal mask's later ones cost nothing.
"""

from dataclasses import replace

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import Axis, Region, Value
from gridbeat.npu.compiler.wide.jobs import float_pieces, transfer
from gridbeat.npu.compiler.wide.lowering import MORE_BLOCKS, Lowering
from gridbeat.npu.compiler.wide.product import Operands, product_job
from gridbeat.npu.compiler.wide.product_plan import ProductShape, plan_product
from gridbeat.npu.compiler.wide.rowwise import Rows, coded_outputs, rowwise_job
from gridbeat.npu.compiler.wide.views import CodeView, FloatView, tile_words
from gridbeat.npu.graph.floats import FLOAT_BYTES
from gridbeat.npu.graph.wide import Attend, Cache, Codes, Tensor, recipes

USUAL_BLOCKS = 4
"""A plan serves every position, and is chosen for this many blocks of keys."""


def _head_start(lowering: Lowering, cache: Cache, sequence: Axis, head: Axis) -> Value:
    dram = lowering.dram
    return (sequence * cache.keys.heads + head * 1) * dram.caches[cache].head_bytes + dram.places[cache].at(
        lowering.round
    )


def remember(lowering: Lowering, cache: Cache) -> None:
    g, b, layout = lowering.geometry, lowering.builder, lowering.dram.caches[cache]
    sequence, head = Axis(lowering.dram.sequences), Axis(cache.keys.heads)
    start, position = _head_start(lowering, cache, sequence, head), lowering.position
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
                fields |= {"width": width, "length": lowering.tokens, "layer": lowering.layer}
                address = start + position * width + offset
                transfer(b, machine.Save, Region(view.area), g, address, buffer=buffer, **fields)
    lowering.step()


def _load_ceilings(lowering: Lowering) -> FloatView:
    """Each token's term of the causal mask."""
    g, dram, tokens = lowering.geometry, lowering.dram, lowering.tokens
    view = FloatView.new("mask", tokens, 1, 1, g)
    address = lowering.position * (g.cols * FLOAT_BYTES) + dram.token_terms
    fields = float_pieces(g, tokens) | {"buffer": view.start, "layer": lowering.layer}
    transfer(lowering.builder, machine.Load, Region(view.area), g, address, **fields)
    lowering.step()
    return view if tokens > 1 else replace(view, token_stride=0)


def attend(lowering: Lowering, attention: Attend) -> None:
    """A step's rows are the tokens of one head, or with one token, all the heads that share a head of the cache."""
    g, b, dram, tokens = lowering.geometry, lowering.builder, lowering.dram, lowering.tokens
    query, cache, layout = attention.query, attention.cache, dram.caches[attention.cache]
    sharing, block, more = query.heads // cache.keys.heads, dram.key_block, MORE_BLOCKS * 1
    sequence, head, member = Axis(dram.sequences), Axis(cache.keys.heads), Axis(sharing if tokens > 1 else 1)
    rows, size, most_tiles = tokens if tokens > 1 else sharing, layout.key_planes * g.cols, dram.positions // g.cols
    repeats, causal = min(dram.key_blocks(dram.context), USUAL_BLOCKS), dram.graph.causal
    scoring = ProductShape(rows, query.digits, block // g.cols, size, 1, size, exact=True, repeats=repeats)
    weighing = replace(scoring, tiles=layout.value_planes, chunk=block, chunk_bytes=block)
    scoring = replace(scoring, transposed=True, vectors=2, masked=causal)

    scores = FloatView.new("scores", plan_product(scoring, g).all_rows, 1, most_tiles, g)
    weights = CodeView.new("attention weights", (rows, 1, most_tiles), [0], query.digits, g)
    means = FloatView.new("attention", lowering.rows, 1, query.heads * layout.value_planes, g)
    ceilings = _load_ceilings(lowering) if causal else None
    row = sequence * tokens, head * sharing + member * 1
    own_query = lowering.codes[query].at(*row)
    own_means = replace(means, head_stride=layout.value_planes * tile_words(g)).at(*row)
    if tokens == 1:
        own_query, own_means = own_query.over_heads(), own_means.over_heads()
    # Rows that are padding fall on those of a later step, or past the last.
    means.area.size += (plan_product(weighing, g).all_rows - rows) * own_means.token_stride

    start = _head_start(lowering, cache, sequence, head)
    key_terms = dram.key_terms if causal else sequence * (dram.positions * FLOAT_BYTES) + dram.key_terms
    vectors = start + layout.key_scales, key_terms
    exponents, scales = Tensor("scores", block), Tensor("value scales", block)
    softmax = recipes.attention_weights(Codes("weights", (block,), digits=query.digits), exponents, scales)
    outputs, in_dram = coded_outputs(softmax, weights, g), start + layout.value_scales
    with b.loop(sequence), b.loop(head), b.loop(member):
        operands = Operands(own_query, scores, start, layout.plane_bytes, vectors, ceilings, more_tiles=more)
        lowering.step(product_job(scoring, operands, g))
        work = Rows(rows, 1, block, outputs, {exponents: scores}, {scales: in_dram}, more, most_tiles)
        lowering.step(rowwise_job(work, g))
        operands = Operands(weights, own_means, start + layout.values, layout.plane_bytes, more_chunks=more)
        lowering.step(product_job(weighing, operands, g))

    merged = Tensor("attention", query.heads * layout.value_planes * g.cols)
    outputs = coded_outputs(recipes.coded(attention.output, merged), lowering.codes[attention.output], g)
    lowering.step(rowwise_job(Rows(lowering.rows, 1, merged.width, outputs, {merged: means}), g))
