"""The end of a load or a fetch: read beats become words of the buffer, or instructions."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.buffer import beat_layout
from gridbeat.npu.circuit.control import program_write_layout
from gridbeat.npu.circuit.dma.chunker import Chunker, lanes_of
from gridbeat.npu.circuit.dma.orders import DRAM_FIELDS, LIMITS, order_layout
from gridbeat.npu.circuit.parts import delayed, drive, history, pack, register, wire
from gridbeat.npu.circuit.queues import Queue
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import WINDOW_BEATS

ALIGNMENT = 2
"""Cycles from a chunk to its offer to the buffer: one for the window, and one for the shifter."""


class Loader(wiring.Component):
    """Keeps each `order` that comes with `push`, and cuts it into chunks again as its beats arrive.

    Once `failed`, it throws beats away.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"push": In(1), "order": In(order_layout(g)), "r": In(axi.read_beats(g.beat_bytes))},
                **{"beat": Out(beat_layout(g)), "program": Out(program_write_layout(g))},
                **{"failed": In(1), "finishing": Out(1)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        m.submodules.chunker = chunker = Chunker(g)
        wiring.connect(m, self._queued_orders(m), chunker.orders)
        chunk, offered = chunker.chunks.payload, chunker.chunks.valid
        drive(m, chunker.chunks, ready=self.r.valid | ~chunk.new_beat)
        drive(m, self.r, ready=offered & chunk.new_beat | self.failed)
        passing = wire(m, offered & chunker.chunks.ready & ~self.failed, "passing")

        data = self._aligned(m, chunk, passing)
        lanes = Mux(passing, Cat(lanes_of(g, chunk)), 0)
        for cycle in range(ALIGNMENT):
            earlier, lanes = lanes, Signal(g.dma_ports, name=f"lanes{cycle}")
            m.d.sync += lanes.eq(earlier)
        fetching, late = delayed(m, chunker.order.fetching, ALIGNMENT, "fetching"), delayed(m, chunk, ALIGNMENT, "late")
        drive(m, self.beat, lanes=Mux(fetching, 0, lanes), address=late.buffer, data=data)
        drive(m, self.beat, part=late.part, ends_word=late.ends_word)
        drive(m, self.program, valid=fetching & lanes[0], address=late.buffer[exact_log2(g.dma_ports) :], data=data)
        drive(m, self, finishing=history(m, passing & chunk.last, ALIGNMENT + 1, "settling")[-1])
        return m

    def _queued_orders(self, m: Module) -> Any:
        """The queue leaves out what only addresses and strobes need."""
        layout = order_layout(self._geometry)
        widths = {name: field.width for name, field in layout if name not in ("saving", "width", "more_beats", *LIMITS)}
        kept = StructLayout(widths | dict.fromkeys(DRAM_FIELDS, exact_log2(self._geometry.beat_bytes)))
        m.submodules.orders = queue = Queue(kept, machine.IN_FLIGHT)
        orders = stream.Signature(layout).create(path=("queued",))
        drive(m, queue, push=self.push, item=pack(kept, **{name: self.order[name] for name in widths}))
        drive(m, queue, pop=orders.valid & orders.ready)
        drive(m, orders, valid=queue.has_head, payload=pack(layout, **{name: queue.head[name] for name in widths}))
        return orders

    def _aligned(self, m: Module, chunk: Any, passing: Any) -> Any:
        """The chunk's bytes from the lowest on, `ALIGNMENT` cycles later."""
        arriving, window = wire(m, passing & chunk.new_beat, "arriving"), [self.r.payload.data]
        for age in range(WINDOW_BEATS):
            window.insert(0, register(m, window[0], f"window{age}", when=arriving))
        place = register(m, chunk.place, "place", when=passing)
        shifted = Cat(*window[:-1]).bit_select(place.shift_left(3), len(self.beat.data))
        return register(m, shifted, "aligned")
