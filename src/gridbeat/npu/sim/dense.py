"""The array's output-stationary mode."""

from gridbeat.npu.graph import Array
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel
from gridbeat.npu.sim.lanes import LANES, as16, load, store
from gridbeat.npu.sim.products import BLOCK_ROWS, OPERAND_STRIDE, add_products, pair, store_block, zero_block
from gridbeat.npu.sim.state import Sizes


@inlined
def _widen(operands: Array, to: int, rows: Array, at: int, count: int, zero_point: int) -> None:
    for byte in range(0, count, LANES):
        store(operands, to + byte, as16(load(rows, at + byte)) - zero_point)


@kernel
def multiply(
    i: Fields, g: Sizes, rows_left: int, tiles_left: int, rows: Array, columns: Array, sums: Array, operands: Array
) -> None:
    tiles, live_rows = min(i.tiles, tiles_left), min(i.rows, rows_left)
    products = ((i.planes - 1) * g.slot_channels + i.last_channels) * i.taps
    if (i.rows > g.rows) | (i.last_channels > g.slot_channels):
        raise Fault("has more rows than the array, or more channels than a slot")
    if not fits(i.row, i.planes * i.taps, g.row_entries):
        raise Fault("reads outside the row memories")
    if not fits(i.column, (tiles - 1) * i.tile_stride + (products - 1) * i.column_step + 1, g.column_bytes):
        raise Fault("reads outside the column memories")
    if not fits(i.accumulator, i.tiles * i.rows, g.accumulator_entries):
        raise Fault("writes outside the accumulators")
    partial_entries = i.taps if i.last_channels < g.slot_channels else 0
    whole_bytes = (i.planes * i.taps - partial_entries) * g.slot_channels
    step = i.column_step * g.cols
    for first_row in range(0, live_rows, BLOCK_ROWS):
        block_rows = min(live_rows - first_row, BLOCK_ROWS)
        for row in range(block_rows):
            to, at = row * OPERAND_STRIDE, (first_row + row) * g.row_stride + i.row * g.slot_channels
            _widen(operands, to, rows, at, whole_bytes, i.row_zero)
            for tap in range(partial_entries):
                packed, spaced = whole_bytes + tap * i.last_channels, whole_bytes + tap * g.slot_channels
                _widen(operands, to + packed, rows, at + spaced, i.last_channels, i.row_zero)
            operands[to + products] = 0  # completes the last pair of an odd number
        for tile in range(tiles):
            for column in range(0, g.cols, LANES):
                at = (i.column + tile * i.tile_stride) * g.cols + column
                block, last = zero_block(), at + (products - 1) * step
                for k in range(0, products, 2):
                    even, odd = as16(load(columns, at)), as16(load(columns, min(at + step, last)))
                    block = add_products(block, operands, k, pair(even - i.column_zero, odd - i.column_zero))
                    at += 2 * step
                to = (i.accumulator + tile * i.rows + first_row) * g.padded_cols + column
                store_block(sums, to, g.padded_cols, block, block_rows, i.keep > 0)
