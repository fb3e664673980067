"""What all instructions share: fields with a width, register operands, and waits."""

import enum
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import DISPATCH, Duration

INSTRUCTION_BYTES = 64
OPCODE_BITS = 6
REGISTER_BITS = 5
LAG_BITS = 6
LAYER_BITS = 16
NO_WAIT = (1 << LAG_BITS) - 1

ROWS_DONE = 1
TILES_DONE = 2
"""The two registers with a fixed role (see `Share`). Register 0 is always zero, and all are zero at the start."""

BOOT_INSTRUCTIONS = 4
"""The control processor starts by running `Fetch(0, BOOT_INSTRUCTIONS)`, waiting for it, and going to instruction 0."""


class Engine(enum.IntEnum):
    """Each engine runs the instructions of its own queue in order. The last three exist in every processor."""

    DMA = 0
    FILL = 1
    COMPUTE = 2
    STORE = 3


QUEUE_DEPTH = {Engine.DMA: 64, Engine.FILL: 4, Engine.COMPUTE: 4, Engine.STORE: 8}
"""Instructions that have been dispatched and have not started."""


class Operand(NamedTuple):
    """A number plus a 32-bit register, as that was when the instruction was dispatched. Sums wrap at 32 bits."""

    offset: int = 0
    register: int = 0


class Waits(NamedTuple):
    """For each engine, how many of the instructions dispatched to it before this one may still be unfinished.

    With bit e of `landmarks` set, engine e must also have finished all up to its landmark (see `Begin`).
    """

    dma: int = NO_WAIT
    fill: int = NO_WAIT
    compute: int = NO_WAIT
    store: int = NO_WAIT
    landmarks: int = 0

    @property
    def lags(self) -> tuple[int, ...]:
        """By engine."""
        return self[: len(Engine)]


def unsigned(bits: int, default: int = 0) -> Any:
    return field(default=default, metadata={"bits": bits, "signed": False})


def positive(bits: int, default: int = 1) -> Any:
    """A count, of which the simulator refuses zero."""
    return field(default=default, metadata={"bits": bits, "signed": False, "positive": True})


def signed(bits: int, default: int = 0) -> Any:
    return field(default=default, metadata={"bits": bits, "signed": True})


def flag() -> Any:
    return unsigned(1, False)


def operand(bits: int) -> Any:
    """A register number and a signed offset of `bits`."""
    return field(default=Operand(), metadata={"bits": bits, "signed": True})


def several(item: type, most: int) -> Any:
    """A tuple of up to `most` of the dataclass `item`."""
    return field(default=(), metadata={"item": item, "most": most})


@dataclass(slots=True, kw_only=True, eq=False)
class Instruction:
    """The program means what it would if instructions ran one at a time; the waits make overlapping them safe.

    How long an instruction takes depends on its own constant fields alone, never on registers, shares or data.
    Counts are at least 1. Reading the buffer outside its size gives unspecified values, and so may unused channels.
    """

    opcode: ClassVar[int]
    engine: ClassVar[Engine | None] = None
    derived: ClassVar[dict[str, int]] = {}
    """The bits of each property that is encoded too, at the top of the word, to spare the circuit a multiplier."""
    waits: Waits = field(default=Waits())

    @classmethod
    def follows_closely(cls, previous: "type[Instruction]") -> bool:
        """Whether it may start as soon as its engine's `previous` is no longer busy, before that has finished."""
        return cls.engine is not Engine.COMPUTE

    def control_cycles(self) -> int:
        """From its dispatch to the earliest of the next instruction."""
        return DISPATCH

    def duration(self, geometry: Geometry) -> Duration:
        """On its engine."""
        return Duration(0, 0)

    def limits(self) -> tuple[int, int]:
        """The most rows and tiles that a processor takes."""
        return 1, 1

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        """What its energy is estimated from."""
        return {}
