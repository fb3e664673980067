"""The activation unit's circuit: a decoder and five pipelined stages, the same as in `stages.py`."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.activation.modes import SELECTS, Mode, Selects
from gridbeat.activation.stages import multiply_factors, round_off
from gridbeat.activation.widths import QUOTIENT_BITS_A_CYCLE, SCALE_GUARD_BITS, Widths


def operand_shapes(widths: Widths) -> dict[str, Any]:
    return {
        "mode": Mode,
        "x": signed(widths.width),
        "maximum": signed(widths.width),
        "alpha": signed(widths.alpha_bits),
        "numerator": widths.numerator_bits + 1,
        "total": widths.total_bits,
    }


def result_shape(widths: Widths) -> Any:
    """Holds a code or a softmax numerator."""
    return signed(widths.numerator_bits + 2)


class ActivationPipeline(wiring.Component):
    """Takes operands in any cycle with `valid`, in any mode, and raises `done` with the result `latency` cycles later.

    `maximum` is read in SOFTMAX, `alpha` in LEAKY_RELU and ELU, and `numerator` and `total` in NORMALISE.
    A build with fewer `modes` loses the logic that they do not need. After elaboration, `registers` has each stage's.
    """

    def __init__(self, widths: Widths | None = None, modes: Iterable[Mode] = Mode) -> None:
        self.widths = widths or Widths()
        self.modes = tuple(modes)
        self.registers: dict[str, list[Signal]] = {}
        operands = {name: In(shape) for name, shape in operand_shapes(self.widths).items()}
        super().__init__({"valid": In(1), **operands, "done": Out(1), "result": Out(result_shape(self.widths))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        widths = self.widths
        pipe = _Pipe(m, self.valid, _decode(self.mode, self.modes), self.registers)

        pipe.begin("input")
        u = _input_stage(pipe, self.x, self.maximum)
        pipe.begin("exponential")
        power = _exponential_stage(pipe, widths, u)
        pipe.begin("fraction")
        given = [pipe.delayed(port, port.name, since=0, when="given_operands") for port in (self.numerator, self.total)]
        quotient = _fraction_stage(pipe, widths, power, *given)
        pipe.begin("scale")
        u = pipe.delayed(u, "u", since=1, when="rectify")
        scaled = _scale_stage(pipe, widths, u, quotient, pipe.delayed(self.alpha, "alpha", since=0, when="scale"))
        pipe.begin("output")
        result = _output_stage(pipe, widths, pipe.delayed(u, "u", since=pipe.cycle - 1, when="rectify"), scaled)

        assert pipe.cycle == widths.latency
        m.d.comb += [self.result.eq(result), self.done.eq(pipe.valid(pipe.cycle))]
        return m


def _decode(mode: Value, modes: tuple[Mode, ...]) -> dict[str, Value]:
    selects: dict[str, Value] = {}
    for name in Selects._fields:
        chosen = [candidate for candidate in modes if getattr(SELECTS[candidate], name)]
        selects[name] = mode.matches(*chosen) if 0 < len(chosen) < len(modes) else Const(bool(chosen), 1)
    return selects


class _Pipe:
    """Counts the cycles since the operands came, and keeps the select signals in step with the data.

    A data register loads only when a value that needs it passes, so an idle stage does not toggle.
    """

    def __init__(self, m: Module, valid: Value, selects: dict[str, Value], registers: dict[str, list[Signal]]) -> None:
        self.m = m
        self.cycle = 0
        self._controls = {name: [select] for name, select in {**selects, "valid": valid}.items()}
        self._registers = registers
        self._stage = ""

    def begin(self, stage: str) -> None:
        self._stage = stage
        self._registers[stage] = []

    def select(self, name: str, cycle: int | None = None) -> Value:
        line = self._controls[name]
        if isinstance(line[0], Const):
            return line[0]
        cycle = self.cycle if cycle is None else cycle
        while len(line) <= cycle:
            later = Signal(name=f"{name}_{len(line)}", reset_less=name != "valid")
            self.m.d.sync += later.eq(line[-1])
            line.append(later)
        return line[cycle]

    def valid(self, cycle: int) -> Value:
        return self.select("valid", cycle)

    def wire(self, value: Value, name: str, shape: Any = None) -> Signal:
        """Names a value, so that the logic behind it is built once however often it is read."""
        signal = Signal(value.shape() if shape is None else shape, name=f"{self._stage}_{name}")
        self.m.d.comb += signal.eq(value)
        return signal

    def clock(self, when: str = "valid", **values: Value) -> list[Value]:
        """Ends a cycle: returns the values' registers, which load if the select `when` is set."""
        self.cycle += 1
        return [self._register(value, name, self.cycle - 1, when) for name, value in values.items()]

    def delayed(self, value: Value, name: str, since: int, when: str) -> Value:
        """Brings a value of an earlier cycle to this one."""
        for cycle in range(since, self.cycle):
            value = self._register(value, name, cycle, when)
        return value

    def _register(self, value: Value, name: str, cycle: int, when: str) -> Signal:
        register = Signal(value.shape(), name=f"{self._stage}_{name}_{cycle + 1}", reset_less=True)
        self._registers[self._stage].append(register)
        with self.m.If(self.valid(cycle) & self.select(when, cycle)):
            self.m.d.sync += register.eq(value)
        return register


def _input_stage(pipe: _Pipe, x: Value, maximum: Value) -> Value:
    from_maximum = pipe.select("from_maximum")
    difference = pipe.wire(x - Mux(from_maximum, maximum, 0), "difference")
    return pipe.clock(u=Mux(from_maximum, -difference, difference)[: len(x) + 1].as_signed())[0]


