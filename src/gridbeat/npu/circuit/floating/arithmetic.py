"""Products, joins, and conversions between floats and whole numbers, as `graph/floats.py` defines them."""

from typing import Any

from amaranth import Cat, Const, Mux, signed

from gridbeat.npu.circuit.floating.bits import FLOAT, lowered, magnitude_of, normalised, rounded, significand_of
from gridbeat.npu.circuit.floating.pipeline import Operator, Pipeline
from gridbeat.npu.graph.arithmetic import SUM
from gridbeat.npu.graph.floats import EXPONENT_BIAS, PLACE_BITS, Join

GUARD_BITS = 3
"""Below a significand in a sum: enough to round it as the exact sum would be."""


class Converter(Operator):
    """The float nearest to a `whole` number of so many `bits`."""

    latency = 3

    def __init__(self, bits: int) -> None:
        super().__init__(FLOAT, whole=signed(bits))

    def work(self, pipe: Pipeline) -> Any:
        negative, size = pipe.clock(negative=self.whole[-1], size=abs(self.whole))
        normal, zeros = normalised(pipe, size)
        negative, normal, zeros = pipe.clock(negative=negative, normal=normal, zeros=zeros)
        return rounded(pipe, negative, EXPONENT_BIAS + len(normal) - 1 - zeros, normal)


class Multiplier(Operator):
    """`a` times `b`."""

    latency = 2

    def __init__(self) -> None:
        super().__init__(FLOAT, a=FLOAT, b=FLOAT)

    def work(self, pipe: Pipeline) -> Any:
        a, b = self.a, self.b
        negative, exponent, product = pipe.clock(
            negative=a.negative ^ b.negative,
            exponent=a.exponent + b.exponent - EXPONENT_BIAS,
            product=significand_of(a) * significand_of(b),
        )
        normal = pipe.wire(Mux(product[-1], product, Cat(0, product[:-1])), "normal")
        return rounded(pipe, negative, exponent + product[-1], normal)


class Joiner(Operator):
    """`a` `join` `b`. For a maximum or a minimum, it adds zero to the one that wins."""

    latency = 4

    def __init__(self) -> None:
        super().__init__(FLOAT, a=FLOAT, b=FLOAT, join=Join)

    def work(self, pipe: Pipeline) -> Any:
        a, b, adds = self.a, self.b, self.join == Join.ADD
        larger, differ = pipe.wire(magnitude_of(a) > magnitude_of(b), "larger"), a.negative ^ b.negative
        above = Mux(differ, b.negative, larger ^ a.negative)
        leads = pipe.wire(Mux(adds, larger, above ^ (self.join == Join.MINIMUM)), "leads")
        first, second, distance, subtracts = pipe.clock(
            first=Mux(leads, a, b),
            second=Mux(adds, Mux(leads, significand_of(b), significand_of(a)), 0),
            distance=Mux(leads, a.exponent - b.exponent, b.exponent - a.exponent)[: len(a.exponent)],
            subtracts=differ,
        )
        first = FLOAT(first)
        own = significand_of(first).shift_left(GUARD_BITS)
        other = pipe.wire(lowered(pipe, second.shift_left(GUARD_BITS), distance), "aligned", len(own) + 1)
        total = (own + Mux(subtracts, ~other, other) + subtracts)[: len(other)]
        negative, exponent, total = pipe.clock(negative=first.negative, exponent=first.exponent, total=total)
        normal, zeros = normalised(pipe, total)
        return rounded(pipe, *pipe.clock(negative=negative, exponent=exponent + 1 - zeros, normal=normal))


class Rounder(Operator):
    """The whole number nearest to `value`, or if `fine` to 2 ** `PLACE_BITS` times that, as far as a sum reaches."""

    latency = 2

    def __init__(self) -> None:
        super().__init__(signed(SUM.bits), value=FLOAT, fine=1)

    def work(self, pipe: Pipeline) -> Any:
        value, top = self.value, EXPONENT_BIAS + SUM.bits - 2
        distance = pipe.wire(Mux(self.fine, top - PLACE_BITS, top) - value.exponent, "distance")
        # Two more bits tell a half, and anything less.
        highest, significand = Const(SUM.highest << 2), significand_of(value)
        size = lowered(pipe, significand.shift_left(len(highest) - len(significand)), distance[:-1])
        negative, size = pipe.clock(negative=value.negative, size=Mux(distance[-1], highest, size))
        up, whole = size[1] & (size[0] | size[2]), Cat(size[2:], 0)
        return (Mux(negative, ~whole, whole) + (up ^ negative))[: SUM.bits]
