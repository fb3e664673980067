"""The float units: map, reduce and emit, and filling their inboxes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gridbeat.npu.graph import Array
from gridbeat.npu.graph.arithmetic import ELEMENT, SUM
from gridbeat.npu.graph.floats import (
    CURVES,
    EVEN_ROOT_CURVE,
    EXP2_CURVE,
    EXPONENT_BIAS,
    FLOAT_BYTES,
    FRACTION_BITS,
    LARGEST,
    LARGEST_BITS,
    LEAST,
    LEAST_BITS,
    PLACE_BITS,
    RECIPROCAL_CURVE,
    STEP_BITS,
    TOTAL,
    Function,
    Join,
    Reduction,
    highest_code,
)
from gridbeat.npu.machine import Origin
from gridbeat.npu.machine.geometry import FLOAT_ENTRIES, TOTAL_ENTRIES
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.journal import note
from gridbeat.npu.sim.kernel import Fault, fits, inlined, intrinsic, kernel, wrapped
from gridbeat.npu.sim.state import Share, Sizes, State

HIGHEST_WHOLE, HIGHEST_CODES = SUM.highest, (0, highest_code(1), highest_code(2))
DIGIT_BITS, TOTAL_SPARE_BITS = ELEMENT.bits, 64 - TOTAL.bits
Units = tuple[Array, Array, Array, Array]
"""A processor's scratch, inbox and accumulators, and the host's room for a step's three values."""


@inlined
def float_units(state: State, processor: int) -> Units:
    return state.scratch[processor], state.inbox[processor], state.accumulators[processor], state.terms


