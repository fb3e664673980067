"""The array's chain mode. The sum that starts at place p of a strip's stream meets inputs p, p + 1, and so on."""

from gridbeat.npu.graph import Array
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.kernel import Fault, fits, inlined, kernel
from gridbeat.npu.sim.lanes import LANES, any_lane, as16, as32, load, store
from gridbeat.npu.sim.products import dot, pair
from gridbeat.npu.sim.state import Share, Sizes


@inlined
def _preload(i: Fields, g: Sizes, columns: Array, at: int, stream: Array, places: Array) -> int:
    """Puts the weights of the PEs that have any at the start of `stream`, notes their places, and counts them."""
    taps = 0
    for place in range(i.length):
        weights = as16(load(columns, at + place * g.cols)) - i.weight_zero
        if any_lane(weights):
            store(stream, taps * LANES, pair(weights, as16(0)))
            places[taps] = place * LANES
            taps += 1
    return taps


@kernel
def chain(
    i: Fields,
    g: Sizes,
    share: Share,
    rows_left: int,
    tiles_left: int,
    columns: Array,
    sums: Array,
    stream: Array,
    places: Array,
) -> None:
    groups = min(i.groups, tiles_left)
    if (g.chains == 0) | (i.length > g.rows):
        raise Fault("needs a longer chain than the array has")
    if (i.length != (i.kernel_rows - 1) * i.strip_width + i.kernel_columns) | (i.stride_x * i.stride_y == 0):
        raise Fault("has a length or a stride that does not suit its window")
    if not fits(i.weights, groups * i.length, g.column_bytes):
        raise Fault("reads weights outside the column memories")
    if not fits(i.accumulator, i.groups * i.rows * i.columns, g.accumulator_entries):
        raise Fault("writes outside the accumulators")
    strip_start = g.rows * LANES
    band_rows = (len(stream) - strip_start) // (i.strip_width * LANES)
    down = (i.strip_rows - i.kernel_rows) // i.stride_y + 1
    across = (i.strip_width - i.kernel_columns) // i.stride_x + 1
    band_outputs = (band_rows - i.kernel_rows) // i.stride_y + 1
    step = g.tiles_per_slot * g.cols
    for group in range(groups):
        for column in range(0, g.cols, LANES):
            taps = _preload(i, g, columns, (i.weights + group * i.length) * g.cols + column, stream, places)
            for twin in range(1 + i.interleaved):
                rows = min(down, min(i.rows, rows_left) - twin * i.twin_rows)
                # A strip too tall for the working space goes through it in bands.
                for first_row in range(0, rows, band_outputs):
                    height = min(rows - first_row, band_outputs)
                    y = i.y + share.y + twin * i.twin_y + first_row * i.stride_y
                    for strip in range(i.strips):
                        width = min(across, i.columns - strip * i.strip_outputs - twin * i.twin_columns)
                        if width <= 0:
                            break
                        x = i.x + twin * i.twin_x + strip * i.strip_inputs
                        source = i.source + group + twin * i.twin_source + first_row * i.stride_y * i.pitch
                        source += strip * i.strip_inputs * g.tiles_per_slot
                        left = max(-x, 0)
                        needed = min(i.width - x, (width - 1) * i.stride_x + i.kernel_columns)
                        to = strip_start
                        for row in range((height - 1) * i.stride_y + i.kernel_rows):
                            start, end = source + row * i.pitch, 0
                            if fits(y + row, 1, i.height):
                                end = min(i.width - x, (g.column_bytes - 1 - start) // g.tiles_per_slot + 1)
                                if start + left * g.tiles_per_slot < 0:
                                    end = 0
                                if max(left, end) < needed:
                                    raise Fault("reads outside the column memories")
                            for place in range(i.strip_width):
                                value = as32(0)
                                if (place >= left) & (place < end):
                                    value = as32(load(columns, start * g.cols + place * step + column)) - i.zero_point
                                store(stream, to, value)
                                to += LANES
                        entry = i.accumulator + (group * i.rows + first_row) * i.columns + strip * i.strip_outputs
                        entry += twin * i.twin_accumulator
                        if entry + (height - 1) * i.columns + width > g.accumulator_entries:
                            raise Fault("writes outside the accumulators")
                        for row in range(height):
                            for output in range(width):
                                to = (entry + row * i.columns + output) * g.padded_cols + column
                                at = strip_start + (row * i.stride_y * i.strip_width + output * i.stride_x) * LANES
                                total = load(sums, to) if i.keep > 0 else as32(0)
                                for tap in range(taps):
                                    total = total + dot(load(stream, at + places[tap]), load(stream, tap * LANES))
                                store(sums, to, total)
