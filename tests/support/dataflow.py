"""For each instruction, the cells that it writes, and those that it reads for the writes that matter.

The instructions are visited last to first. `memory.write(cells)` says which of those cells are read later on the way
to an output, and `memory.read(cells)` adds the cells that they were made from. A cell is a byte or an accumulator.
"""

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.machine.geometry import BIAS_BYTES, SETTING_BYTES, TABLE_ENTRIES


def grid(start, *loops):
    """Addresses of nested (count, stride) loops, outermost first."""
    addresses = np.asarray(start)
    for count, stride in loops:
        addresses = addresses[..., None] + np.arange(count) * stride
    return addresses


def inside(places, size):
    return (places >= 0) & (places < size)


def _transfer_cells(i, g):
    """By block, line, run, piece and byte: those of the pieces in DRAM, and those of their whole words."""
    runs = grid(i.dram, (i.blocks, i.block_stride), (i.lines, i.line_stride), (i.runs, i.run_stride))
    blocks, shape = grid(i.buffer, (i.blocks, i.block_words)), (i.lines, i.runs, i.length, i.words * g.word_bytes)
    words = grid(blocks * g.word_bytes, (np.prod(shape), 1)).reshape(i.blocks, *shape)
    return grid(runs, (i.length, i.width), (i.width, 1)), words


def load(i, g, dram, buffer):
    sources, targets = _transfer_cells(i, g)
    dram.read(sources[buffer.write(targets)[..., : i.width]])


def save(i, g, dram, buffer):
    targets, words = _transfer_cells(i, g)
    block, line, _, piece, byte = np.indices(targets.shape, sparse=True)
    left = (line < i.lines_left) & (piece < i.length_left) & (block * i.width + byte < i.bytes_left)
    left, sources = np.broadcast_to(left, targets.shape), words[..., : i.width]
    buffer.read(sources[left][dram.write(targets[left])])


def fill(i, g, processor, m):
    share = processor.share
    slots = grid(
        i.source + (share.source_0, share.source_1, share.source_2, share.target, 0)[i.share], (i.runs, i.run_stride)
    )
    sources = grid(grid(slots, (i.length, i.step)).ravel() * g.word_bytes, (g.slot_channels, 1))
    slot, channel = np.ogrid[: len(sources), : g.slot_channels]
    memory, entry = m.addends if i.into == machine.Memory.ADDENDS else m.columns, i.target + slot
    if i.into in (machine.Memory.SETTINGS, machine.Memory.BIASES):
        setting, part = np.divmod(slot, g.bias_slots if i.into == machine.Memory.BIASES else g.setting_slots)
        memory, entry = m.settings, (i.target + setting) * g.setting_slots + part
    cells = entry * g.slot_channels + channel
    if i.transpose:
        cells = i.target * g.slot_channels + channel * g.cols + slot
    if i.into == machine.Memory.TABLES:
        memory, sources = m.tables, sources[:, : g.table_step]
        cells = grid(i.target * TABLE_ENTRIES, (len(sources), g.table_step), (g.table_step, 1))
    m.buffer.read(sources[memory.write(cells)])


def _row_cells(g, rows, first, entries):
    return grid(first * g.slot_channels, (rows, g.row_entries * g.slot_channels), (entries * g.slot_channels, 1))


def gather(i, g, processor, m):
    share, pixels = processor.share, []
    address, x, y = i.source + share.source_0, i.x + share.x, i.y + share.y
    for _ in range(min(i.rows, processor.rows)):
        if x >= i.x_limit:
            address, x, y = address + i.wrap_words, x - i.x_limit, y + i.stride_y
        pixels.append((address, x, y))
        address, x = address + i.stride_x * g.slot_words, x + i.stride_x
    address, x, y = np.array(pixels).T
    window = (i.kernel_rows, i.kernel_row_stride), (i.taps, i.dilation_x * g.slot_words)
    sources = grid(grid(address, (i.planes, i.plane_stride), *window) * g.word_bytes, (g.slot_channels, 1))
    real_rows = inside(grid(y, (i.kernel_rows, i.dilation_y)), i.height)[:, None, :, None, None]
    real_taps = inside(grid(x + i.left, (i.taps, i.dilation_x)), i.width)[:, None, None, :, None]
    needed = m.rows.write(_row_cells(g, len(pixels), i.target, i.planes * i.kernel_rows * i.taps))
    m.buffer.read(sources[needed.reshape(sources.shape) & real_rows & real_taps])


