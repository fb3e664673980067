"""The systolic array. Row 0 is the near end of each column, where operands enter and results leave."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from gridbeat.npu.circuit.parts import history, register, wire

OPERAND = signed(9)
SUM = signed(32)


class Element(NamedTuple):
    """The registers of one PE."""

    across: Signal
    """The row link. A chain keeps its weight here."""
    down: Signal
    """The column's input link."""
    accumulator: Signal
    hold: Signal
    link: Signal
    """The column's output link."""


class SystolicArray(wiring.Component):
    """`rows` x `cols` PEs, each with one multiplier and one adder for both modes. Times here are the inputs'.

    Dense: while `multiplying`, row r and column j get their operands r and j cycles late. If a tile's `last` is in
    cycle t, row r's sum is on `results[j]` in t + rows + 2 + r + j. Tiles end at least `rows` cycles apart.

    Chain: while `chaining`, all columns get theirs at once: `length` weights, the last with `latch`, and then inputs.
    The sum that ends with the input of cycle t is on `results` in t + 2.

    With neither, the PEs run empty and then hold still.
    """

    def __init__(self, rows: int, cols: int, chains: bool = True) -> None:
        self._rows, self._cols, self._chains = rows, cols, chains
        # A product of two differences of bytes has 17 bits, so a chain needs only the low bits of the adder and link.
        self._chain_bits = 17 + ceil_log2(rows)
        self.elements = [[_element(row, col) for col in range(cols)] for row in range(rows)]
        super().__init__(
            {
                **{"row_operands": In(OPERAND).array(rows), "column_operands": In(OPERAND).array(cols)},
                **{"multiplying": In(1), "last": In(1), "results": Out(SUM).array(cols)},
                **{"chaining": In(1), "latch": In(1), "length": In(range(rows + 1))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, bits = self._rows, self._cols, self._chain_bits
        chaining = self.chaining if self._chains else Const(0)
        wave = history(m, self.last, rows + cols, "wave")[1:]
        in_flight = Signal(range(rows + cols + 1))
        dense = history(m, self.multiplying | in_flight.any(), 1, "dense")[1]
        m.d.sync += in_flight.eq(Mux(self.multiplying, rows + cols, in_flight - in_flight.any()))
        clears = [wire(m, last | ~dense, f"clear{diagonal}") for diagonal, last in enumerate(wave[:-1])]
        resting = wire(m, ~(dense | self.multiplying | chaining), "resting")
        _, chain, chained = history(m, chaining, 2, "chain")
        keeps = register(m, chaining & ~self.latch, "keeps_weights")
        # The weights leave both links as they are latched, so the first inputs meet an empty chain.
        latching = register(m, chaining & self.latch, "latching")

        for row, elements in enumerate(self.elements):
            no_sum = register(m, chaining & (self.latch | (self.length <= row)), f"no_sum{row}")
            for col, pe in enumerate(elements):
                name = f"pe{row}_{col}"
                across = elements[col - 1].across if col else self.row_operands[row]
                down = self.elements[row - 1][col].down if row else self.column_operands[col]
                behind = self.elements[row + 1][col].link if row + 1 < rows else Const(0, SUM)
                addend, link = pe.accumulator, wire(m, Mux(wave[rows + col], pe.hold, behind), f"{name}_drained")
                if self._chains:
                    across = Mux(keeps, pe.across, Mux(chain, pe.down, across))
                    down = Mux(latching, 0, down) if row else down
                    addend = Cat(Mux(chain, behind[:bits], addend[:bits]), addend[bits:]).as_signed()
                total = wire(m, addend + pe.across * pe.down, f"{name}_sum", SUM)
                if self._chains:
                    link = Cat(Mux(no_sum, 0, Mux(chain, total[:bits], link[:bits])), link[bits:])
                m.d.sync += [
                    pe.across.eq(Mux(resting, 0, across)),
                    pe.down.eq(down),
                    pe.accumulator.eq(Mux(clears[row + col], 0, total)),
                    pe.hold.eq(Mux(wave[row + col], total, pe.hold)),
                    pe.link.eq(link),
                ]
        for result, pe in zip(self.results, self.elements[0], strict=True):
            m.d.comb += result.eq(Mux(chained, pe.link[:bits].as_signed(), pe.link) if self._chains else pe.link)
        return m


def _element(row: int, col: int) -> Element:
    shapes = OPERAND, OPERAND, SUM, SUM, SUM
    names = (f"pe{row}_{col}_{name}" for name in Element._fields)
    return Element(*(Signal(shape, name=name, reset_less=True) for name, shape in zip(names, shapes, strict=True)))
