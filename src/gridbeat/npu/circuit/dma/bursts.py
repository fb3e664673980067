"""Asking for a run's beats, in bursts."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.dma.chunker import chunk_layout
from gridbeat.npu.circuit.dma.orders import order_layout
from gridbeat.npu.circuit.loops import running
from gridbeat.npu.circuit.parts import drive, pack, register, wire
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import WINDOW_BEATS


def outgoing_chunks(geometry: Geometry) -> Any:
    """A save's chunks. A new beat is `sent` if its burst was asked for, and may start or end that burst."""
    flags = dict.fromkeys(("sent", "starts_burst", "ends_burst"), 1)
    return stream.Signature(StructLayout({"chunk": chunk_layout(geometry), **flags}))


class Bursts(wiring.Component):
    """A read is offered in the cycle after the chunk with its first beat, so at the pace at which its beats can be
    used. A write is offered a cycle later, or after the writes that wait, and then its beats may go ahead of it.

    A save's chunks go on to `outgoing`. Once `failed`, no burst is begun, but those that wait are still offered.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"chunks": In(stream.Signature(chunk_layout(g))), "order": In(order_layout(g)), "failed": In(1)},
                **{"ar": Out(axi.REQUESTS), "aw": Out(axi.REQUESTS), "outgoing": Out(outgoing_chunks(g))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chunk, size = self.chunks.payload, exact_log2(self._geometry.beat_bytes)
        burst_bits = exact_log2(min(axi.MAX_BURST_BEATS, axi.PAGE_BYTES >> size))
        next_beat, next_more = (Signal(32 - size, name=name, reset_less=True) for name in ("next_beat", "next_more"))
        beat = wire(m, Mux(chunk.starts_run, chunk.run[size:], next_beat), "beat")
        more = wire(m, Mux(chunk.starts_run, self.order.more_beats, next_more), "more")
        starts = wire(m, chunk.new_beat & (chunk.starts_run | (next_beat[:burst_bits] == 0)), "starts")

        # A beat leaves the saver's window only as later ones enter it, and AXI4 lets no beat wait for `awready`.
        burst = StructLayout({"beat": len(beat), "length": burst_bits})
        m.submodules.writes = writes = SyncFIFO(width=burst.size, depth=WINDOW_BEATS)

        offered = Signal()
        taken = wire(m, self.ar.valid & self.ar.ready | writes.w_en & writes.w_rdy, "taken")
        unblocked = wire(m, ~starts | ~offered | taken, "free")
        saving = self.order.saving
        drive(m, self.chunks, ready=unblocked & (self.outgoing.ready | ~saving))
        passing = wire(m, self.chunks.valid & self.chunks.ready, "passing")
        with m.If(passing & chunk.new_beat):
            m.d.sync += [next_beat.eq(beat + 1), next_more.eq(more - 1)]

        asking = wire(m, passing & starts & ~self.failed, "asking")
        running(m, offered, start=asking, stop=taken)
        room = ~beat[:burst_bits]
        newest = register(m, pack(burst, beat=beat, length=Mux(more < room, more, room)), "newest", when=asking)
        writing = register(m, saving, "writing", when=asking)
        drive(m, self.ar, payload=_request(newest, size), valid=offered & ~writing)
        drive(m, writes, w_data=newest, w_en=offered & writing, r_en=self.aw.ready)
        drive(m, self.aw, payload=_request(burst(writes.r_data), size), valid=writes.r_rdy)

        asked = Mux(starts, ~self.failed, register(m, ~self.failed, "asked", when=passing & starts))
        drive(m, self.outgoing, valid=self.chunks.valid & saving & unblocked)
        drive(m, self.outgoing.payload, chunk=chunk, sent=chunk.new_beat & asked, starts_burst=starts)
        drive(m, self.outgoing.payload, ends_burst=(more == 0) | (room == 0))
        return m


def _request(burst: Any, size: int) -> Any:
    return pack(
        axi.REQUESTS.members["payload"].shape,
        addr=burst.beat.shift_left(size),
        len=burst.length,
        size=size,
        burst=axi.INCREMENTING,
        prot=axi.UNPRIVILEGED_DATA,
        cache=axi.NORMAL_MEMORY,
    )
