"""The DMA engine's blocks, and the rule for when it takes another instruction."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.buffer import dma_signature
from gridbeat.npu.circuit.control import program_write_layout
from gridbeat.npu.circuit.dma.bursts import Bursts
from gridbeat.npu.circuit.dma.chunker import Chunker
from gridbeat.npu.circuit.dma.loader import Loader
from gridbeat.npu.circuit.dma.orders import order_of
from gridbeat.npu.circuit.dma.saver import Saver
from gridbeat.npu.circuit.dma.watchdog import Watchdog
from gridbeat.npu.circuit.formats import is_kind
from gridbeat.npu.circuit.loops import running, up_or_down
from gridbeat.npu.circuit.parts import drive, wire
from gridbeat.npu.circuit.queues import engine_ports
from gridbeat.npu.machine.geometry import Geometry


class Dma(wiring.Component):
    """Any channel of `axi` may stall for any time.

    ```
    order -+-> chunker -> bursts -+-> ar, aw
           |                      +-> saver -> w
           +-> loader <- r
    ```

    After an answer that is not OKAY, no instruction finishes and no burst begins. It has `stopped` when the open
    bursts have ended, and then needs a reset.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **engine_ports(machine.Engine.DMA),
                **{"axi": Out(axi.master(g.beat_bytes)), "dram_base": In(32), "stopped": Out(1)},
                **{"program": Out(program_write_layout(g)), "buffer": Out(dma_signature(g))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        m.submodules.chunker = chunker = Chunker(g)
        m.submodules.bursts = bursts = Bursts(g)
        m.submodules.loader = loader = Loader(g)
        m.submodules.saver = saver = Saver(g)
        m.submodules.watchdog = watchdog = Watchdog(g.beat_bytes)
        wiring.connect(m, chunker.chunks, bursts.chunks)
        wiring.connect(m, bursts.outgoing, saver.chunks)
        for channel, block in {"ar": bursts, "aw": bursts, "r": loader, "w": saver, "b": saver}.items():
            wiring.connect(m, getattr(block, channel), getattr(watchdog.engine, channel))
        wiring.connect(m, watchdog.bus, wiring.flipped(self.axi))

        orders, order = chunker.orders, wire(m, order_of(m, g, self.issue.current, self.dram_base), "order")
        running(m, orders.valid, start=self.issue.start, stop=orders.ready)
        drive(m, orders, payload=order)
        drive(m, loader, order=order, push=orders.valid & orders.ready & ~order.saving, failed=watchdog.failed)
        for block in bursts, saver:
            drive(m, block, order=chunker.order, failed=watchdog.failed)
        drive(m, saver, saved=self.buffer.saved)
        drive(m, self, program=loader.program)
        drive(m, self.buffer, beat=Mux(order.saving, saver.beat, loader.beat))
        drive(m, self.buffer.beat, data=loader.beat.data)

        unfinished = Signal(range(machine.IN_FLIGHT + 1))
        m.d.sync += unfinished.eq(up_or_down(unfinished, self.issue.start, self.progress.finishing))
        same_way = is_kind(self.issue.head.word, machine.Save) == order.saving
        has_place = (unfinished == 0) | same_way & (unfinished != machine.IN_FLIGHT)
        drive(m, self, stopped=watchdog.stopped)
        drive(m, self.progress, free=chunker.closing & ~orders.valid & has_place)
        drive(m, self.progress, finishing=(loader.finishing | saver.finishing) & ~watchdog.failed)
        return m
