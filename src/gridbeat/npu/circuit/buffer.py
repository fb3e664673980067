"""The shared buffer: banks that every port visits in rotation, so that no two ports ever meet."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.formats import bank_bits, buffer_bits
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import delayed, drive, history, index_bits, pack, ram, register, rotated, select, wire
from gridbeat.npu.circuit.router import Router
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import BUFFER_READ, dma_spacing


def read_layout(geometry: Geometry) -> StructLayout:
    return StructLayout({"valid": 1, "address": buffer_bits(geometry)})


def write_layout(geometry: Geometry) -> StructLayout:
    word = geometry.word_bytes
    return StructLayout({"valid": 1, "address": buffer_bits(geometry), "enables": word, "data": word * 8})


def parts_of_word(geometry: Geometry) -> int:
    """DRAM beats in a word, or 1."""
    return max(geometry.word_bytes // geometry.beat_bytes, 1)


def beat_layout(geometry: Geometry) -> StructLayout:
    """One DRAM beat: the words from `address` on that `lanes` picks, or `part` of one word, perhaps its last."""
    return StructLayout(
        {
            "lanes": geometry.dma_ports,
            "saving": 1,
            "address": buffer_bits(geometry),
            "part": index_bits(parts_of_word(geometry)),
            "ends_word": 1,
            "data": geometry.beat_bytes * 8,
        }
    )


def save_latency(geometry: Geometry) -> int:
    """From the request for a beat to its data: the longest wait for a place, the read, and the holding register."""
    return dma_spacing(geometry) + 2


class Bank(wiring.Component):
    """A processor's `read` has its `data` two cycles later. The DMA engine goes through the holding register, `held`.

    After `ask`, that is written to `dma_row`, or with `saving` read from it, in the next cycle with `dma_turn`.
    `capture` says which parts of it take `dma_data`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        word, reads = geometry.word_bytes * 8, read_layout(geometry)
        super().__init__(
            {
                **{"read": In(reads), "write": In(write_layout(geometry)), "data": Out(word)},
                **{
                    "dma_turn": In(1),
                    "ask": In(1),
                    "saving": In(1),
                    "dma_row": In(buffer_bits(geometry) - bank_bits(geometry)),
                },
                **{"capture": In(parts_of_word(geometry)), "dma_data": In(word // parts_of_word(geometry))},
                "held": Out(word),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        reader, writer = ram(m, "words", g.word_bytes * 8, g.buffer_words // g.banks, granularity=8)
        read, write = register(m, self.read, "reading"), register(m, self.write, "writing")
        pending = Signal()
        m.d.sync += pending.eq(self.ask | pending & ~self.dma_turn)
        row, saving = register(m, self.dma_row, "row", when=self.ask), register(m, self.saving, "out", when=self.ask)
        dma_reads = wire(m, pending & self.dma_turn & saving, "dma_reads")
        dma_writes = wire(m, pending & self.dma_turn & ~saving, "dma_writes")
        count("buffer_read_words", reader.en)
        count("buffer_write_words", write.valid | dma_writes)

        drive(m, reader, en=read.valid | dma_reads, addr=Mux(self.dma_turn, row, read.address[bank_bits(g) :]))
        drive(m, writer, en=Mux(write.valid, write.enables, 0) | dma_writes.replicate(g.word_bytes))
        drive(
            m,
            writer,
            addr=Mux(self.dma_turn, row, write.address[bank_bits(g) :]),
            data=Mux(self.dma_turn, self.held, write.data),
        )

        arrived = history(m, dma_reads, 1, "arrived")[1]
        parts = []
        for part, captures in enumerate(self.capture):
            value = Mux(arrived, reader.data.word_select(part, len(self.dma_data)), self.dma_data)
            parts.append(register(m, value, f"held{part}", when=arrived | captures))
        drive(m, self, data=reader.data, held=Cat(*parts))
        return m


class Buffer(wiring.Component):
    """A processor may read and write the bank `turn` + its place, or any a whole number of rotations from that.

    All reads of a cycle have the same rotation, as have all writes. Data comes `BUFFER_READ` cycles later.

    The DMA engine offers a `beat` in any cycle. Its words are adjacent, so they come back to a bank no sooner than one
    of its places does, and it never waits. A beat that it is saving is `saved`, `save_latency` cycles later.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                "turn": Out(bank_bits(g)),
                "reads": In(read_layout(g)).array(g.processors),
                "words": Out(g.word_bytes * 8).array(g.processors),
                "writes": In(write_layout(g)).array(g.processors),
                "beat": In(beat_layout(g)),
                "saved": Out(g.beat_bytes * 8),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        banks = [Bank(g) for _ in range(g.banks)]
        m.d.sync += self.turn.eq(self.turn + 1)
        places = [g.place(processor) for processor in range(g.processors)]
        reads = Router(m, g.banks, dict(zip(places, self.reads, strict=True)), "read")
        writes = Router(m, g.banks, dict(zip(places, self.writes, strict=True)), "write")
        for index, bank in enumerate(banks):
            m.submodules[f"bank{index}"] = bank
            dma_turn = self.turn[: index_bits(dma_spacing(g))] == index % dma_spacing(g)
            drive(m, bank, read=reads.arrivals[index], write=writes.arrivals[index])
            drive(m, bank, dma_turn=register(m, dma_turn, f"dma_turn{index}"))

        answers = reads.answers([bank.data for bank in banks], BUFFER_READ - 1)
        for processor, place in enumerate(places):
            answered = history(m, self.reads[processor].valid, BUFFER_READ - 1, f"asked{processor}")[-1]
            m.d.comb += self.words[processor].eq(register(m, answers[place], f"word{processor}", when=answered))
        self._spread_beat(m, banks)
        self._collect_beat(m, banks)
        return m

    def _spread_beat(self, m: Module, banks: list[Bank]) -> None:
        g, beat = self._geometry, self.beat
        first_bank, row = beat.address[: bank_bits(g)], beat.address[bank_bits(g) :]
        next_row = wire(m, row + 1, "next_row")
        parts, width = parts_of_word(g), len(beat.data) // g.dma_ports
        chosen = rotated(m, [*beat.lanes, *[None] * (g.banks - g.dma_ports)], first_bank, "chosen")
        words = rotated(m, [beat.data.word_select(lane, width) for lane in range(g.dma_ports)], first_bank, "lane")
        asking = wire(m, Mux(beat.saving, beat.part == 0, beat.ends_word), "asking")
        captures = wire(m, Cat(~beat.saving & (beat.part == part) for part in range(parts)), "captures")
        for index, bank in enumerate(banks):
            drive(m, bank, ask=chosen[index] & asking, capture=Mux(chosen[index], captures, 0), saving=beat.saving)
            drive(m, bank, dma_row=Mux(first_bank > index, next_row, row), dma_data=words[index % g.dma_ports])

    def _collect_beat(self, m: Module, banks: list[Bank]) -> None:
        g = self._geometry
        layout = StructLayout({"back": bank_bits(g), "part": len(self.beat.part)})
        asked = delayed(m, pack(layout, back=-self.beat.address, part=self.beat.part), save_latency(g), "collect")
        words = Cat(*rotated(m, [bank.held for bank in banks], asked.back, "held")[: g.dma_ports])
        parts = [words.word_select(part, len(self.saved)) for part in range(parts_of_word(g))]
        drive(m, self, saved=select(asked.part, parts))
