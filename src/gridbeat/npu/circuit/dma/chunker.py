"""Cutting an order into chunks: the bytes that move in one cycle.

The chunks, and which of them start a beat, are those of a run at the worst place in a beat that its grain allows. So
time never depends on an address. The address only says where in a window of the last three beats the bytes lie.
"""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu.circuit.buffer import parts_of_word
from gridbeat.npu.circuit.dma.orders import DRAM_FIELDS, count_bits, lane_bytes, order_layout, target_bits
from gridbeat.npu.circuit.loops import Loops, running, tally
from gridbeat.npu.circuit.parts import drive, index_bits, pack, register, wire
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import WINDOW_BEATS, block_gap


def chunk_layout(geometry: Geometry) -> StructLayout:
    """`count` bytes, from byte `place` of the window, and from `part` of the word `buffer` on.

    With `new_beat`, the window moves on by a beat first. `run` is the run's address in DRAM. The chunk is `offset`
    bytes into a piece of a run of a line, which are numbered from 1, and its block has `bytes_left`.

    A block's gap is chunks of no bytes. `drains` marks those that empty the window, and `last` the order's last.
    """
    order = order_layout(geometry)
    return StructLayout(
        {
            **{"count": count_bits(geometry), "place": index_bits(WINDOW_BEATS * geometry.beat_bytes)},
            **{"buffer": target_bits(geometry), "part": index_bits(parts_of_word(geometry)), "ends_word": 1},
            **{"new_beat": 1, "starts_run": 1, "run": 32, "drains": 1, "last": 1},
            **{"offset": order["piece_bytes"].shape, "piece": order["length"].shape, "line": order["lines"].shape},
            "bytes_left": signed(32),
        }
    )


def lanes_of(geometry: Geometry, chunk: Any) -> list[Any]:
    """Whether the chunk has bytes in each of a beat's lanes."""
    return [chunk.count > lane * lane_bytes(geometry) for lane in range(geometry.dma_ports)]