def _columns(g, places):
    """Every column's cell at some bytes or entries."""
    return grid(places * g.cols, (g.cols, 1))


def store(i, g, processor, m):
    tiles, rows = min(i.planes * i.groups, processor.tiles), min(i.rows, processor.rows)
    tile, r, index, column = np.ogrid[:tiles, :rows, : i.inner, : g.cols]
    entry = i.accumulator + (tile * i.rows + r if i.spread else (tile * i.rows + r) * i.inner + index)
    slot = i.target + processor.share.target + tile // i.groups * i.plane_stride + r * i.row_stride
    channel = column + tile % i.groups * g.cols + processor.share.channel + i.channel_shift
    channel = channel - i.spread * index * i.channel_high
    targets = (slot + index * i.inner_stride) * g.word_bytes + channel + i.transpose * r
    written = np.broadcast_to((i.channel_low <= channel) & (channel < i.channel_high), targets.shape)
    needed = written.copy()
    needed[written] = m.buffer.write(targets[written])
    if i.per_channel or i.multiplier:
        m.sums.read(np.broadcast_to(entry * g.cols + column, needed.shape)[needed])
    _read_settings(i, g, m, needed.any(axis=(1, 2)))
    if i.looks_up and needed.any():
        m.tables.read(grid(i.table * TABLE_ENTRIES, (TABLE_ENTRIES, 1)))


def _read_settings(i, g, m, needed):
    """`needed` has a flag for each tile and column."""
    size = g.setting_slots * g.tiles_per_slot
    first = _columns(g, grid(i.setting * size, (len(needed), size)))[needed]
    m.settings.read(grid(first, ((0, BIAS_BYTES, SETTING_BYTES)[i.per_channel], g.cols)))


