"""The tables through which a store may send its values."""

from amaranth import Cat, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu.circuit.delivery import delivery_signature, table_words
from gridbeat.npu.circuit.meter import count_bytes
from gridbeat.npu.circuit.parts import drive, ram, register, wire
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import TABLE_COUNT, Geometry


class Tables(wiring.Component):
    """From a cycle after `valid`, `results` are the `values`, or with `looks_up` their entries in `table`.

    Each column has a memory of its own, since each looks up another entry.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, element = geometry, signed(ELEMENT.bits)
        choice = {"valid": In(1), "looks_up": In(1), "table": In(range(TABLE_COUNT))}
        columns = {"values": In(element).array(geometry.cols), "results": Out(element).array(geometry.cols)}
        super().__init__({"delivery": In(delivery_signature(geometry)), **choice, **columns})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, delivery = self._geometry, self.delivery
        step_bits = exact_log2(g.table_step)
        looking_up = wire(m, self.valid & self.looks_up, "looking_up")
        looked_up = register(m, self.looks_up, "looked_up", when=self.valid)
        for col, (value, result) in enumerate(zip(self.values, self.results, strict=True)):
            reader, writer = ram(m, f"tables{col}", g.table_step * ELEMENT.bits, table_words(g))
            count_bytes("table", reader, writer)
            drive(m, writer, en=delivery.tables, addr=delivery.entry, data=delivery.slot)
            # With its sign bit flipped, a value counts from the lowest.
            drive(m, reader, en=looking_up, addr=Cat(value[step_bits:-1], ~value[-1], self.table))
            held = register(m, value, f"value{col}", when=self.valid)
            entry = reader.data.word_select(held[:step_bits], ELEMENT.bits) if step_bits else reader.data
            m.d.comb += result.eq(Mux(looked_up, entry, held))
        return m
