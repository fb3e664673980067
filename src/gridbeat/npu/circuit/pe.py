"""One processing element (PE) of the array, and the links that join it to its neighbours."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.parts import drive, first_of, wire
from gridbeat.npu.graph import arithmetic

OPERAND = signed(arithmetic.OPERAND.bits)
SUM = signed(arithmetic.SUM.bits)

ROW_LINK = wiring.Signature({"valid": Out(1), "operand": Out(OPERAND)})
"""Along a row, away from its memory. It is `valid` only in the dense mode."""
COLUMN_LINKS = wiring.Signature({"operand": Out(OPERAND), "sum": In(SUM)})
"""The input link runs away from the column's memory, and the output link back to it."""
DRAIN_CONTROL = wiring.Signature({"shifts": Out(1), "loads": Out(1)})
"""For a column. When it `shifts`, each output link takes the next PE's, or its own held sum if it `loads`."""
CHAIN_CONTROL = wiring.Signature(dict.fromkeys(("takes", "latches", "keeps", "adds", "restarts"), Out(1)))
"""For a row. A PE `takes` the input link's value, `latches` that as its weight, and `keeps` the weight.

When it `adds`, its output link gets the next PE's plus the product. When it `restarts`, that link is cleared.
"""


class ProcessingElement(wiring.Component):
    """One multiplier and one adder, for both modes. All that leaves on a link comes from a register.

    In the dense mode it takes both operands when `before` is valid, and adds their product in the next cycle. If that
    cycle is the `last` of a tile, the sum is held and the accumulator starts afresh. In any cycle in which it is not
    `multiplying`, the row's operand is zero and the column's holds still.

    A chain's sums have only `chain_bits`; with none, the PE is built without that mode. `hops` has a flag for each
    link that takes a value: the row link, the input link and the output link.
    """

    def __init__(self, chain_bits: int) -> None:
        self._chain_bits = chain_bits
        links = {"before": In(ROW_LINK), "after": Out(ROW_LINK), "near": In(COLUMN_LINKS), "far": Out(COLUMN_LINKS)}
        controls = {"last": In(1), "drain": In(DRAIN_CONTROL), "chain": In(CHAIN_CONTROL)}
        super().__init__({**links, **controls, "multiplying": Out(1), "hops": Out(3)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, chain, drain, dense = self._chain_bits, self.chain, self.drain, self.before.valid
        across, down = Signal(OPERAND, reset_less=True), Signal(OPERAND, reset_less=True)
        accumulator, hold, link = Signal(SUM), Signal(SUM, reset_less=True), Signal(SUM, reset_less=True)

        takes, addend, weight = dense, accumulator, 0
        if bits:
            takes, weight = dense | chain.takes, first_of([(chain.latches, down), (chain.keeps, across)], 0)
            addend = Cat(Mux(chain.adds, self.far.sum[:bits], addend[:bits]), addend[bits:]).as_signed()
        total = wire(m, addend + across * down, "total", SUM)
        moved = Mux(drain.shifts, Mux(drain.loads, hold, self.far.sum), link)
        if bits:
            moved = Cat(first_of([(chain.restarts, 0), (chain.adds, total[:bits])], moved[:bits]), moved[bits:])
        m.d.sync += [
            self.after.valid.eq(dense),
            across.eq(Mux(dense, self.before.operand, weight)),
            down.eq(Mux(takes, self.near.operand, down)),
            accumulator.eq(first_of([(self.last, 0), (self.after.valid, total)], accumulator)),
            hold.eq(Mux(self.last, total, hold)),
            link.eq(moved),
        ]
        m.d.comb += [self.after.operand.eq(across), self.far.operand.eq(down), self.near.sum.eq(link)]
        drive(m, self, multiplying=self.after.valid | chain.adds, hops=Cat(dense, takes, drain.shifts | chain.adds))
        return m
