"""The body of a save: words of the buffer become write beats."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.buffer import beat_layout, save_latency
from gridbeat.npu.circuit.dma.bursts import outgoing_chunks
from gridbeat.npu.circuit.dma.chunker import lanes_of
from gridbeat.npu.circuit.dma.orders import lane_bytes, order_layout
from gridbeat.npu.circuit.loops import up_or_down
from gridbeat.npu.circuit.parts import delayed, drive, history, pack, register, wire
from gridbeat.npu.circuit.queues import Queue
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import WINDOW_BEATS

BURST_COUNT_BITS = 32


class Saver(wiring.Component):
    """Asks the buffer for each chunk with `beat`, and gathers what is `saved` in a window of beats.

    A save is `finishing` in the cycle after its last response. Once `failed`, no further beat has a strobe.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"chunks": In(outgoing_chunks(g)), "order": In(order_layout(g))},
                **{"beat": Out(beat_layout(g)), "saved": In(g.beat_bytes * 8)},
                **{"w": Out(axi.write_beats(g.beat_bytes)), "b": In(axi.RESPONSES)},
                **{"failed": In(1), "finishing": Out(1)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, item = self._geometry, self.chunks.payload
        passing = wire(m, self.chunks.valid & self.chunks.ready, "passing")
        asked = register(m, item.chunk, "asked", when=passing)
        lanes = Signal(g.dma_ports)
        m.d.sync += lanes.eq(Mux(passing, Cat(lanes_of(g, item.chunk)), 0))
        drive(m, self.beat, lanes=lanes, saving=1, address=asked.buffer, part=asked.part)

        # A chunk's bytes reach the window after the registers `asked` and `data`, and the buffer between them.
        latency = save_latency(g) + 2
        data = register(m, self.saved, "data", when=history(m, lanes.any(), latency - 2, "answering")[-1])
        strobes = register(m, self._strobes(m, asked, lanes), "strobes")
        leaving, beat = self._gather(
            m,
            data,
            strobes=delayed(m, strobes, latency - 2, "strobes"),
            place=delayed(m, asked.place, latency - 1, "place"),
            moves=history(m, passing & (item.chunk.new_beat | item.chunk.drains), latency, "moves")[-1],
            opens=history(m, passing & item.sent, latency, "opens")[-1],
            ends_burst=delayed(m, item.ends_burst, latency, "ends_burst"),
        )
        self._send(m, passing & item.sent, leaving, beat, depth=latency + WINDOW_BEATS + 2)
        self._await_responses(m, passing & item.sent & item.starts_burst, passing & item.chunk.last)
        return m

    def _strobes(self, m: Module, chunk: Any, lanes: Any) -> Any:
        """Which of the chunk's bytes are within the save's three limits."""
        g, order, lane = self._geometry, self.order, lane_bytes(self._geometry)
        line_wanted = wire(m, chunk.line <= order.lines_left, "line_wanted")
        wanted_bytes = self._wanted_bytes(m)
        strobes = []
        for index in range(g.dma_ports):
            offset = wire(m, chunk.offset + index * lane, f"offset{index}")
            piece_wanted = Mux(order.whole_beats, offset < wanted_bytes, chunk.piece <= order.length_left)
            room = wire(m, chunk.bytes_left - Mux(order.whole_beats, offset & order.width - 1, offset), f"room{index}")
            wanted = lanes[index] & line_wanted & piece_wanted & ~room[-1]
            low_bits = exact_log2(lane)
            strobes.append(Mux(wanted, Mux(room[low_bits:].any(), -1, _lowest(room[:low_bits], lane)), 0)[:lane])
        return Cat(*strobes) & _lowest(chunk.count, g.beat_bytes)

    def _wanted_bytes(self, m: Module) -> Any:
        """`length_left` times `width`, where that is a power of two, as it is with `whole_beats`."""
        pieces, product = self.order.length_left, Const(0)
        for bit in range(exact_log2(self._geometry.word_bytes), len(self.order.width)):
            product |= Mux(self.order.width[bit] & ~pieces[-1], pieces[:-1].shift_left(bit), 0)
        return register(m, product, "wanted_bytes")

    def _gather(
        self, m: Module, data: Any, *, strobes: Any, place: Any, moves: Any, opens: Any, ends_burst: Any
    ) -> Any:
        """Writes the bytes from `place` on, after the window `moves`. Returns whether a beat leaves it, and which."""
        size, layout = self._geometry.beat_bytes, self.w.payload.shape()
        turned = wire(
            m, Cat(data, data).bit_select((~place[: exact_log2(size)] + 1).shift_left(3), len(data)), "turned"
        )
        placed = wire(m, strobes << place, "placed", WINDOW_BEATS * size)
        beats = [Signal(layout, name=f"window{index}", reset_less=True) for index in range(WINDOW_BEATS)]
        for index, (beat, newer) in enumerate(zip(beats, [*beats[1:], pack(layout, last=ends_burst)], strict=True)):
            kept, written = layout(wire(m, Mux(moves, newer, beat), f"kept{index}")), placed.word_select(index, size)
            merged = [Mux(written[k], turned.word_select(k, 8), kept.data.word_select(k, 8)) for k in range(size)]
            m.d.sync += beat.eq(pack(layout, data=Cat(*merged), strb=kept.strb | written, last=kept.last))
        present = Signal(WINDOW_BEATS)
        m.d.sync += present.eq(Mux(moves, Cat(present[1:], opens), present))
        return moves & present[0], beats[0]

    def _send(self, m: Module, opening: Any, leaving: Any, beat: Any, depth: int) -> None:
        """The buffer cannot be stalled, so a beat is begun only if the FIFO is sure to have room for it."""
        m.submodules.outgoing = fifo = SyncFIFO(width=len(beat.as_value()), depth=depth)
        promised = Signal(range(depth + 1))
        m.d.sync += promised.eq(up_or_down(promised, opening, self.w.valid & self.w.ready))
        drive(m, self.chunks, ready=(promised != depth) | ~self.chunks.payload.chunk.new_beat)
        drive(m, fifo, w_en=leaving, w_data=beat, r_en=self.w.ready)

        # A beat that has been offered must stay as it is.
        waiting = history(m, self.w.valid & ~self.w.ready, 1, "waiting")[1]
        muted, head = Signal(), beat.shape()(fifo.r_data)
        m.d.comb += muted.eq(Mux(waiting, register(m, muted, "was_muted"), self.failed))
        drive(m, self.w, valid=fifo.r_rdy)
        drive(m, self.w.payload, data=head.data, strb=Mux(muted, 0, head.strb), last=head.last)

    def _await_responses(self, m: Module, starts_burst: Any, ends_save: Any) -> None:
        """A queue has, for each save, the number of its last burst, from well before that burst's response."""
        begun, expected = Signal(BURST_COUNT_BITS), Signal(BURST_COUNT_BITS, init=1)
        m.d.sync += [begun.eq(Mux(starts_burst, begun + 1, begun)), expected.eq(expected + self.b.valid)]
        m.submodules.ends = ends = Queue(StructLayout({"burst": BURST_COUNT_BITS}), machine.IN_FLIGHT)
        finished = wire(m, self.b.valid & ends.has_head & (ends.head.burst == expected), "finished")
        drive(m, ends, push=ends_save, item=begun, pop=finished)
        drive(m, self.b, ready=1)
        m.d.sync += self.finishing.eq(finished)


def _lowest(count: Any, bits: int) -> Any:
    """A mask of the lowest `count` bits."""
    return ~(Const((1 << bits) - 1, bits) << count)[:bits]
