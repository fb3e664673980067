"""The store engine's addition, and the memory of its addends."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.accumulators import access, access_layout
from gridbeat.npu.circuit.delivery import delivery_signature
from gridbeat.npu.circuit.formats import accumulator_bits, view
from gridbeat.npu.circuit.loops import Loops, running, tally
from gridbeat.npu.circuit.meter import count_bytes
from gridbeat.npu.circuit.parts import delayed, drive, first_of, history, index_bits, pack, ram, register, select, wire
from gridbeat.npu.circuit.pe import SUM
from gridbeat.npu.circuit.requantisers import INSTRUCTION, TERM_LATENCY, VALUE_STAGE, round_layout, terms_signature
from gridbeat.npu.circuit.shares import store_share
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import ADDEND_ENTRIES, Geometry
from gridbeat.npu.machine.instructions.add import ADD_PASSES, ADD_TAIL

OWN_STAGE = VALUE_STAGE
"""Cycles from an entry's round to the request for its value's term. That for its addend's comes just before."""
OTHER_STAGE = OWN_STAGE - 1
TOTAL_STAGE = OWN_STAGE + TERM_LATENCY
assert {stage % ADD_PASSES for stage in (1, OTHER_STAGE, OWN_STAGE)} == set(range(ADD_PASSES)), "the passes take turns"
assert TOTAL_STAGE == ADD_PASSES - 1 + ADD_TAIL


class AddLoops(Loops):
    """Pass, row and tile. They are `active` from the cycle after `start` to the one with `ending`."""

    def __init__(self, m: Module, instruction: Any, start: Any) -> None:
        add, self.active = view(machine.Add, instruction), Signal(name="adding")
        super().__init__(m, "add", [ADD_PASSES, add.rows, add.tiles], clear=~self.active, step=self.active)
        self.ending = wire(m, self.active & self.last, "add_ending")
        running(m, self.active, start=start, stop=self.ending)


class Adder(wiring.Component):
    """`share` comes with `start`, and the addition is `current` from the next cycle to its last write.

    For each entry it gives the requantisers a `round`, takes their `values` and asks them for two `terms`.
    The `write` of the `totals` comes `TOTAL_STAGE` cycles after the round.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"start": In(1), "current": In(INSTRUCTION), "share": In(store_share(g))},
                **{"delivery": In(delivery_signature(g)), "round": Out(round_layout(g))},
                **{"values": In(signed(ELEMENT.bits)).array(g.cols), "terms": Out(terms_signature(g))},
                **{"write": Out(access_layout(g)), "totals": Out(SUM).array(g.cols)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, add, terms = self._geometry, view(machine.Add, self.current), self.terms
        loops = AddLoops(m, self.current, self.start & self.share.on)
        share = store_share(g)(register(m, self.share.as_value(), "shared", when=~loops.active))
        turn, row, tile = loops.numbers
        wanted = wire(m, loops.active & (turn == 1) & (row <= share.rows) & (tile <= share.tiles), "wanted")
        entry = add.accumulator + tally(m, "entry", accumulator_bits(g), clear=~loops.active, step=loops.ends[0])
        drive(m, self, round=pack(round_layout(g), valid=wanted, entry=entry, first=row == 1, tile=tile - 1))
        stages = history(m, wanted, TOTAL_STAGE, "stages")
        drive(m, self, write=access(g, stages[TOTAL_STAGE], delayed(m, self.round.entry, TOTAL_STAGE, "entry")))

        own = stages[OWN_STAGE]
        drive(m, terms, valid=own | stages[OTHER_STAGE], shift=Mux(own, add.own_shift, add.other_shift))
        drive(m, terms, multiplier=Mux(own, add.own_multiplier, add.other_multiplier))
        zero = wire(m, Mux(own, add.own_zero, add.other_zero), "zero")
        addends = self._addends(m, loops, stages[OTHER_STAGE - 1])
        for col, result in enumerate(terms.results):
            addend = addends.word_select(col, ELEMENT.bits).as_signed()
            other = register(m, result, f"other_term{col}", when=stages[TOTAL_STAGE - 1])
            m.d.comb += [terms.operands[col].eq(Mux(own, self.values[col], addend) - zero)]
            m.d.comb += [self.totals[col].eq(other + result)]
        return m

    def _addends(self, m: Module, loops: AddLoops, reading: Any) -> Any:
        """The columns' addends, a cycle after `reading`. Each tile of a slot has a memory, so that only one is read."""
        g, add, delivery = self._geometry, view(machine.Add, self.current), self.delivery
        idle, tile_ends, tiles = ~loops.active, loops.ends[1], range(g.tiles_per_slot)
        first = first_of([(self.share.channel >= tile * g.cols, tile) for tile in tiles[:0:-1]], 0)
        byte = tally(m, "byte", range(g.tiles_per_slot), clear=idle, first=first, step=tile_ends)
        plane_ends, bits = tile_ends & (byte == tiles[-1]), index_bits(ADDEND_ENTRIES)
        plane = tally(m, "plane", bits, clear=idle, step=plane_ends, stride=add.rows)
        entry = delayed(m, (add.addend + plane + loops.numbers[1] - 1)[:bits], OTHER_STAGE - 1, "addend_entry")
        byte = delayed(m, byte, OTHER_STAGE - 1, "addend_byte")
        width, outputs = g.cols * ELEMENT.bits, []
        for tile in tiles:
            reader, writer = ram(m, f"addends{tile}", width, ADDEND_ENTRIES)
            count_bytes("addend", reader, writer)
            drive(m, writer, en=delivery.addends, addr=delivery.entry, data=delivery.slot.word_select(tile, width))
            drive(m, reader, en=reading & (byte == tile), addr=entry)
            outputs.append(reader.data)
        return wire(m, select(register(m, byte, "read_byte"), outputs), "addends")