def add(i, g, processor, m):
    tile, r = np.ogrid[: min(i.tiles, processor.tiles), : min(i.rows, processor.rows)]
    cells = _columns(g, i.accumulator + tile * i.rows + r)
    needed = m.sums.write(cells)
    m.sums.read(cells[needed])
    plane, byte = np.divmod(tile + processor.share.channel // g.cols, g.tiles_per_slot)
    m.addends.read(_columns(g, (i.addend + plane * i.rows + r) * g.tiles_per_slot + byte)[needed])
    _read_settings(i, g, m, needed.any(axis=1))


def _results(i, g, processor, m, entries, tiles, rows, working=None):
    """Writes `entries`, whose tiles and rows are given, and says which cells of them matter."""
    cells = _columns(g, entries)[..., :working]
    needed = m.sums.write(cells)
    if needed[np.broadcast_to((tiles >= processor.tiles) | (rows >= processor.rows), entries.shape)].any():
        m.sums.complain("a result past the share's rows or tiles is used")
    if i.keep > 0:
        m.sums.read(cells[needed])
    return needed


def multiply(i, g, processor, m):
    entries = grid(i.accumulator, (i.tiles, i.rows * i.spacing), (i.rows, i.spacing))
    needed = _results(i, g, processor, m, entries, *np.ogrid[: i.tiles, : i.rows])
    starts = _row_cells(g, i.rows, i.row, 1)[needed.any(axis=(0, 2)), 0]
    whole_bytes = (i.planes - 1) * i.taps * g.slot_channels
    m.rows.read(grid(starts, (whole_bytes, 1)))
    entry, byte = np.divmod(i.first_byte + np.arange(i.last_channels), i.entry_bytes or g.slot_channels)
    taps = grid(starts + whole_bytes, (i.taps, i.tap_entries * g.slot_channels))
    m.rows.read(taps[..., None] + entry * g.slot_channels + byte)
    products = ((i.planes - 1) * g.slot_channels + i.last_channels) * i.taps
    first = _columns(g, grid(i.column, (i.tiles, i.tile_stride)))[needed.any(axis=1)]
    m.columns.read(grid(first, (products, i.column_step * g.cols)))


def _all_results(i, g, processor, m, working=None):
    group, r, c = np.ogrid[: i.groups, : i.rows, : i.columns]
    entries = i.accumulator + (group * i.rows + r) * i.columns + c
    return group, r, c, _results(i, g, processor, m, entries, group, r, working)


def _read_windows(i, g, m, needed, first, x, y, row_stride, dilation_y=1, dilation_x=1):
    """Each needed result has its window at byte `first` and pixel (`x`, `y`)."""
    cells = _columns(g, first)[needed]
    x, y = (np.broadcast_to(place[..., None], needed.shape)[needed] for place in (x, y))
    taps = grid(cells, (i.kernel_rows, row_stride * g.cols), (i.kernel_columns, dilation_x * g.slot_channels))
    real_rows = inside(grid(y, (i.kernel_rows, dilation_y)), i.height)
    real_columns = inside(grid(x, (i.kernel_columns, dilation_x)), i.width)
    m.columns.read(taps[real_rows[:, :, None] & real_columns[:, None, :]])


def chain_outputs(i):
    """The (twin, row, strip, place in the strip) of each sum that is an output."""
    down = (i.strip_rows - i.kernel_rows) // i.stride_y + 1
    across = (i.strip_width - i.kernel_columns) // i.stride_x + 1
    twin, r, strip, place = np.ogrid[: 1 + i.interleaved, :down, : i.strips, :across]
    in_rows = r + twin * i.twin_rows < i.rows
    return np.nonzero(in_rows & (strip * i.strip_outputs + place + twin * i.twin_columns < i.columns))


def chain(i, g, processor, m):
    twin, r, strip, place = chain_outputs(i)
    group = np.arange(i.groups)[:, None]
    entries = i.accumulator + (group * i.rows + r) * i.columns + strip * i.strip_outputs + place
    entries += twin * i.twin_accumulator
    if len(np.unique(entries)) < entries.size:
        m.sums.complain("an output comes twice")
    needed = _results(i, g, processor, m, entries, group, r + twin * i.twin_rows)
    across, down = strip * i.strip_inputs + place * i.stride_x, r * i.stride_y
    first = i.source + group + down * i.pitch + across * g.tiles_per_slot + twin * i.twin_source
    x, y = i.x + across + twin * i.twin_x, i.y + processor.share.y + down + twin * i.twin_y
    _read_windows(i, g, m, needed, first, x, y, i.pitch)
    m.columns.read(grid(_columns(g, grid(i.weights, (i.groups, i.length)))[needed.any(axis=1)], (i.length, g.cols)))


def pool(i, g, processor, m):
    group, r, c, needed = _all_results(i, g, processor, m)
    first = i.source + group + r * i.row_stride + c * i.stride_x * g.tiles_per_slot
    x, y = i.x + c * i.stride_x, i.y + processor.share.y + r * i.stride_y
    _read_windows(i, g, m, needed, first, x, y, i.kernel_row_stride, i.dilation_y, i.dilation_x)


def vector(i, g, processor, m):
    working = i.channels if i.activate and i.channels else g.cols
    group, r, c, needed = _all_results(i, g, processor, m, working)
    m.columns.read(_columns(g, i.source + group + r * i.row_stride + c * i.column_stride)[..., :working][needed])


def softmax(i, g, processor, m):
    """Every value that it reads is taken to matter, since it reaches the others through the maximum and the sum."""
    r, channel = np.ogrid[: min(i.rows, processor.rows), : i.channels]
    tile, column = np.divmod(channel, g.cols)
    cells = (i.accumulator + tile * i.rows + r) * g.cols + column
    if i.divide:
        m.sums.read(cells[m.sums.write(cells)])
    if i.exponentiate:
        m.sums.write(cells)
    if i.find_maximum or i.exponentiate:
        plane, group = np.divmod(tile, g.tiles_per_slot)
        m.columns.read((i.source + plane * i.plane_stride + r * g.tiles_per_slot + group) * g.cols + column)


TRANSFERS = {machine.Load: load, machine.Save: save}
ON_PROCESSORS = {
    **{machine.Fill: fill, machine.Gather: gather, machine.Store: store, machine.Add: add},
    **{
        machine.Multiply: multiply,
        machine.Chain: chain,
        machine.Pool: pool,
        machine.Vector: vector,
        machine.Softmax: softmax,
    },
}
