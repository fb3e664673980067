"""Instructions of the control processor itself, and of the DMA engine."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import REGISTER_BITS, Engine, Instruction, Operand, flag, operand, signed, unsigned

UPDATES_PER_STEP = 6


@dataclass(slots=True, kw_only=True, eq=False)
class Wait(Instruction):
    """Holds the control processor until its waits are met; the next instruction is read only after that.

    No other control instruction waits. `mark` ends a layer, and `halt` the program.
    """

    opcode = 0
    mark: bool = flag()
    halt: bool = flag()


@dataclass(slots=True, kw_only=True, eq=False)
class Assign(Instruction):
    """Sets one processor's share of the work, for the instructions dispatched from now on.

    All processors run every fill, compute and store instruction, each on its share. One with no rows left
    (`rows` - r1) or no tiles left (`tiles` - r2) is gated: it reads, computes and writes nothing.
    The other fields are added to the addresses and coordinates of instructions.
    """

    opcode = 1
    processor: int = unsigned(8)
    rows: int = signed(32)
    tiles: int = signed(32)
    x: int = signed(24)
    y: int = signed(24)
    source_0: int = signed(32)
    source_1: int = signed(32)
    source_2: int = signed(32)
    target: int = signed(32)
    channel: int = unsigned(10)


@dataclass(slots=True, eq=False)
class Update:
    """target = source + amount. With a `limit`, carry = (that >= limit), and a carry takes `limit` off again.

    An update `on_carry` is skipped unless the last one with a limit carried.
    """

    target: int = unsigned(REGISTER_BITS)
    source: int = unsigned(REGISTER_BITS)
    amount: int = signed(32)
    limit: int = unsigned(31)
    on_carry: bool = flag()


@dataclass(slots=True, kw_only=True, eq=False)
class Step(Instruction):
    """Makes its updates of registers in order, one a cycle. If it `closes` a repeat, the next round then begins."""

    opcode = 2
    closes: bool = flag()
    updates: tuple[Update, ...] = ()


@dataclass(slots=True, kw_only=True, eq=False)
class Repeat(Instruction):
    """Runs the instructions up to the step that closes it `count` times."""

    opcode = 3
    count: int = unsigned(32, 1)


@dataclass(slots=True, kw_only=True, eq=False)
class Fetch(Instruction):
    """Copies `count` instructions from the start of DRAM into the program memory, which is a ring. Both are even."""

    opcode = 4
    engine = Engine.DMA
    first: int = unsigned(24)
    count: int = unsigned(17, 2)


@dataclass(slots=True, kw_only=True, eq=False)
class Transfer(Instruction):
    """`blocks` of `runs` of `length` words: adjacent in the buffer, at strides in DRAM.

    Each run takes `beats` DRAM beats, from the one that holds its first word; what they cover beside it is ignored.
    """

    engine = Engine.DMA
    dram: Operand = operand(32)
    buffer: Operand = operand(32)
    length: int = unsigned(30, 1)
    beats: int = unsigned(30, 1)
    runs: int = unsigned(20, 1)
    run_stride: int = signed(32)
    blocks: int = unsigned(20, 1)
    block_stride: int = signed(32)


@dataclass(slots=True, kw_only=True, eq=False)
class Load(Transfer):
    """DRAM to the buffer."""

    opcode = 5


@dataclass(slots=True, kw_only=True, eq=False)
class Save(Transfer):
    """The buffer to DRAM. It writes the first `length_left` words of `runs_left` runs of `blocks_left` blocks.

    Those three may be negative or past the counts. The other beats are sent with no byte enabled.
    """

    opcode = 6
    length_left: Operand = operand(32)
    runs_left: Operand = operand(32)
    blocks_left: Operand = operand(32)
