"""Instructions that turn local memories into accumulators: the array's two modes, and the vector unit.

Addresses in a column's memory count bytes here; byte g of entry e is at e * tiles_per_slot + g. Sums wrap at 32 bits.
Where `keep` is above zero, a result joins the accumulator's value; otherwise it replaces it. The accumulators of
tiles and rows past those that the share has left end up unspecified.
"""

from dataclasses import dataclass

from gridbeat.npu.machine.base import Engine, Instruction, Operand, flag, operand, signed, unsigned


@dataclass(slots=True, kw_only=True, eq=False)
class Multiply(Instruction):
    """Output-stationary tiles: each of `tiles` takes max(K, array rows) cycles, and drains under the next.

    A row's K operands are its entries from `row` on: `planes` times `taps` entries, all bytes of each but only
    `last_channels` in the last plane. Operand k of a column in tile t is at `column` + t * `tile_stride` +
    k * `column_step`. Row r's sum of (row - `row_zero`) * (column - `column_zero`) is added to entry
    `accumulator` + t * `rows` + r, for r below `rows`.
    """

    opcode = 10
    engine = Engine.COMPUTE
    row: Operand = operand(18)
    planes: int = unsigned(12, 1)
    taps: int = unsigned(17, 1)
    last_channels: int = unsigned(10, 1)
    column: Operand = operand(18)
    column_step: int = unsigned(4, 1)
    tiles: int = unsigned(15, 1)
    tile_stride: int = unsigned(17)
    rows: int = unsigned(10, 1)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    row_zero: int = signed(8)
    column_zero: int = signed(8)

    def products(self, slot_channels: int) -> int:
        """K."""
        return ((self.planes - 1) * slot_channels + self.last_channels) * self.taps


@dataclass(slots=True, kw_only=True, eq=False)
class Columnwise(Instruction):
    """Every column works on its own channel, for each of `groups` tiles of a slot, and gives `rows` x `columns`.

    Group g's input starts at byte `source` + g. Its output (r, c) is entry
    `accumulator` + (g * `rows` + r) * `columns` + c.
    """

    engine = Engine.COMPUTE
    source: Operand = operand(18)
    groups: int = unsigned(4, 1)
    rows: int = unsigned(15, 1)
    columns: int = unsigned(15, 1)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    zero_point: int = signed(8)


@dataclass(slots=True, kw_only=True, eq=False)
class Windowed(Columnwise):
    """The input at `source` is pixel (`x`, `y` + the share's y), and the next in x is one entry on.

    Pixels outside `width` x `height` count for nothing. Output (r, c) has its window of `kernel_rows` x
    `kernel_columns` at (c * `stride_x`, r * `stride_y`) from there.
    """

    x: Operand = operand(18)
    y: Operand = operand(18)
    width: int = unsigned(23)
    height: int = unsigned(23)
    kernel_rows: int = unsigned(16, 1)
    kernel_columns: int = unsigned(16, 1)
    stride_x: int = unsigned(13, 1)
    stride_y: int = unsigned(13, 1)


@dataclass(slots=True, kw_only=True, eq=False)
class Chain(Windowed):
    """Depthwise convolution with each column as a chain of `length` PEs. Input rows are `pitch` bytes apart.

    For each group, `length` weights from byte `weights` + g * `length` go in first, less `weight_zero`: kernel rows
    padded to `strip_width`. Then `strips` strips of `strip_rows` x `strip_width` inputs, less `zero_point`, go in row
    by row, one in two cycles. Strip s starts at output column s * `strip_outputs`, which is input column
    s * `strip_inputs`. A sum is an output if its window lies in its strip, on the strides, and inside `rows` x
    `columns`.

    If `interleaved`, the other cycles carry a twin of each strip, `twin_rows` and `twin_columns` outputs further:
    that is `twin_y` and `twin_x` inputs, `twin_source` bytes and `twin_accumulator` entries. No output comes twice.
    """

    opcode = 11
    pitch: int = unsigned(17)
    weights: Operand = operand(18)
    weight_zero: int = signed(8)
    length: int = unsigned(10, 1)
    strips: int = unsigned(15, 1)
    strip_rows: int = unsigned(16, 1)
    strip_width: int = unsigned(16, 1)
    strip_outputs: int = unsigned(15, 1)
    strip_inputs: int = unsigned(16, 1)
    interleaved: bool = flag()
    twin_rows: int = unsigned(14)
    twin_columns: int = unsigned(14)
    twin_y: int = unsigned(16)
    twin_x: int = unsigned(16)
    twin_source: int = unsigned(16)
    twin_accumulator: int = unsigned(14)


@dataclass(slots=True, kw_only=True, eq=False)
class Pool(Windowed):
    """The sum or `maximum` of x - `zero_point` over each window, one tap a cycle; `keep` joins in the same way.

    Taps are `dilation_x` entries and `dilation_y` rows apart. In bytes, output rows are `row_stride` apart and kernel
    rows `kernel_row_stride`. The maximum of no taps is -256.
    """

    opcode = 12
    dilation_x: int = unsigned(13, 1)
    dilation_y: int = unsigned(13, 1)
    row_stride: int = unsigned(17)
    kernel_row_stride: int = unsigned(17)
    maximum: bool = flag()


@dataclass(slots=True, kw_only=True, eq=False)
class Vector(Columnwise):
    """One term of an elementwise layer, from the byte at r * `row_stride` + c * `column_stride`.

    The term is clamp(rescale((x - `zero_point`) << 20, `multiplier`, `shift`, twice) + `offset`, `low`, `high`), with
    a shift of 31 or more. With `activate` it then goes through the activation unit in `mode`, and takes
    `activation_steps` cycles and not one. `keep` joins it by `merge`: add, subtract, maximum, or multiply, which
    takes the low 18 bits of each factor as signed.
    """

    opcode = 13
    row_stride: int = unsigned(17)
    column_stride: int = unsigned(17)
    multiplier: int = signed(32)
    shift: int = unsigned(6, 31)
    offset: int = signed(30)
    low: int = signed(30)
    high: int = signed(30)
    activate: bool = flag()
    mode: int = unsigned(3)
    alpha: int = signed(18)
    merge: int = unsigned(2)


@dataclass(slots=True, kw_only=True, eq=False)
class Softmax(Instruction):
    """For each of `rows` pixels in turn, the chosen passes over its `channels`, a channel a cycle on one unit.

    Channel c of pixel r, in tile t = c // cols, is in column c % cols: at byte `source` + t // tiles_per_slot *
    `plane_stride` + r * tiles_per_slot + t % tiles_per_slot, and at entry `accumulator` + t * `rows` + r.
    Unless `keep` is above zero, each pixel starts with a maximum of -128 and a sum of 0.

    `find_maximum` raises the maximum. `exponentiate` writes the unit's numerator, at a maximum of 0, of
    max(rescale((x - maximum) << 20, `multiplier`, `shift`, twice), -32768), and with `add_up` adds it to the sum.
    `divide` replaces each entry with the unit's quotient of it and the sum.
    """

    opcode = 14
    engine = Engine.COMPUTE
    source: Operand = operand(18)
    plane_stride: int = unsigned(17)
    rows: int = unsigned(15, 1)
    channels: int = unsigned(23, 1)
    accumulator: Operand = operand(16)
    keep: Operand = operand(8)
    find_maximum: bool = flag()
    exponentiate: bool = flag()
    add_up: bool = flag()
    divide: bool = flag()
    multiplier: int = signed(32)
    shift: int = unsigned(6, 31)
