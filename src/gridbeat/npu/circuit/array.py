"""The systolic array. Row 0 is the near end of each column, where operands enter and results leave."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import ceil_log2

from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import drive, history, wire
from gridbeat.npu.circuit.pe import CHAIN_CONTROL, COLUMN_LINKS, DRAIN_CONTROL, ROW_LINK, ProcessingElement
from gridbeat.npu.graph.arithmetic import ELEMENT

PRODUCT_BITS = 2 * ELEMENT.bits + 1
"""Of two differences of elements."""


class SystolicArray(wiring.Component):
    """`rows` x `cols` PEs. Operands come in on `rows` and `columns`, and sums go out on `columns`.

    Dense: row r and column j get their operands r and j cycles late. Only the rows that are valid work, and those must
    be the nearest. If a tile's `last` is in cycle t, `draining` is up for a cycle for each of them from t + rows on,
    and row r's sum is on column j in t + rows + 2 + r + j. Tiles end at least `rows` cycles apart.

    Chain: all columns get theirs at once, in the cycles with `sent`: `length` weights, and then, in a run of cycles
    with `streaming`, the inputs. The sum that ends with the input of cycle t is on the columns in t + 2.
    """

    def __init__(self, rows: int, cols: int, chains: bool = True) -> None:
        self._chain_bits = PRODUCT_BITS + ceil_log2(rows) if chains else 0
        self.elements = [[ProcessingElement(self._chain_bits) for _ in range(cols)] for _ in range(rows)]
        super().__init__(
            {
                **{"rows": In(ROW_LINK).array(rows), "columns": In(COLUMN_LINKS).array(cols)},
                **{"last": In(1), "draining": In(1)},
                **{"sent": In(1), "streaming": In(1), "length": In(range(rows + 1))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols = len(self.rows), len(self.columns)
        wave = history(m, self.last, rows + cols, "wave")[1:]
        for row, elements in enumerate(self.elements):
            before = wiring.flipped(self.rows[row])
            for col, pe in enumerate(elements):
                m.submodules[f"pe{row}_{col}"] = pe
                wiring.connect(m, before, pe.before)
                if row:
                    wiring.connect(m, self.elements[row - 1][col].far, pe.near)
                drive(m, pe, last=wave[row + col])
                before = pe.after
        count("macs", (pe.multiplying for elements in self.elements for pe in elements))
        count("link_hops", (hop for elements in self.elements for pe in elements for hop in pe.hops))

        chained = self._control_chains(m) if self._chain_bits else None
        for col, shifts in enumerate(history(m, self.draining, cols, "shifts")[1:]):
            drain, column, near = (
                DRAIN_CONTROL.create(path=(f"drain{col}",)),
                self.columns[col],
                self.elements[0][col].near,
            )
            drive(m, drain, shifts=shifts, loads=wave[rows + col])
            wiring.connect(m, drain, *(elements[col].drain for elements in self.elements))
            total = near.sum if chained is None else Mux(chained, near.sum[: self._chain_bits].as_signed(), near.sum)
            m.d.comb += [near.operand.eq(column.operand), column.sum.eq(total)]
        return m

    def _control_chains(self, m: Module) -> Any:
        """Follows the values down the input links. Returns whether a chain's sum is on the near output links.

        Weights go no further once they are latched, and inputs none once their stream has ended.
        """
        _, streamed, chained = history(m, self.streaming, 2, "streamed")
        turning = wire(m, self.streaming ^ streamed, "turning")
        latching = wire(m, self.streaming & ~streamed, "latching")
        arriving = self.sent
        for row, elements in enumerate(self.elements):
            control, holding = CHAIN_CONTROL.create(path=(f"chain{row}",)), Signal(name=f"holding{row}")
            drive(m, control, takes=arriving, latches=holding & latching, adds=holding & streamed)
            drive(m, control, keeps=self.streaming, restarts=latching)
            wiring.connect(m, control, *(pe.chain for pe in elements))
            m.d.sync += holding.eq(control.takes)
            arriving = holding & ~turning & (self.length > row + 1)
        return chained