class Chunker(wiring.Component):
    """An order that is taken in cycle t has its first chunk offered in t + 2. One order follows another with no pause.

    `order` is the order of every chunk that has bytes or a beat, up to two cycles after that chunk is taken.
    `closing` says that, if nothing stalls, another order would be taken in the next cycle.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        orders, chunks = stream.Signature(order_layout(geometry)), stream.Signature(chunk_layout(geometry))
        members = {"orders": In(orders), "chunks": Out(chunks), "order": Out(order_layout(geometry))}
        super().__init__({**members, "closing": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, arriving = self._geometry, self.orders.payload
        taking = wire(m, self.orders.valid & self.orders.ready, "taking")
        order = register(m, arriving, "taken", when=taking)
        active, in_gap, in_last_gap, starts_run = Signal(), Signal(), Signal(), Signal(reset_less=True)
        advancing = wire(m, active & (self.chunks.ready | ~self.chunks.valid), "advancing")
        moving = wire(m, advancing & ~in_gap, "moving")

        ends_piece = Signal()
        count, part, ends_word = self._cut(m, order, taking, moving, starts_run, ends_piece)
        counts = [order.words, order.length, order.runs, order.lines, order.blocks]
        loops = Loops(m, "loops", counts, clear=taking, step=moving & ends_word)
        ends_run, ends_block = (moving & ends_word & loops.ends[level] for level in (1, 3))
        m.d.comb += ends_piece.eq(moving & ends_word & loops.ends[0])
        m.d.sync += starts_run.eq(taking | ends_run | starts_run & ~moving)

        waited = tally(m, "waited", range(block_gap(g)), clear=~in_gap, step=advancing)
        ends_gap = wire(m, advancing & (waited == block_gap(g) - 1) & in_gap, "ends_gap")
        running(m, in_gap, start=ends_block, stop=ends_gap)
        running(m, in_last_gap, start=ends_block & loops.last, stop=ends_gap)
        running(m, active, start=taking, stop=ends_gap & in_last_gap)
        drive(m, self, order=order, closing=~active | in_last_gap & (waited >= block_gap(g) - 2))
        drive(m, self.orders, ready=~active | ends_gap & in_last_gap)

        run = wire(m, order.dram + loops.cursor("run", 32, [0, 0, *(order[name] for name in DRAM_FIELDS[1:])]), "run")
        new_beat, place = self._follow_beats(m, order, moving, starts_run, count, run)
        words = Mux(order.whole_beats, count[exact_log2(lane_bytes(g)) :], ends_word)
        chunk = pack(
            chunk_layout(g),
            count=Mux(in_gap, 0, count),
            place=place,
            buffer=self._follow_words(m, order, taking, moving, ends_block, words),
            part=part,
            ends_word=ends_word | order.whole_beats,
            new_beat=new_beat & ~in_gap,
            starts_run=starts_run,
            run=run,
            drains=in_gap & (waited < WINDOW_BEATS),
            last=ends_gap & in_last_gap,
            offset=tally(m, "offset", len(order.piece_bytes), clear=taking | ends_piece, step=moving, stride=count),
            piece=loops.numbers[1],
            line=loops.numbers[3],
            bytes_left=self._follow_bytes_left(m, order, taking, ends_block),
        )
        drive(m, self.chunks, payload=register(m, chunk, "chunk", when=advancing))
        running(m, self.chunks.valid, start=advancing, stop=self.chunks.ready)
        return m

    def _cut(self, m: Module, order: Any, taking: Any, moving: Any, starts_run: Any, ends_piece: Any) -> Any:
        """The chunk's count and part, and whether it ends a word. A piece's spare words take an empty chunk each."""
        g = self._geometry
        left = Signal(len(order.piece_bytes), name="left", reset_less=True)
        most = wire(m, Mux(starts_run, order.opening, Mux(order.whole_beats, g.beat_bytes, lane_bytes(g))), "most")
        exhausts = wire(m, left <= most, "exhausts")
        following = Mux(ends_piece, order.piece_bytes, Mux(exhausts, 0, left - most))
        m.d.sync += left.eq(Mux(taking, self.orders.payload.piece_bytes, Mux(moving, following, left)))
        part = Signal(range(parts_of_word(g)), name="part", reset_less=True)
        ends_word = wire(m, exhausts | most.any() & ~order.whole_beats & (part == parts_of_word(g) - 1), "ends_word")
        m.d.sync += part.eq(Mux(taking | moving & ends_word, 0, part + (moving & most.any())))
        return wire(m, Mux(exhausts, left, most), "count", count_bits(g)), part, ends_word

    def _follow_beats(self, m: Module, order: Any, moving: Any, starts_run: Any, count: Any, run: Any) -> Any:
        """Whether the chunk needs a new beat, and its place in the window."""
        size = self._geometry.beat_bytes
        unused = Signal(exact_log2(size), reset_less=True)
        at_hand = wire(m, Mux(starts_run, order.assured, unused), "at_hand")
        short = wire(m, count > at_hand, "short")
        m.d.sync += unused.eq(Mux(moving, at_hand - count, unused))
        place = wire(m, run[: exact_log2(size)] + (order.assured - at_hand), "place")
        return starts_run | short, Mux(short, place + size, place + 2 * size)

    def _follow_words(self, m: Module, order: Any, taking: Any, moving: Any, ends_block: Any, words: Any) -> Any:
        bits, first = len(order.buffer), self.orders.payload.buffer
        block = tally(m, "block_start", bits, clear=taking, first=first, step=ends_block, stride=order.block_words)
        return block + tally(m, "block_word", bits, clear=taking | ends_block, step=moving, stride=words)

    def _follow_bytes_left(self, m: Module, order: Any, taking: Any, ends_block: Any) -> Any:
        """It stops once it is negative, so it never wraps."""
        left = Signal(signed(32), name="bytes_left", reset_less=True)
        falling = ends_block & ~left[-1]
        m.d.sync += left.eq(Mux(taking, self.orders.payload.bytes_left, Mux(falling, left - order.width, left)))
        return left
