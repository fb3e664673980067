"""Instructions that use a processor's ports to the buffer: one that reads, and one that writes."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import Engine, Instruction, Operand, flag, operand, signed, unsigned


@dataclass(slots=True, kw_only=True, eq=False)
class Fill(Instruction):
    """Copies `runs` of `length` slots into the column memories, from entry `target` on.

    Slot i of run r is at `source` + the share's source number `share` + r * `run_stride` + i * `step`.
    Column j takes byte t * cols + j of a slot as byte t of its entry. With `parameters`, the bytes go to the
    requantisers' settings instead: every `parameter_slots` slots make one, from setting `target` on.
    """

    opcode = 7
    engine = Engine.FILL
    source: Operand = operand(32)
    share: int = unsigned(2)
    runs: int = unsigned(17, 1)
    run_stride: int = signed(32)
    length: int = unsigned(17, 1)
    step: int = signed(32)
    target: Operand = operand(18)
    parameters: bool = flag()


@dataclass(slots=True, kw_only=True, eq=False)
class Gather(Instruction):
    """Puts the window of one output pixel into each of min(`rows`, rows left) row memories.

    Row 0's pixel is at (`source`, `x`, `y`) plus the share's (source_0, x, y). Each next row's is `stride_x` further
    in x, and as many slots in the address. Where x reaches `x_limit`, in row 0 too, the pixel wraps: x falls by
    `x_limit`, y rises by `stride_y` and the address by `wrap_words`.

    For each plane p, kernel row k and tap t, in that order, the next entry from `target` on gets the slot at
    address + p * `plane_stride` + k * `kernel_row_stride` + t * `dilation_x` slots. It gets `zero_point` in every byte
    if (x + `left` + t * `dilation_x`, y + k * `dilation_y`) is outside `width` x `height`.

    The port reads each (p, k) as one run of `span` slots, and the rows take their taps from it as it passes. A row
    starts `stride_x` slots after the row before, or `wrap_gap` slots if it wrapped. In that case the run also jumps by
    `skip` words, whole rotations, which is 0 unless the row before has all its taps by then.
    """

    opcode = 8
    engine = Engine.FILL
    source: Operand = operand(32)
    target: Operand = operand(18)
    rows: int = unsigned(10, 1)
    planes: int = unsigned(12, 1)
    plane_stride: int = unsigned(30)
    kernel_rows: int = unsigned(10, 1)
    kernel_row_stride: int = unsigned(26)
    taps: int = unsigned(10, 1)
    x: Operand = operand(2)
    y: Operand = operand(24)
    left: Operand = operand(24)
    x_limit: int = unsigned(23)
    width: int = unsigned(23)
    height: int = unsigned(23)
    stride_x: int = unsigned(13, 1)
    stride_y: int = unsigned(13, 1)
    dilation_x: int = unsigned(13, 1)
    dilation_y: int = unsigned(13, 1)
    span: int = unsigned(24, 1)
    wrap_words: int = signed(28)
    wrap_gap: int = unsigned(18, 1)
    skip: int = signed(28)
    zero_point: int = signed(8)


@dataclass(slots=True, kw_only=True, eq=False)
class Store(Instruction):
    """Requantises accumulators, from entry `accumulator` on, and writes a slot's worth of each to the buffer.

    The loops are plane p, group g, row r and inner index i. Tile t = p * `groups` + g. Each round takes the next
    entry, or with `spread`, each row does. Rounds of tiles or rows past those left write nothing.

    A round writes the slot at `target` + the share's target + p * `plane_stride` + r * `row_stride` +
    i * `inner_stride`. Column j has the channel c = j + g * cols + the share's channel + `channel_shift`, less
    i * `channel_high` with `spread`. It is written if `channel_low` <= c < `channel_high`: to byte c of the slot,
    or with `transpose` to byte c + r.

    A value is clamp(rescale(int32(sum + bias), multiplier, shift, `rounding`) + `zero_point`, `low`, `high`). With
    `per_channel`, bias, multiplier and shift are the column's setting number `parameter` + t.
    """

    opcode = 9
    engine = Engine.STORE
    accumulator: Operand = operand(16)
    target: Operand = operand(32)
    planes: int = unsigned(15, 1)
    plane_stride: int = signed(32)
    groups: int = unsigned(4, 1)
    rows: int = unsigned(15, 1)
    row_stride: int = signed(32)
    inner: int = unsigned(15, 1)
    inner_stride: int = signed(32)
    spread: bool = flag()
    transpose: bool = flag()
    channel_shift: int = signed(11)
    channel_low: int = unsigned(10)
    channel_high: int = unsigned(10)
    per_channel: bool = flag()
    parameter: Operand = operand(8)
    bias: int = signed(32)
    multiplier: int = signed(32)
    shift: int = unsigned(6)
    rounding: int = unsigned(2)
    zero_point: int = signed(8)
    low: int = signed(8, -128)
    high: int = signed(8, 127)