def _exponential_stage(pipe: _Pipe, widths: Widths, u: Value) -> Value:
    product = pipe.wire(u * Const(widths.log2e, signed(widths.log2e_bits + 2)), "product")
    spare_bits = widths.fraction_bits + widths.log2e_bits - widths.table_bits
    rounded = _narrowed(Mux(pipe.select("double"), product << 1, product), spare_bits)
    (exponent,) = pipe.clock("exponential", exponent=rounded)

    whole, cap = exponent.shift_right(widths.table_bits), widths.shift_cap
    shift = pipe.wire(Mux(whole > cap, 2 * cap, Mux(whole < -cap, 0, whole + cap)), "shift", range(2 * cap + 1))
    factors = _paired_selections(widths, exponent)
    while True:
        named = {f"factor{index}": factor[: widths.product_bits + 1] for index, factor in enumerate(factors)}
        shift, *factors = pipe.clock("exponential", shift=shift, **named)  # type: ignore[assignment]
        if len(factors) == 1:
            break
        pairs = zip_longest(factors[::2], factors[1::2])
        factors = [left if right is None else multiply_factors(widths, left, right) for left, right in pairs]
    return pipe.clock("exponential", power=(factors[0] << shift)[cap : 2 * cap + 1 + widths.product_bits])[0]


def _paired_selections(widths: Widths, exponent: Value) -> list[Value]:
    """The first multipliers see only constants, so each is a choice among its four products."""
    one = 1 << widths.product_bits
    factors = []
    for index, (low, high) in enumerate(zip_longest(widths.table[::2], widths.table[1::2], fillvalue=one)):
        products = [Const(value, widths.product_bits + 1) for value in (one, low, high)]
        products.append(Const(multiply_factors(widths, low, high), widths.product_bits + 1))
        factors.append(Value.cast(Array(products)[exponent[2 * index : min(2 * index + 2, widths.table_bits)]]))
    return factors


def _fraction_stage(pipe: _Pipe, widths: Widths, power: Value, numerator: Value, total: Value) -> Value:
    one, bits, given = 1 << widths.product_bits, widths.divider_bits, pipe.select("given_operands")
    difference = pipe.wire(power - Mux(pipe.select("minus_one"), one, 0), "difference")
    below_one = difference < 0
    # A negative difference is at least -1, so only its low bits need negating.
    magnitude = Mux(below_one, (-difference[: widths.product_bits + 1])[: widths.product_bits + 1], difference[:-1])
    dividend = Mux(given, numerator, Mux(pipe.select("unit_numerator"), one, magnitude))
    power_sum = power + Mux(pipe.select("plus_one"), one, 0)
    divisor = Mux(given, total, Mux(pipe.select("unit_denominator"), one, power_sum))
    remainder, divisor, negative = pipe.clock(
        "fraction",
        remainder=pipe.wire(dividend, "dividend", bits),
        divisor=pipe.wire(divisor, "divisor", bits),
        negative=below_one,
    )

    digits: Value = Cat()
    for step in range(widths.quotient_bits + 1):
        if step == 0:
            digits = remainder >= divisor  # the quotient stops at 1, so what follows a set first digit is dropped
        else:
            doubled = Cat(Const(0, 1), remainder)
            trial = pipe.wire(doubled - divisor, f"trial{step}")
            remainder = pipe.wire(Mux(trial[-1], doubled[:bits], trial[:bits]), f"remainder{step}")
            digits = Cat(~trial[-1], digits)
        if step == widths.quotient_bits:
            digits = pipe.wire(Mux(digits[-1], 1 << step, digits), "magnitude")
        elif (step + 1) % QUOTIENT_BITS_A_CYCLE == 0:
            remainder, divisor, negative, digits = pipe.clock(
                "fraction", remainder=remainder, divisor=divisor, negative=negative, digits=digits
            )
    return pipe.clock("fraction", quotient=Mux(negative, -digits, digits))[0]


def _scale_stage(pipe: _Pipe, widths: Widths, u: Value, quotient: Value, alpha: Value) -> Value:
    def fraction(kept: int) -> Value:
        return _narrowed(quotient, widths.quotient_bits - kept)

    chosen = Mux(pipe.select("fraction"), fraction(widths.scaled_fraction_bits), u << SCALE_GUARD_BITS)
    operand = pipe.wire(chosen, "operand", signed(max(widths.alpha_bits, widths.scaled_fraction_bits + 1)))
    unscaled = Mux(pipe.select("long_result"), fraction(widths.numerator_bits), fraction(widths.fraction_bits))
    scaled = Mux(pipe.select("scale"), _narrowed(operand * alpha, widths.alpha_bits), unscaled)
    return pipe.clock(result=scaled)[0]


def _output_stage(pipe: _Pipe, widths: Widths, u: Value, scaled: Value) -> Value:
    saturated = Mux(scaled < widths.lowest, widths.lowest, Mux(scaled > widths.highest, widths.highest, scaled))
    rectified = Mux(u[-1], Mux(pipe.select("scale"), saturated, 0), u)
    result = pipe.wire(Mux(pipe.select("rectify"), rectified, scaled), "choice", result_shape(widths))
    return pipe.clock(result=result)[0]


def _narrowed(value: Value, bits: int) -> Value:
    """`round_off` of a signed value, without the upper bits that Amaranth's shift keeps."""
    rounded = round_off(value, bits)
    return rounded[: max(len(rounded) - max(bits, 0), 1)].as_signed()
