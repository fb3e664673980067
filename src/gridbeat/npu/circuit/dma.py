"""The DMA engine: one transfer at a time between the AXI4 master and the buffer or the program memory."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.buffer import beat_layout, parts_of_word, save_latency
from gridbeat.npu.circuit.control import program_write_layout
from gridbeat.npu.circuit.formats import buffer_bits, is_kind, view
from gridbeat.npu.circuit.loops import Loops, running, tally
from gridbeat.npu.circuit.parts import clamped, delayed, drive, history, pack, register, wire
from gridbeat.npu.circuit.queues import engine_ports
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import dma_spacing


class _Plan:
    """A fetch or a transfer, as runs of beats at byte addresses. The registers load when the instruction starts."""

    def __init__(self, m: Module, g: Geometry, head: Any, start: Any, dram_base: Any) -> None:
        fetch, transfer = view(machine.Fetch, head), view(machine.Save, head)
        fetching, saving = is_kind(head.word, machine.Fetch), is_kind(head.word, machine.Save)

        def held(name: str, value: Any, shape: Any = None) -> Any:
            return register(m, value, name, shape, when=start)

        self.fetching, self.saving = held("fetching", fetching), held("saving", saving)
        word, instruction = exact_log2(g.word_bytes), exact_log2(machine.INSTRUCTION_BYTES)
        first_byte = fetch.first.shift_left(instruction)
        self.address = held("address", dram_base + Mux(fetching, first_byte, transfer.dram.shift_left(word)), 32)
        self.program_beat = held("program_beat", first_byte.shift_right(exact_log2(g.beat_bytes)))
        fetched_beats = fetch.count.shift_left(instruction - exact_log2(g.beat_bytes))
        self.beats = held("beats", Mux(fetching, fetched_beats, transfer.beats))
        self.counts = [held(name, Mux(fetching, 1, getattr(transfer, name))) for name in ("runs", "blocks")]
        strides = ("run_stride", "block_stride")
        self.strides = [held(name, getattr(transfer, name).shift_left(word), 32) for name in strides]
        self.length = held("length", transfer.length, buffer_bits(g))

        def limit(name: str) -> Any:
            whole = getattr(transfer, name)
            return held(
                f"{name}_limit", Mux(saving, clamped(getattr(transfer, f"{name}_left"), 0, whole), whole), len(whole)
            )

        self.length_limit, self.runs_limit, self.blocks_limit = limit("length"), limit("runs"), limit("blocks")


class Dma(wiring.Component):
    """Addresses go out a burst a cycle, ahead of the data, so splitting a run into bursts costs nothing.

    Any channel may stall for any time. `error` shows a response that is not OKAY; the transfer goes on.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        self._burst_bits = exact_log2(min(axi.MAX_BURST_BEATS, axi.PAGE_BYTES // g.beat_bytes))
        super().__init__(
            {
                **engine_ports(machine.Engine.DMA),
                **axi.master_ports(g.beat_bytes),
                **{"dram_base": In(32), "error": Out(1), "program": Out(program_write_layout(g))},
                **{"beat": Out(beat_layout(g)), "saved": In(g.beat_bytes * 8)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        plan = _Plan(m, g, self.head, self.start, self.dram_base)
        all_answered = self._issue_bursts(m, plan)

        active, moving, has_credit = Signal(), Signal(), Signal()
        loops = Loops(m, "data", [plan.beats, *plan.counts], clear=self.start, step=moving)
        running(m, active, start=self.start, stop=moving & loops.last)
        drive(m, self, rready=active & ~plan.saving, bready=1)
        m.d.comb += moving.eq(active & Mux(plan.saving, has_credit, self.rvalid))
        ends_burst = self._move_beats(m, plan, loops, moving)
        self._send(m, moving & plan.saving, ends_burst, has_credit)

        last = moving & loops.last
        loaded = history(m, last & ~plan.saving & ~plan.fetching, dma_spacing(g), "settling")[-1]
        busy = Signal()
        m.d.sync += self.finishing.eq(loaded | last & plan.fetching | all_answered)
        running(m, busy, start=self.start, stop=self.finishing)
        drive(m, self, free=~busy | self.finishing)
        m.d.sync += self.error.eq(self.rvalid & self.rready & self.rresp.any() | self.bvalid & self.bresp.any())
        return m

    def _issue_bursts(self, m: Module, plan: _Plan) -> Any:
        """Cuts runs wherever the longest burst would end. Returns whether the last write's response is here."""
        size = exact_log2(self._geometry.beat_bytes)
        active, issuing, ends_run, offered = Signal(), Signal(), Signal(), Signal()
        loops = Loops(m, "bursts", plan.counts, clear=self.start, step=issuing & ends_run)
        running(m, active, start=self.start, stop=issuing & ends_run & loops.last)
        room = Signal(self._burst_bits + 1)
        issued = tally(m, "issued", len(plan.beats), clear=self.start | issuing & ends_run, step=issuing, stride=room)
        run_address = plan.address + loops.cursor("offset", 32, plan.strides)
        first, left = wire(m, run_address[size:32] + issued, "first_beat"), wire(m, plan.beats - issued, "beats_left")
        taken = offered & Mux(plan.saving, self.awready, self.arready)
        m.d.comb += [
            room.eq((1 << self._burst_bits) - first[: self._burst_bits]),
            ends_run.eq(left <= room),
            issuing.eq(active & (taken | ~offered)),
        ]
        running(m, offered, start=issuing, stop=taken)
        address = register(m, first.shift_left(size), "burst_address", 32, when=issuing)
        length = register(m, Mux(ends_run, left, room) - 1, "burst_length", 8, when=issuing)
        for channel, chosen in (("ar", ~plan.saving), ("aw", plan.saving)):
            burst = {"valid": offered & chosen, "addr": address, "len": length, "size": size, "burst": axi.INCREMENTING}
            drive(m, self, **{channel + name: value for name, value in burst.items()})

        unanswered = Signal(32)
        m.d.sync += unanswered.eq(unanswered + (issuing & plan.saving) - self.bvalid)
        return self.bvalid & ~active & (unanswered == 1)

    def _move_beats(self, m: Module, plan: _Plan, loops: Loops, moving: Any) -> Any:
        """Offers each beat to the buffer or the program memory, a cycle later. Returns whether it ends a burst."""
        g = self._geometry
        size, part_bits = exact_log2(g.beat_bytes), exact_log2(parts_of_word(g))
        low_bits = size + self._burst_bits
        run_address = wire(m, plan.address + loops.cursor("offset", low_bits, [0, *plan.strides]), "run", low_bits)
        beat = wire(m, loops.numbers[0] - 1, "beat_index", len(plan.beats))
        skipped = run_address[min(exact_log2(g.word_bytes), size) : size]
        word = wire(m, beat[part_bits:].shift_left(exact_log2(g.dma_ports)) - skipped, "word_index")
        words_left = wire(m, plan.length_limit - word, "words_left", signed(len(word) + 2))
        wanted = ~plan.fetching & (loops.numbers[1] <= plan.runs_limit) & (loops.numbers[2] <= plan.blocks_limit)
        lanes = Cat((word >= -lane) & (words_left > lane) for lane in range(g.dma_ports))

        first = view(machine.Load, self.head).buffer
        run_ends = moving & loops.ends[0]
        run = tally(m, "buffer_run", buffer_bits(g), clear=self.start, first=first, step=run_ends, stride=plan.length)
        data = register(m, self.rdata, "arrived", when=self.rvalid)
        offered = Signal(g.dma_ports)
        m.d.sync += offered.eq(Mux(moving & wanted, lanes, 0))
        drive(
            m,
            self.beat,
            lanes=offered,
            saving=plan.saving,
            address=register(m, run + word, "buffer_address", buffer_bits(g)),
            part=register(m, beat[:part_bits], "part") if part_bits else Const(0),
            data=data,
        )
        address = register(m, plan.program_beat + beat, "program_address", len(self.program.address))
        drive(m, self.program, valid=history(m, moving & plan.fetching, 1, "fetched")[1], address=address, data=data)
        return loops.ends[0] | (run_address[size:] + beat)[: self._burst_bits].all()

    def _send(self, m: Module, asking: Any, ends_burst: Any, has_credit: Signal) -> None:
        """The buffer cannot be stalled, so a beat is asked for only if the FIFO is sure to have room for it."""
        g = self._geometry
        latency = save_latency(g)
        layout = StructLayout({"data": len(self.wdata), "lanes": g.dma_ports, "last": 1})
        m.submodules.outgoing = fifo = SyncFIFO(width=layout.size, depth=latency + 3)
        promised = Signal(range(fifo.depth + 1))
        m.d.sync += promised.eq(promised + asking - (self.wvalid & self.wready))
        m.d.comb += has_credit.eq(promised != fifo.depth)

        lanes, last = delayed(m, self.beat.lanes, latency, "lanes"), history(m, ends_burst, latency + 1, "last")[-1]
        drive(m, fifo, w_en=history(m, asking, latency + 1, "asked")[-1], r_en=self.wready)
        drive(m, fifo, w_data=pack(layout, data=self.saved, lanes=lanes, last=last))
        head = layout(fifo.r_data)
        strobes = Cat(lane.replicate(g.beat_bytes // g.dma_ports) for lane in head.lanes)
        drive(m, self, wvalid=fifo.r_rdy, wdata=head.data, wstrb=strobes, wlast=head.last)
