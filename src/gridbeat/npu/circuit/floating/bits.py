"""A float's fields, and the logic that takes them apart and puts them together."""

from typing import Any

from amaranth import Cat, Const, Mux, Value
from amaranth.lib.data import StructLayout
from amaranth.utils import ceil_log2

from gridbeat.npu.circuit.floating.pipeline import Pipeline
from gridbeat.npu.graph.floats import FRACTION_BITS, LARGEST_BITS, LEAST_BITS

FLOAT = StructLayout({"fraction": FRACTION_BITS, "exponent": 8, "negative": 1})
SIGNIFICAND_BITS = FRACTION_BITS + 1


def magnitude_of(value: Any) -> Any:
    return Value.cast(value)[:-1]


def significand_of(value: Any) -> Any:
    """With its leading one, unless it is zero."""
    return Cat(value.fraction, value.exponent.any())


def ordered(value: Any) -> Any:
    """A float's bits as a signed number that compares as the float does, and such a number as the float's bits."""
    bits = Value.cast(value)
    return Cat(Mux(bits[-1], ~bits[:-1], bits[:-1]), bits[-1]).as_signed()


def tidied(negative: Any, magnitude: Any) -> Any:
    """A float from the bits of its `magnitude`, whose exponent may be out of range on either side."""
    exponent = magnitude.shift_right(FRACTION_BITS)
    held = Mux(exponent > LARGEST_BITS >> FRACTION_BITS, LARGEST_BITS, magnitude)[: FLOAT.size - 1]
    return Mux(exponent < LEAST_BITS >> FRACTION_BITS, 0, Cat(held, negative))


def rounded(pipe: Pipeline, negative: Any, exponent: Any, normal: Any) -> Any:
    """The nearest float, ties to even. `normal` has its leading one at the top, or is zero. `exponent` is signed."""
    dropped, kept = normal[:-SIGNIFICAND_BITS], normal[-SIGNIFICAND_BITS:]
    up = dropped[-1] & (dropped[:-1].any() | kept[0])
    magnitude = pipe.wire(Cat(kept[:-1], exponent).as_signed() + up, "rounded")
    return Mux(kept[-1], tidied(negative, magnitude), 0)


def normalised(pipe: Pipeline, value: Any) -> tuple[Any, Any]:
    """`value` with its leading one moved to the top, and how far that is."""
    moves: list[Any] = []
    for places in (1 << bit for bit in reversed(range(ceil_log2(len(value))))):
        moves.insert(0, pipe.wire(~value[-places:].any(), f"empty{places}"))
        value = pipe.wire(Mux(moves[0], Cat(Const(0, places), value[:-places]), value), f"raised{places}")
    return value, Cat(*moves)


def lowered(pipe: Pipeline, value: Any, distance: Any) -> Any:
    """`value` >> `distance`, with its last bit set if any one was lost."""
    bits = ceil_log2(len(value))
    for bit in range(bits):
        kept = (1 << bit) + 1
        value = pipe.wire(Mux(distance[bit], Cat(value[:kept].any(), value[kept:]), value), f"lowered{bit}")
    return Mux(distance[bits:].any(), value.any(), value)
