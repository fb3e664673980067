"""`fixedpoint.rescale` as a circuit: each rounding is one addition to the product, and then a shift."""

from typing import Any

from amaranth import Const, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.fixedpoint import Rounding
from gridbeat.npu.circuit.array import SUM
from gridbeat.npu.circuit.parts import clamped, drive, register, wire

FIRST_SHIFT = 31
"""Of the two in `Rounding.TWICE`."""
SETTING = StructLayout({"bias": SUM, "multiplier": signed(32), "shift": 6})
OUTPUT_RANGE = StructLayout({"zero_point": signed(8), "low": signed(8), "high": signed(8)})
REQUANTISER_STAGES = 4


def nudge(shift: Any, rounding: Any, negative: Any) -> Any:
    """What to add to a product so that a plain shift rounds it. For a product of zero, `negative` may be either.

    Rounding twice adds half of the first shift's step, and then half of the second's less one such step if negative.
    """
    half = (Const(1) << shift)[1:63]
    first_half = 1 << FIRST_SHIFT - 1
    twice = (rounding == Rounding.TWICE) & (shift > FIRST_SHIFT)
    away = (rounding == Rounding.AWAY) & shift.any() & negative
    return (half + Mux(twice, Mux(negative, -first_half, first_half), Mux(away, -1, 0)))[:63]


class Requantiser(wiring.Component):
    """Makes a `sum` into a `byte`, which comes `REQUANTISER_STAGES` cycles later.

    `valid[n]` says that there is a value n cycles in. `setting` comes with the sum, `rounding` one cycle later and
    `range` three.
    """

    def __init__(self) -> None:
        settings = {"setting": In(SETTING), "rounding": In(Rounding), "range": In(OUTPUT_RANGE)}
        super().__init__({"valid": In(REQUANTISER_STAGES), "sum": In(SUM), **settings, "byte": Out(8)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        value = register(m, self.sum + self.setting.bias, "biased", SUM, when=self.valid[0])
        multiplier = register(m, self.setting.multiplier, "multiplier", when=self.valid[0])
        shift = register(m, self.setting.shift, "shift_1", when=self.valid[0])

        product = register(m, value * multiplier, "product", when=self.valid[1])
        addend = register(m, nudge(shift, self.rounding, value[-1] ^ multiplier[-1]), "nudge", when=self.valid[1])
        shift = register(m, shift, "shift_2", when=self.valid[1])

        # Ten bits cover every value that a zero point can bring back into a byte's range.
        shifted = wire(m, (product.as_unsigned() + addend)[:64].as_signed() >> shift, "shifted")
        fits = shifted[9:].all() | ~shifted[9:].any()
        scaled = register(
            m, Mux(fits, shifted[:10], Mux(shifted[-1], 512, 511)), "scaled", signed(10), when=self.valid[2]
        )

        byte = clamped(wire(m, scaled + self.range.zero_point, "offset"), self.range.low, self.range.high)
        drive(m, self, byte=register(m, byte, "result", 8, when=self.valid[3]))
        return m
