"""How a filled slot reaches the columns' memories, and the registers that transpose it on its way."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.loops import running, tally
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import drive, index_bits, register, wire
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import (
    ADDEND_ENTRIES,
    FLOAT_ENTRIES,
    SETTING_ENTRIES,
    TABLE_COUNT,
    TABLE_ENTRIES,
    Geometry,
)


def table_words(geometry: Geometry) -> int:
    """Of a column's memory of tables. One slot fills one."""
    return TABLE_COUNT * TABLE_ENTRIES // geometry.table_step


def delivery_signature(geometry: Geometry) -> wiring.Signature:
    """From the fill port: in this cycle, `slot` is written to `entry` of the memories whose flags are set.

    `columns` has a flag for each column, `settings` one for each slot of a setting, and `inbox`, if it is built, one
    for each slot of a float tile.
    """
    g = geometry
    entry = index_bits(max(g.column_entries, SETTING_ENTRIES, ADDEND_ENTRIES, table_words(g), g.wide * FLOAT_ENTRIES))
    flags = {"columns": Out(g.cols), "settings": Out(g.setting_slots), "tables": Out(1), "addends": Out(1)}
    if g.wide:
        flags["inbox"] = Out(g.float_slots)
    return wiring.Signature({"slot": Out(g.slot_channels * ELEMENT.bits), "entry": Out(entry), **flags})


def column_entry(geometry: Geometry, slot: Any, col: int) -> Any:
    """A column's channel of each tile of a slot."""
    return Cat(slot.word_select(tile * geometry.cols + col, ELEMENT.bits) for tile in range(geometry.tiles_per_slot))


class Transposer(wiring.Component):
    """A register of one slot for each column. `delivery` is `plain`, in the same cycle, unless they are unloading.

    With `loading`, the next column's register takes the slot of `plain`. In the `cols` cycles after the `last` such
    slot, the columns that took one are written from their registers, from the entry of `plain` on.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, delivery = geometry, delivery_signature(geometry)
        super().__init__({"plain": In(delivery), "loading": In(1), "last": In(1), "delivery": Out(delivery)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, plain = self._geometry, self.plain
        unloading, loaded = Signal(), Signal(g.cols)
        piece = tally(m, "piece", index_bits(g.cols), clear=self.loading, step=unloading)
        entry = tally(m, "entry", len(plain.entry), clear=self.loading, first=plain.entry, step=unloading)
        ending = wire(m, unloading & (piece == g.cols - 1), "ending")
        running(m, unloading, start=self.loading & self.last, stop=ending)
        m.d.sync += loaded.eq(Mux(ending, 0, Mux(self.loading, Cat(1, loaded), loaded)))

        taking = wire(m, Mux(self.loading, Cat(1, loaded) & ~loaded, 0), "taking", g.cols)
        count("transposed_bytes", taking, g.slot_channels)
        slots = [register(m, plain.slot, f"slot{col}", when=taking[col]) for col in range(g.cols)]
        entry_bits = g.tiles_per_slot * ELEMENT.bits
        entries = [wire(m, slot.word_select(piece, entry_bits), f"entry{col}") for col, slot in enumerate(slots)]
        transposed = Cat(one.word_select(tile, ELEMENT.bits) for tile in range(g.tiles_per_slot) for one in entries)
        drive(
            m,
            self.delivery,
            slot=Mux(unloading, transposed, plain.slot),
            entry=Mux(unloading, entry, plain.entry),
            columns=Mux(unloading, loaded, plain.columns),
            settings=plain.settings,
            tables=plain.tables,
            addends=plain.addends,
        )
        if g.wide:
            drive(m, self.delivery, inbox=plain.inbox)
        return m
