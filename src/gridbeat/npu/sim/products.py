"""Multiply-adds of lanes, two 16-bit products at a time: most hosts have one instruction for that."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features

from gridbeat.npu.sim.kernel import intrinsic
from gridbeat.npu.sim.lanes import LANES, Lanes, broadcast, pointer, shuffle, vector

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or get_host_cpu_features()
BLOCK_ROWS = 16 if "+avx512bw" in _FEATURES else 4
"""Rows whose sums stay in the host's registers, which on most hosts are a half or a quarter as wide as the lanes."""
MAX_PRODUCTS = 1 << 16
"""The bytes of the largest row memory."""
OPERAND_STRIDE = MAX_PRODUCTS + 2 * LANES
"""Between the rows of a block's operands, with enough to spare to spread them over cache sets."""

_BLOCK = types.UniTuple(Lanes(32), BLOCK_ROWS)


def _dot(builder: Any, first: Any, second: Any) -> Any:
    halves = [builder.bitcast(pairs, vector(16, 2 * LANES)) for pairs in (first, second)]
    products = builder.mul(*(builder.sext(half, vector(32, 2 * LANES)) for half in halves))
    return builder.add(*(shuffle(builder, products, products, list(range(odd, 2 * LANES, 2))) for odd in (0, 1)))


@intrinsic
def pair(typing: Any, first: Any, second: Any) -> Any:
    """Two 16-bit values in each 32-bit lane."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        order = [lane + side for lane in range(LANES) for side in (0, LANES)]
        return builder.bitcast(shuffle(builder, given[0], given[1], order), vector(32))

    return Lanes(32)(Lanes(16), Lanes(16)), emit


@intrinsic
def dot(typing: Any, first: Any, second: Any) -> Any:
    """In each lane, the sum of the two products of its pairs."""
    return Lanes(32)(Lanes(32), Lanes(32)), lambda context, builder, _, given: _dot(builder, *given)


@intrinsic
def zero_block(typing: Any) -> Any:
    return _BLOCK(), lambda context, *_: context.get_constant_null(_BLOCK)


@intrinsic
def add_products(typing: Any, block: Any, operands: Any, at: Any, weights: Any) -> Any:
    """Adds to each row of a block the `dot` of `weights` with that row's 16-bit operands `at` and `at` + 1."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        sums = given[0]
        for row in range(BLOCK_ROWS):
            place = builder.add(given[2], given[2].type(row * OPERAND_STRIDE))
            both = builder.load(pointer(context, builder, operands, given[1], place, ir.IntType(32)), align=2)
            products = _dot(builder, broadcast(builder, both), given[3])
            sums = builder.insert_value(sums, builder.add(builder.extract_value(sums, row), products), row)
        return sums

    return _BLOCK(_BLOCK, operands, types.intp, Lanes(32)), emit


@intrinsic
def store_block(typing: Any, sums: Any, at: Any, stride: Any, block: Any, rows: Any, keep: Any) -> Any:
    """Writes the first `rows` of a block `stride` apart, or with `keep` adds them to what is there."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        array, place, step, values, count, adding = given
        for row in range(BLOCK_ROWS):
            with builder.if_then(builder.icmp_signed(">", count, count.type(row)), likely=True):
                entry = pointer(context, builder, sums, array, place, vector(32))
                before = builder.select(adding, builder.load(entry, align=4), vector(32)(None))
                builder.store(builder.add(before, builder.extract_value(values, row)), entry, align=4)
            place = builder.add(place, step)

    return types.void(sums, types.intp, types.intp, _BLOCK, types.intp, types.boolean), emit