@intrinsic
def _float_of(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, given: builder.bitcast(given[0], ir.FloatType())


@intrinsic
def _bits_of(typing: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda context, builder, _, given: builder.bitcast(given[0], ir.IntType(32))


@inlined
def _tidy(value: Any) -> Any:
    size = abs(value)
    held = value if size <= np.float32(LARGEST) else np.float32(-LARGEST if _bits_of(value) < 0 else LARGEST)
    return np.float32(0) if size < np.float32(LEAST) else held


@inlined
def _whole(value: Any, highest: int) -> Any:
    return np.int64(min(max(np.rint(np.float64(value)), -highest), highest))


@inlined
def _on_curve(curve: int, place: int, exponent: int) -> Any:
    segment, step = place >> STEP_BITS, place & (1 << STEP_BITS) - 1
    start = CURVES[curve, segment]
    significand = start + ((CURVES[curve, segment + 1] - start) * step >> STEP_BITS)
    return (exponent + EXPONENT_BIAS - 1 << FRACTION_BITS) + significand


@inlined
def _apply(function: int, value: Any) -> Any:
    bits: Any = np.int64(_bits_of(abs(value)))
    exponent, place = (bits >> FRACTION_BITS) - EXPONENT_BIAS, (bits & (1 << FRACTION_BITS) - 1)
    place >>= FRACTION_BITS - PLACE_BITS
    if function == Function.EXP2:
        fixed = _whole(np.float64(value) * (1 << PLACE_BITS), HIGHEST_WHOLE)
        bits = _on_curve(EXP2_CURVE, fixed & (1 << PLACE_BITS) - 1, fixed >> PLACE_BITS)
    elif function == Function.POWER:
        bits = bits + (1 << FRACTION_BITS) - 1 >> FRACTION_BITS << FRACTION_BITS
    elif bits == 0:
        bits = np.int64(LARGEST_BITS)
    elif function == Function.RECIPROCAL:
        bits = _on_curve(RECIPROCAL_CURVE, place, -1 - exponent)
    else:
        bits = _on_curve(EVEN_ROOT_CURVE + (exponent & 1), place, -1 - (exponent >> 1))
    if bits < LEAST_BITS:
        return np.float32(0)
    size = _float_of(np.int32(min(bits, LARGEST_BITS)))
    return -size if (function == Function.RECIPROCAL) & (value < 0) else size


@inlined
def _check_origin(i: Fields, origin: int, first: int, block: int, row: int, tile: int, sums: int) -> None:
    if origin == Origin.CONSTANT:
        if _bits_of(_tidy(_float_of(np.int32(first)))) != first:
            raise Fault("has a constant that is not a tidy float")
        return
    reach = (i.blocks - 1) * block + (i.rows - 1) * row + (i.tiles - 1) * tile + 1
    if not fits(first, reach, sums if origin == Origin.SUMS else FLOAT_ENTRIES):
        raise Fault("reads outside the float units' memories or the accumulators")


@kernel
def _check(i: Fields, g: Sizes) -> None:
    if not g.wide:
        raise Fault("needs a chip with npu.wide")
    if (i.join > Join.MINIMUM) | (i.channels > g.cols):
        raise Fault("has no such join, or more channels than there are columns")
    _check_origin(i, i.a_from, i.a, i.a_block, i.a_row, i.a_tile, g.accumulator_entries)
    _check_origin(i, i.b_from, i.b, i.b_block, i.b_row, i.b_tile, 0)
    _check_origin(i, i.c_from, i.c, i.c_block, i.c_row, i.c_tile, 0)


@kernel
def _take(g: Sizes, units: Units, to: int, origin: int, first: int, offset: int) -> None:
    scratch, inbox, sums, values = units
    if origin == Origin.CONSTANT:
        constant = _float_of(np.int32(first))
        for column in range(g.cols):
            values[to, column] = constant
    elif origin == Origin.SUMS:
        for column in range(g.cols):
            values[to, column] = sums[np.uint64((first + offset) * g.padded_cols + column)]
    else:
        memory = scratch if origin == Origin.SCRATCH else inbox
        for column in range(g.cols):
            values[to, column] = memory[first + offset, column]


@kernel
def _join(g: Sizes, values: Array, join: int) -> None:
    for column in range(g.cols):
        product, c = _tidy(values[0, column] * values[1, column]), values[2, column]
        extreme = max(product, c) if join == Join.MAXIMUM else min(product, c)
        values[0, column] = _tidy(product + c if join == Join.ADD else extreme)


@inlined
def _terms(i: Fields, g: Sizes, units: Units, block: int, row: int, tile: int) -> int:
    """Leaves a step's terms in the first line of the host's room, and gives the columns that count."""
    _take(g, units, 0, i.a_from, i.a, block * i.a_block + row * i.a_row + tile * i.a_tile)
    _take(g, units, 1, i.b_from, i.b, block * i.b_block + row * i.b_row + tile * i.b_tile)
    _take(g, units, 2, i.c_from, i.c, block * i.c_block + row * i.c_row + tile * i.c_tile)
    _join(g, units[3], i.join)
    return i.channels if (i.channels > 0) & (tile == i.tiles - 1) else g.cols


@inlined
def _check_unwritten(i: Fields, row: int, tile: int, written: int) -> None:
    """The circuit's pipeline may not yet have `written` those entries, from `target` on."""
    block, row = row // i.rows, row % i.rows
    for origin, entry in (
        (i.a_from, i.a + block * i.a_block + row * i.a_row + tile * i.a_tile),
        (i.b_from, i.b + block * i.b_block + row * i.b_row + tile * i.b_tile),
        (i.c_from, i.c + block * i.c_block + row * i.c_row + tile * i.c_tile),
    ):
        if (origin == Origin.SCRATCH) & (i.target <= entry) & (entry < i.target + written):
            raise Fault("reads what an earlier step of its own wrote")


@kernel
def map_terms(i: Fields, g: Sizes, units: Units) -> None:
    _check(i, g)
    if (i.function > Function.POWER) | (not fits(i.target, i.blocks * i.rows * i.tiles, FLOAT_ENTRIES)):
        raise Fault("has no such function, or writes outside the scratch")
    scratch, terms, entry = units[0], units[3], i.target
    for row in range(i.blocks * i.rows):
        for tile in range(i.tiles):
            _check_unwritten(i, row, tile, entry - i.target)
            counted = _terms(i, g, units, row // i.rows, row % i.rows, tile)
            if i.function != Function.NONE:
                for column in range(counted):
                    terms[0, column] = _apply(i.function, terms[0, column])
            for column in range(g.cols):
                scratch[entry, column] = terms[0, column] if column < counted else np.float32(0)
            entry += 1


@kernel
def reduce_terms(i: Fields, g: Sizes, units: Units, totals: Array) -> None:
    """A total is a sum, or the bits of a maximum."""
    _check(i, g)
    count, scratch, terms = i.blocks * i.rows, units[0], units[3]
    if not (fits(i.target, count, FLOAT_ENTRIES) & fits(i.total, count, TOTAL_ENTRIES)):
        raise Fault("writes outside the scratch or the totals")
    if i.reduction > Reduction.MAGNITUDE:
        raise Fault("has no such reduction")
    for row in range(count):
        total = totals[i.total + row] if i.keep > 0 else 0
        most = _float_of(np.int32(total)) if i.keep > 0 else np.float32(-LARGEST)
        for tile in range(i.tiles):
            _check_unwritten(i, row, tile, row)
            for column in range(_terms(i, g, units, row // i.rows, row % i.rows, tile)):
                if i.reduction == Reduction.SUM:
                    total += _whole(terms[0, column], HIGHEST_WHOLE)
                else:
                    most = max(most, abs(terms[0, column]) if i.reduction == Reduction.MAGNITUDE else terms[0, column])
        total = total << TOTAL_SPARE_BITS >> TOTAL_SPARE_BITS
        totals[i.total + row] = total if i.reduction == Reduction.SUM else _bits_of(most)
        for column in range(g.cols):
            scratch[i.target + row, column] = np.float32(total) if i.reduction == Reduction.SUM else most


@inlined
def _write_floats(g: Sizes, terms: Array, buffer: Array, start: int, journal: Array) -> None:
    to, room = start, g.slot_channels
    for column in range(g.cols):
        for byte in range(FLOAT_BYTES):
            buffer[np.uint64(to)] = _bits_of(terms[0, column]) >> 8 * byte
            to, room = to + 1, room - 1
            if room == 0:
                note(journal, start, to)
                start += g.slot_words * g.word_bytes
                to, room = start, g.slot_channels
    if to > start:
        note(journal, start, to)


@inlined
def _write_codes(g: Sizes, terms: Array, digits: int, buffer: Array, start: int, journal: Array) -> None:
    lowest = start + (digits - 1) * g.slot_words * g.word_bytes
    for column in range(g.cols):
        code = _whole(terms[0, column], HIGHEST_CODES[digits])
        buffer[start + column] = code - np.int8(code) >> DIGIT_BITS
        buffer[lowest + column] = code
    note(journal, start, start + g.cols)
    note(journal, lowest, lowest + g.cols)


@kernel
def emit(i: Fields, g: Sizes, share: Share, units: Units, buffer: Array, journal: Array) -> None:
    _check(i, g)
    if i.digits >= len(HIGHEST_CODES):
        raise Fault("has too many digits")
    terms, words = units[3], (i.digits if i.digits else g.float_slots) * g.slot_words
    for block in range(i.blocks):
        for row in range(i.rows):
            for tile in range(i.tiles):
                for column in range(_terms(i, g, units, block, row, tile), g.cols):
                    terms[0, column] = 0
                offset = block * i.block_stride + row * i.row_stride + tile * i.tile_stride
                address = wrapped(i.target + share.target + offset)
                if not fits(address, words, g.buffer_words):
                    raise Fault("writes outside the buffer")
                if i.digits:
                    _write_codes(g, terms, i.digits, buffer, address * g.word_bytes, journal)
                else:
                    _write_floats(g, terms, buffer, address * g.word_bytes, journal)


@kernel
def fill_inbox(i: Fields, g: Sizes, source: int, buffer: Array, inbox: Array) -> None:
    tiles, entry = i.length // g.float_slots, i.target
    if (not g.wide) | (i.length % g.float_slots != 0):
        raise Fault("needs a chip with npu.wide, and runs of whole float tiles")
    if not fits(entry, i.runs * tiles, FLOAT_ENTRIES):
        raise Fault("writes outside the inboxes")
    for run in range(i.runs):
        for tile in range(tiles):
            address, at, left = source + run * i.run_stride + tile * g.float_slots * i.step, 0, 0
            for column in range(g.cols):
                bits = 0
                for byte in range(FLOAT_BYTES):
                    if left == 0:
                        at = min(address & 0xFFFFFFFF, g.buffer_words - g.slot_words) * g.word_bytes
                        address, left = address + i.step, g.slot_channels
                    bits |= (buffer[np.uint64(at)] & 255) << 8 * byte
                    at, left = at + 1, left - 1
                inbox[entry, column] = _tidy(_float_of(np.int32(bits)))
            entry += 1
