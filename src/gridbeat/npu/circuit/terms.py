"""The way of an elementwise term: a column's scaler, and the activation lane that borrows it."""

from typing import Any

from amaranth import Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.activation import Mode
from gridbeat.activation.circuit import STAGES, join, operand_shapes, result_shape
from gridbeat.activation.pipelining import decode
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import clamped, delayed, drive, history, register, wire
from gridbeat.npu.graph.arithmetic import (
    ELEMENT,
    LEAST_TERM_SHIFT,
    MULTIPLIER,
    OPERAND,
    SHIFT_BITS,
    SUM,
    TERM,
    TERM_SHIFT,
    UNIT,
)

OPERAND_SHAPE, TERM_SHAPE = signed(OPERAND.bits), signed(TERM.bits)
NUDGE_BITS = (1 << SHIFT_BITS) - 1 - TERM_SHIFT
SCALING = StructLayout(
    {
        "multiplier": signed(MULTIPLIER.bits),
        **{"nudge_up": NUDGE_BITS, "nudge_down": NUDGE_BITS, "last_shift": SHIFT_BITS - 1},
        **{"offset": TERM_SHAPE, "low": TERM_SHAPE, "high": TERM_SHAPE},
    }
)
"""Each line is what one cycle of a scaler needs."""


class Scaler(wiring.Component):
    """Rescales an `operand` that comes with `valid`, adds an offset and clamps: the `term` comes `LATENCY` later.

    Each field of `scaling` comes in the cycle that needs it. An operand that `bypasses` is the next cycle's term.
    """

    LATENCY = 3

    def __init__(self) -> None:
        inputs = {"valid": In(1), "bypasses": In(1), "operand": In(OPERAND_SHAPE), "scaling": In(SCALING)}
        super().__init__({**inputs, "term": Out(TERM_SHAPE)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        scaling, valid = self.scaling, history(m, self.valid, self.LATENCY - 1, "scaling_valid")
        product = register(m, self.operand * scaling.multiplier, "product", when=valid[0])
        nudged = product + Mux(product[-1], scaling.nudge_down, scaling.nudge_up)
        shifted = nudged.shift_right(LEAST_TERM_SHIFT - TERM_SHIFT) >> scaling.last_shift
        scaled = register(m, shifted, "scaled", signed(SUM.bits), when=valid[1])
        term = clamped(wire(m, scaled + scaling.offset, "offset"), scaling.low, scaling.high)
        term = register(m, Mux(self.bypasses, self.operand, term), "result", TERM_SHAPE, when=self.bypasses | valid[2])
        drive(m, self, term=term)
        return m


class ActivationLane(wiring.Component):
    """An activation unit with a scaler between its input and exponential stages.

    So the unit's own subtractor forms a softmax's maximum - x from the elements, before anything is rounded.
    `x`, `mode` and `maximum` come with `valid`; `done` and `result` follow after the unit's and a scaler's latencies.
    It gives a scaler `u` with `scales`, a cycle after `valid`, and gets the `term` back. `numerator` and `total` come
    as the value reaches the fraction stage, and `alpha` as it reaches the scale stage.
    """

    def __init__(self) -> None:
        operands = {"valid": In(1), "mode": In(Mode), "x": In(OPERAND_SHAPE), "maximum": In(signed(ELEMENT.bits))}
        later = {name: In(operand_shapes(UNIT)[name]) for name in ("numerator", "total", "alpha")}
        scaler = {"scales": Out(1), "u": Out(OPERAND_SHAPE), "term": In(TERM_SHAPE)}
        super().__init__({**operands, **later, **scaler, "done": Out(1), "result": Out(result_shape(UNIT))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages: dict[str, Any] = {stage.name: stage(UNIT) for stage in STAGES}
        m.submodules.input = first = stages.pop("input")
        join(m, stages)
        exponential, fraction, scale, last = stages.values()
        drive(m, first.i, valid=self.valid, selects=decode(self.mode), x=self.x, maximum=self.maximum)
        drive(m, self, scales=first.o.valid & ~first.o.selects.given_operands, u=first.o.u)
        valid = history(m, first.o.valid, Scaler.LATENCY, "in_scaler")[-1]
        drive(
            m, exponential.i, valid=valid, selects=delayed(m, first.o.selects, Scaler.LATENCY, "selects"), u=self.term
        )
        drive(m, fraction, numerator=self.numerator, total=self.total)
        drive(m, scale, alpha=self.alpha)
        drive(m, self, done=last.o.valid, result=last.o.result)
        count("activation_linear", first.i.valid)
        for stage in exponential, fraction:
            count(f"activation_{stage.name}", stage.i.valid & stage.i.selects[stage.name])
        return m
