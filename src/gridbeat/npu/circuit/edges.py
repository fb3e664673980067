"""The memories along an array's two edges. Zero points come off here, so the PEs see 9-bit operands."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.array import OPERAND
from gridbeat.npu.circuit.delivery import column_entry, delivery_signature
from gridbeat.npu.circuit.fill import window_signature
from gridbeat.npu.circuit.formats import COORDINATE, column_bits
from gridbeat.npu.circuit.parts import drive, index_bits, ram, register, wire
from gridbeat.npu.graph.arithmetic import ELEMENT
from gridbeat.npu.machine.geometry import Geometry


def row_read_layout(geometry: Geometry) -> StructLayout:
    entry, byte = index_bits(geometry.row_entries), index_bits(geometry.slot_channels)
    return StructLayout({"valid": 1, "new_entry": 1, "entry": entry, "byte": byte, "zero": signed(ELEMENT.bits)})


def column_read_layout(geometry: Geometry) -> StructLayout:
    return StructLayout({"valid": 1, "address": column_bits(geometry), "zero": signed(ELEMENT.bits)})


class Row(wiring.Component):
    """Takes its window's taps from the slots as they pass, and feeds them to the array a byte at a time.

    `operand` and `passed`, which is the next row's `read`, come a cycle after `read`. Only a `new_entry` is fetched.
    """

    def __init__(self, geometry: Geometry, index: int) -> None:
        self._geometry, self._index = geometry, index
        reads = row_read_layout(geometry)
        super().__init__(
            {"window": In(window_signature(geometry)), "read": In(reads), "passed": Out(reads), "operand": Out(OPERAND)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, window = self._geometry, self.window.tap
        reader, writer = ram(m, "slots", len(self.window.slot), g.row_entries)

        taps_left, until_tap = Signal(len(window.taps)), Signal(len(window.dilation_x), reset_less=True)
        x, y_inside = Signal(COORDINATE.width, reset_less=True), Signal(reset_less=True)
        launching = wire(m, window.launch & (window.row == self._index), "launching")
        counting = wire(m, window.passing & taps_left.any(), "counting")
        taking = wire(m, launching | counting & (until_tap == 1), "taking")
        next_x = wire(m, Mux(launching, window.x, x + window.dilation_x), "next_x", len(x))
        m.d.sync += [
            taps_left.eq(Mux(taking, Mux(launching, window.taps, taps_left) - 1, taps_left)),
            until_tap.eq(Mux(taking, window.dilation_x, until_tap - counting)),
            x.eq(Mux(taking, next_x, x)),
            y_inside.eq(Mux(launching, window.y_inside, y_inside)),
            writer.addr.eq(Mux(launching, window.entry, writer.addr + taking)),
        ]
        inside = y_inside & register(m, next_x < window.width, "x_inside", when=taking)
        drive(m, writer, en=register(m, taking, "writing"))
        drive(m, writer, data=Mux(inside, self.window.slot, self.window.padding.replicate(g.slot_channels)))

        read = register(m, self.read, "reading")
        drive(m, reader, en=self.read.valid & self.read.new_entry, addr=self.read.entry)
        byte = reader.data.word_select(read.byte, ELEMENT.bits).as_signed()
        drive(m, self, passed=read, operand=Mux(read.valid, byte - read.zero, 0))
        return m


class Column(wiring.Component):
    """A column's memory. Its bytes go to the array and to the vector unit, a cycle after the read.

    A `skewed` read, of the dense mode, is `passed` on to the next column. All columns get a `direct` one at once.
    `operand` is zero except after a skewed read, or a direct one with `chained`.
    """

    def __init__(self, geometry: Geometry, index: int) -> None:
        self._geometry, self._index, g = geometry, index, geometry
        reads = column_read_layout(g)
        super().__init__(
            {
                "delivery": In(delivery_signature(g)),
                **{"skewed": In(reads), "passed": Out(reads), "direct": In(reads), "chained": In(1)},
                **{"value": Out(OPERAND), "operand": Out(OPERAND)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        entry = column_entry(g, self.delivery.slot, self._index)
        reader, writer = ram(m, "entries", len(entry), g.column_entries)
        drive(m, writer, en=self.delivery.columns[self._index], addr=self.delivery.entry, data=entry)

        read = wire(m, Mux(self.skewed.valid, self.skewed, self.direct), "read", self.skewed.shape())
        byte_bits = g.tiles_per_slot.bit_length() - 1
        drive(m, reader, en=read.valid, addr=read.address[byte_bits:])
        place = register(m, read.address[:byte_bits], "byte", when=read.valid) if byte_bits else 0
        zero = register(m, read.zero, "zero", when=read.valid)
        drive(m, self, value=reader.data.word_select(place, ELEMENT.bits).as_signed() - zero)
        for_array = register(m, self.skewed.valid | self.chained, "for_array")
        drive(m, self, operand=Mux(for_array, self.value, 0), passed=register(m, self.skewed, "passing"))
        return m
