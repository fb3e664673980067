"""4-bit weights: the order in which a column reads their bytes, and how it makes operands of them."""

import enum
from typing import Any

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.loops import Loops
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import drive, first_of, history, register, wire
from gridbeat.npu.circuit.pe import OPERAND
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.graph.floats import GROUP, MOST_GROUP_SCALE, NIBBLE


class Part(enum.IntEnum):
    """What a column's read is for. A `HIGH` nibble's byte has just been read, so the memory rests."""

    BYTE = 0
    SCALE = 1
    LOW = 2
    HIGH = 3


def parts_in_turn(m: Module, packed: Any, *, clear: Any, step: Any) -> Any:
    """The part that each `step` reads."""
    (number,) = Loops(m, "group", [1 + GROUP], clear=clear, step=step & packed).numbers
    return wire(
        m, first_of([(~packed, Part.BYTE), (number == 1, Part.SCALE), (number[0], Part.HIGH)], Part.LOW), "part"
    )


class Unpacker(wiring.Component):
    """A cycle after a `valid` read of a `part`, it takes the `byte`. If that holds a nibble, it is `unpacking`."""

    def __init__(self) -> None:
        inputs = {"valid": In(1), "part": In(Part), "byte": In(ELEMENT.bits)}
        super().__init__({**inputs, "unpacking": Out(1), "operand": Out(OPERAND)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        part, arrived = register(m, self.part, "part_read", when=self.valid), history(m, self.valid, 1, "arrived")[1]
        scale = register(m, self.byte[: MOST_GROUP_SCALE.bit_length()], "scale", when=arrived & (part == Part.SCALE))
        nibble = Mux(part == Part.HIGH, self.byte[NIBBLE.bits :], self.byte[: NIBBLE.bits]).as_signed()
        drive(m, self, unpacking=(part == Part.LOW) | (part == Part.HIGH), operand=nibble * scale)
        count("unpacked_weights", arrived & self.unpacking)
        return m
