"""Noticing a bus error, and when the port has then fallen quiet."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import register, wire


class Watchdog(wiring.Component):
    """Stands between the `engine` and the `bus`, and changes nothing.

    `failed` rises in the cycle after an answer that is not OKAY. `stopped` follows once no burst is offered or open.
    """

    def __init__(self, beat_bytes: int) -> None:
        port = axi.master(beat_bytes)
        super().__init__({"engine": In(port), "bus": Out(port), "failed": Out(1), "stopped": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wiring.connect(m, wiring.flipped(self.engine), wiring.flipped(self.bus))
        ar, r, aw, w, b = self.bus.ar, self.bus.r, self.bus.aw, self.bus.w, self.bus.b
        reading, writing, read, written = (channel.valid & channel.ready for channel in (ar, aw, r, b))
        count("dram_read_bytes", read, len(r.payload.data) // 8)
        count("dram_write_bytes", w.valid & w.ready, len(w.payload.strb))
        m.d.sync += self.failed.eq(self.failed | read & r.payload.resp.any() | written & b.payload.resp.any())

        # Beats are counted, so that `rlast` may stay unconnected. The sum is a cycle late, off the bus's paths.
        change, owed = Signal(range(-1, axi.MAX_BURST_BEATS + 1)), Signal(32)
        m.d.sync += change.eq(Mux(reading, ar.payload.len + 1, writing) - (read | written))
        m.d.sync += owed.eq(owed + change)
        offering = wire(m, ar.valid | aw.valid, "offering")
        quiet = ~offering & ~register(m, offering, "offered") & (owed == 0)
        m.d.sync += self.stopped.eq(self.failed & quiet)
        return m
