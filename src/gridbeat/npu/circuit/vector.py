"""A processor's vector unit: a term for each column, and the activation units that the columns share."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.activation import Mode
from gridbeat.activation.circuit import ActivationPipeline
from gridbeat.npu import machine
from gridbeat.npu.circuit.array import OPERAND, SUM
from gridbeat.npu.circuit.formats import field_bits
from gridbeat.npu.circuit.parts import clamped, delayed, drive, history, index_bits, register, select, wire
from gridbeat.npu.circuit.rescaling import FIRST_SHIFT
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.vector import ACTIVATION, VECTOR

INPUT_SHIFT = 20
"""A term's input counts as shifted left by this."""
TERM = signed(field_bits(machine.Vector, "offset"))
NUDGE = 63 - INPUT_SHIFT
SCALING = StructLayout(
    {"multiplier": signed(32), "nudge_up": NUDGE, "nudge_down": NUDGE, "last_shift": 5}
    | {"offset": TERM, "low": TERM, "high": TERM}
)
VECTOR_SETTINGS = StructLayout(
    {"scaling": SCALING, "pools": 1, "padding": OPERAND, "activates": 1, "softmax": 1, "add_up": 1}
    | {"mode": Mode, "alpha": signed(field_bits(machine.Vector, "alpha"))}
)
"""These stay as they are from the start of an instruction to its finish."""

VALUE_STAGE = 2
"""Cycles from a sequencer's step to the columns' values."""
TERM_STAGES = VECTOR - VALUE_STAGE
LOWEST_INPUT = -128


class Term(wiring.Component):
    """Scales a `value` in `TERM_STAGES` cycles; `valid[n]` says that there is one n cycles in.

    `operand` is the value a cycle later. With `pools`, that becomes the `term` as it is, after one more.
    """

    def __init__(self) -> None:
        inputs = {"valid": In(TERM_STAGES), "value": In(OPERAND), "scaling": In(SCALING), "pools": In(1)}
        super().__init__({**inputs, "operand": Out(OPERAND), "term": Out(TERM)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        scaling, valid = self.scaling, self.valid
        operand = register(m, self.value, "taken", when=valid[0])
        product = register(m, operand * scaling.multiplier, "product", when=valid[1])
        total = product + Mux(product[-1], scaling.nudge_down, scaling.nudge_up)
        first_shift = FIRST_SHIFT - INPUT_SHIFT
        scaled = register(m, total.shift_right(first_shift) >> scaling.last_shift, "scaled", SUM, when=valid[2])
        term = clamped(wire(m, scaled + scaling.offset, "offset"), scaling.low, scaling.high)
        term = register(m, Mux(self.pools, operand, term), "result", TERM, when=Mux(self.pools, valid[1], valid[3]))
        drive(m, self, operand=operand, term=term)
        return m


class VectorUnit(wiring.Component):
    """Its controls come a cycle after the sequencer's step, and the `values` and `inside` a cycle after them.

    From the step, `results` take `VECTOR` cycles, or `ACTIVATION` more through an activation unit. A softmax subtracts
    `maximum` as it reads, and divides the `sums` that the accumulators show `VECTOR` cycles after the step.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"settings": In(VECTOR_SETTINGS), "valid": In(1), "column": In(index_bits(g.cols))},
                **{name: In(1) for name in ("raises", "exponentiates", "divides", "fresh", "inside")},
                **{"values": In(OPERAND).array(g.cols), "sums": In(SUM).array(g.cols)},
                **{"maximum": Out(signed(8)), "results": Out(SUM).array(g.cols)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, settings = self._geometry, self.settings
        valid = history(m, self.valid, TERM_STAGES + 1, "valid")
        terms = [Term() for _ in range(g.cols)]
        for col, term in enumerate(terms):
            m.submodules[f"term{col}"] = term
            drive(m, term, valid=Cat(*valid[1:-1]), scaling=settings.scaling, pools=settings.pools)
            drive(m, term, value=Mux(self.inside, self.values[col], settings.padding))

        column = delayed(m, self.column, VALUE_STAGE, "operand_column")
        operand, maximum = select(column, [term.operand for term in terms]), Signal(signed(8), reset_less=True)
        raising = history(m, self.raises, VALUE_STAGE, "raising")[-1] & (operand > maximum)
        drive(m, self, maximum=Mux(self.fresh, LOWEST_INPUT, maximum))
        m.d.sync += maximum.eq(Mux(raising, operand, self.maximum))

        column = delayed(m, column, TERM_STAGES - 1, "term_column")
        lanes = self._activate(m, [term.term for term in terms], valid[-1], column)
        for col, (result, term) in enumerate(zip(self.results, terms, strict=True)):
            activated = Mux(settings.softmax, lanes[0], lanes[col % len(lanes)])
            m.d.comb += result.eq(Mux(settings.activates, activated, term.term))
        return m

    def _activate(self, m: Module, terms: list[Any], has_term: Any, column: Any) -> list[Any]:
        """Unit n takes the term of `column` + n. A softmax has unit 0 alone."""
        settings, count = self.settings, self._geometry.activation_lanes
        units = [ActivationPipeline() for _ in range(count)]
        exponentiating = history(m, self.exponentiates, VECTOR - 1 + ACTIVATION, "exponentiating")
        dividing, fresh = (history(m, flag, VECTOR - 1, f"{flag.name}_late")[-1] for flag in (self.divides, self.fresh))
        for lane, unit in enumerate(units):
            m.submodules[f"activation{lane}"] = unit
            reach = [terms[min(col // count * count + lane, len(terms) - 1)] for col in range(len(terms))]
            choices = [term[: len(unit.x)] for term in (reach if lane else terms)]
            valid = has_term & settings.activates & ~settings.softmax
            if lane == 0:
                valid |= exponentiating[VECTOR - 1] | dividing
            mode = Mux(dividing, Mode.NORMALISE, settings.mode) if lane == 0 else settings.mode
            drive(m, unit, valid=valid, mode=mode, alpha=settings.alpha, x=select(column, choices))

        first = units[0]
        total = Signal(len(first.total), reset_less=True)
        adding = exponentiating[-1] & settings.add_up
        m.d.sync += total.eq(Mux(fresh, 0, Mux(adding, total + first.result, total)))
        numerator = select(column, [value[: len(first.numerator)] for value in self.sums])
        drive(m, first, numerator=numerator, total=Mux(fresh, 0, total))
        return [unit.result for unit in units]
