"""The functions that a map applies, from one table of straight segments."""

from typing import Any

import numpy as np
from amaranth import Cat, Mux, Signal, signed

from gridbeat.npu.circuit.floating.bits import FLOAT, magnitude_of, tidied
from gridbeat.npu.circuit.floating.pipeline import Operator, Pipeline
from gridbeat.npu.circuit.parts import first_of
from gridbeat.npu.graph.arithmetic import SUM
from gridbeat.npu.graph.floats import (
    CURVES,
    EVEN_ROOT_CURVE,
    EXP2_CURVE,
    EXPONENT_BIAS,
    FRACTION_BITS,
    LARGEST_BITS,
    PLACE_BITS,
    RECIPROCAL_CURVE,
    STEP_BITS,
    Function,
)

STARTS, SLOPES = CURVES[:, :-1].ravel().tolist(), np.diff(CURVES).ravel().tolist()


class Functions(Operator):
    """`function` of `value`. For `EXP2` it needs the value as `fixed` too, with `PLACE_BITS` after the point."""

    latency = 3

    def __init__(self) -> None:
        super().__init__(FLOAT, value=FLOAT, fixed=signed(SUM.bits), function=Function)

    def work(self, pipe: Pipeline) -> Any:
        value, asked = self.value, {function: self.function == function for function in Function}
        exponent = pipe.wire(value.exponent - EXPONENT_BIAS, "exponent")
        cases = [
            (asked[Function.EXP2], EXP2_CURVE, self.fixed.shift_right(PLACE_BITS)),
            (asked[Function.RECIPROCAL], RECIPROCAL_CURVE, ~exponent),
            (asked[Function.RSQRT], EVEN_ROOT_CURVE + exponent[0], ~exponent.shift_right(1)),
        ]
        curve = first_of(((case, curve) for case, curve, _ in cases), 0)
        scale = first_of(((case, scale) for case, _, scale in cases), 0)
        place = pipe.wire(Mux(asked[Function.EXP2], self.fixed[:PLACE_BITS], value.fraction[-PLACE_BITS:]), "place")
        start, slope = _segment(pipe, pipe.wire(Cat(place[STEP_BITS:], curve), "segment", range(len(STARTS))))

        # The curve's value, which is zero for the functions that have none, is added to the bits of `base`.
        untabulated = [
            (asked[Function.NONE], magnitude_of(value)),
            (asked[Function.POWER], (value.exponent + value.fraction.any()).shift_left(FRACTION_BITS)),
            (~asked[Function.EXP2] & (value.exponent == 0), LARGEST_BITS),
        ]
        plain = pipe.wire(Cat(case for case, _ in untabulated).any(), "plain")
        negative, base, start, slope, step = pipe.clock(
            negative=value.negative & (asked[Function.NONE] | asked[Function.RECIPROCAL]),
            base=first_of(untabulated, (scale + (EXPONENT_BIAS - 1)).shift_left(FRACTION_BITS)),
            start=Mux(plain, 0, start),
            slope=Mux(plain, 0, slope),
            step=place[:STEP_BITS],
        )
        negative, base, rise = pipe.clock(
            negative=negative, base=base + start, rise=(slope * step).shift_right(STEP_BITS)
        )
        return tidied(negative, pipe.wire(base + rise, "magnitude"))


def _segment(pipe: Pipeline, index: Any) -> tuple[Any, Any]:
    """Its start and its slope."""
    start, slope = Signal(range(max(STARTS) + 1)), Signal(range(min(SLOPES), max(SLOPES) + 1))
    with pipe.m.Switch(index):
        for number, (one_start, one_slope) in enumerate(zip(STARTS, SLOPES, strict=True)):
            with pipe.m.Case(number):
                pipe.m.d.comb += [start.eq(one_start), slope.eq(one_slope)]
    return start, slope
