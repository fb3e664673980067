"""The control processor: it reads the stored program and dispatches it, in order, to the engines' queues."""

from dataclasses import fields
from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.dealer import Dealer, deal_layout
from gridbeat.npu.circuit.formats import (
    COUNTER_BITS,
    COUNTS,
    INDEX_BITS,
    INSTRUCTION_BITS,
    Fields,
    dispatched_layout,
    field_bits,
    is_kind,
    kinds_of,
    operand_names,
)
from gridbeat.npu.circuit.host import ENDING
from gridbeat.npu.circuit.meter import count
from gridbeat.npu.circuit.parts import drive, history, index_bits, pack, ram, register, select, wire
from gridbeat.npu.circuit.queues import have_finished
from gridbeat.npu.machine.geometry import LOOP_DEPTH, REGISTERS, Geometry

DISPATCH_BUS = StructLayout(
    {
        "push": len(machine.Engine),
        "assign": 1,
        "rows_done": signed(32),
        "tiles_done": signed(32),
        "instruction": dispatched_layout(),
    }
)
"""What the engines and the processors see of an instruction in the cycle of its dispatch."""

BOOT_FETCH = int.from_bytes(machine.encode([machine.Fetch(first=0, count=machine.BOOT_INSTRUCTIONS)]), "little")
LONG_AGO = (1 << 12) - 1
"""A lag that is always met: no engine has so many instructions unfinished."""
UPDATE_FIELDS = [field.name for field in fields(machine.Update)]


def program_write_layout(geometry: Geometry) -> StructLayout:
    """A DRAM beat for the program memory, whose `address` counts beats."""
    beats = geometry.program_entries * machine.INSTRUCTION_BYTES // geometry.beat_bytes
    return StructLayout({"valid": 1, "address": index_bits(beats), "data": geometry.beat_bytes * 8})


class Control(wiring.Component):
    """An instruction is read in the cycle of the last one's dispatch, decoded in the next, and then has its turn.

    The cycle after `start` is time 0. Instruction `index` leaves with `dispatching` and `halt`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        engines = len(machine.Engine)
        super().__init__(
            {
                **{"start": In(1), "program": In(program_write_layout(geometry))},
                **{"room": In(engines), "finished": In(COUNTS), "bus": Out(DISPATCH_BUS), "needed": Out(COUNTS)},
                **{"dispatching": Out(1), "index": Out(INDEX_BITS), "halt": Out(ENDING)},
                "deal": Out(deal_layout(geometry)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reading, next_index = Signal(), Signal(INDEX_BITS)
        word = self._program_memory(m, reading, next_index)
        wait, step = Fields(machine.Wait, word), Fields(machine.Step, word)
        booting = history(m, self.start, 1, "booting")[1]
        decoding = history(m, reading, 1, "decoding")[1]
        waits_for_boot, has_turn, lingering = Signal(), Signal(), Signal()

        kinds = {kind: register(m, is_kind(word, kind), f"is_{kind.__name__.lower()}") for kind in machine.KINDS}
        engines = Cat(Cat(kinds[kind] for kind in kinds_of(engine)).any() for engine in machine.Engine)
        waits_met = have_finished(self.finished, self.needed)
        going = wire(m, has_turn & Mux(kinds[machine.Wait], waits_met, ~(engines & ~self.room).any()), "going")
        push = wire(m, Mux(going, engines, 0) | booting << machine.Engine.DMA, "push", len(machine.Engine))
        dispatched = self._count_dispatches(m, wait, push, decoding, going & kinds[machine.Begin])

        registers = _Registers(m, clear=self.start)
        instruction = pack(dispatched_layout(), word=word, operands=Cat(*registers.operands(word, decoding)))
        running, deals = has_turn | lingering, kinds[machine.Begin] | kinds[machine.Share]
        updated = registers.run_updates(step, decoding, running & kinds[machine.Step])
        m.submodules.dealer = dealer = Dealer(self._geometry)
        drive(m, dealer, instruction=instruction, decoding=decoding, running=running & deals)
        drive(m, dealer, begins=kinds[machine.Begin], shares=kinds[machine.Share])
        unfinished = wire(m, kinds[machine.Step] & ~updated | deals & ~dealer.finished, "unfinished")
        booted = waits_for_boot & (self.finished[machine.Engine.DMA] == dispatched[machine.Engine.DMA])
        leaving = wire(m, (going | lingering) & ~unfinished, "leaving")
        self._follow_repeats(m, word, kinds, leaving, next_index, waits_for_boot)

        halt = pack(ENDING, valid=going & kinds[machine.Wait] & wait.halt, layers=wait.layers)
        drive(m, self, dispatching=going, halt=halt, deal=dealer.deal)
        m.d.comb += reading.eq(booted | leaving & ~self.halt.valid)
        m.d.sync += [
            waits_for_boot.eq(booting | waits_for_boot & ~booted),
            has_turn.eq(decoding | has_turn & ~going),
            lingering.eq(running & unfinished),
            self.index.eq(Mux(reading, next_index, self.index)),
        ]
        bus = pack(
            DISPATCH_BUS,
            push=push,
            assign=going & kinds[machine.Assign],
            rows_done=registers.copy_of(machine.ROWS_DONE),
            tiles_done=registers.copy_of(machine.TILES_DONE),
            instruction=pack(dispatched_layout(), word=Mux(booting, BOOT_FETCH, word), operands=instruction.operands),
        )
        drive(m, self, bus=bus)
        count("instructions", self.dispatching)
        return m

    def _program_memory(self, m: Module, reading: Any, index: Any) -> Any:
        """Returns the instruction read last. A row holds one, or two if a beat does."""
        beat_bits = self._geometry.beat_bytes * 8
        row_bits = max(INSTRUCTION_BITS, beat_bits)
        beats, instructions = row_bits // beat_bits, row_bits // INSTRUCTION_BITS
        read, write = ram(m, "program", row_bits, self._geometry.program_entries // instructions, beat_bits)
        lane_bits = beats.bit_length() - 1
        lanes = self.program.valid << self.program.address[:lane_bits]
        drive(m, write, en=lanes, addr=self.program.address[lane_bits:], data=self.program.data.replicate(beats))
        drive(m, read, en=reading, addr=index >> instructions - 1)
        halves = [read.data.word_select(half, INSTRUCTION_BITS) for half in range(instructions)]
        return wire(m, select(self.index, halves), "word")

    def _count_dispatches(self, m: Module, wait: Fields, push: Any, decoding: Any, begins: Any) -> list[Signal]:
        """Turns the instruction's waits into the counts that the engines must have finished.

        A landmark is kept as its lag, which grows with each dispatch until it is `LONG_AGO`.
        """
        counts = []
        for engine in machine.Engine:
            name = engine.name.lower()
            count, landmark = (
                Signal(COUNTER_BITS, name=f"{name}_dispatched"),
                Signal(range(LONG_AGO + 1), name=f"{name}_landmark"),
            )
            given = getattr(wait, f"wait_{name}")
            lag = wire(m, Mux(given == machine.NO_WAIT, LONG_AGO, given), f"{name}_lag")
            grown = Mux(push[engine] & (landmark != LONG_AGO), landmark + 1, landmark)
            m.d.sync += [
                count.eq(count + push[engine]),
                landmark.eq(Mux(self.start, LONG_AGO, Mux(begins, lag, grown))),
            ]
            with m.If(self.start):
                m.d.sync += self.needed[engine].eq(count - LONG_AGO)
            with m.Elif(decoding):
                nearer = wait.wait_landmarks[engine] & (landmark < lag)
                m.d.sync += self.needed[engine].eq(Mux(nearer, count - landmark, count - lag))
            counts.append(count)
        return counts

    def _follow_repeats(self, m: Module, word: Any, kinds: Any, leaving: Any, next_index: Any, booting: Any) -> None:
        """Keeps the stack of open repeats, whose top is in registers, and says which instruction comes next."""
        frame = StructLayout({"first": INDEX_BITS, "rounds": field_bits(machine.Repeat, "count")})
        m.submodules.repeats = stack = Memory(shape=frame.size, depth=LOOP_DEPTH, init=[])
        outer, saved = stack.read_port(domain="comb"), stack.write_port()
        top, depth = Signal(frame, reset_less=True), Signal(range(LOOP_DEPTH))
        closes = register(m, is_kind(word, machine.Step) & Fields(machine.Step, word).closes, "closes")
        again = closes & (top.rounds != 1)
        opening = leaving & kinds[machine.Repeat]
        drive(m, outer, addr=depth - 1)
        drive(m, saved, en=opening, addr=depth, data=top)
        m.d.comb += next_index.eq(Mux(booting, 0, Mux(again, top.first, self.index + 1)))
        with m.If(opening):
            m.d.sync += [top.eq(pack(frame, first=self.index + 1, rounds=Fields(machine.Repeat, word).count))]
            m.d.sync += depth.eq(depth + 1)
        with m.Elif(leaving & again):
            m.d.sync += top.rounds.eq(top.rounds - 1)
        with m.Elif(leaving & closes):
            m.d.sync += [top.eq(outer.data), depth.eq(depth - 1)]


class _Registers:
    """The register file. A register that has not been written since the start reads as zero, as register 0 does."""

    def __init__(self, m: Module, clear: Any) -> None:
        self._m, self._clear = m, clear
        m.submodules.registers = self._memory = Memory(shape=signed(32), depth=REGISTERS, init=[])
        self._write = self._memory.write_port()
        self._written = Signal(REGISTERS, name="written")
        newly = (self._write.en << self._write.addr) & ((1 << REGISTERS) - 2)
        m.d.sync += self._written.eq(Mux(clear, 0, self._written | newly))

    def read(self, number: Any, name: str) -> Any:
        port = self._memory.read_port(domain="comb")
        drive(self._m, port, addr=number)
        return wire(self._m, Mux(self._written.bit_select(port.addr, 1), port.data, 0), name, signed(32))

    def copy_of(self, number: int) -> Signal:
        copy = Signal(signed(32), name=f"register{number}")
        written = self._write.en & (self._write.addr == number)
        self._m.d.sync += copy.eq(Mux(self._clear, 0, Mux(written, self._write.data, copy)))
        return copy

    def operands(self, word: Any, decoding: Any) -> list[Any]:
        """The value of each kind's first operand, its second and so on, from the cycle after `decoding`."""
        values = []
        for place in range(dispatched_layout()["operands"].shape.length):
            number, offset = (_operand_field(word, place, suffix) for suffix in ("_register", ""))
            base = register(self._m, self.read(number, f"read{place}"), f"base{place}", when=decoding)
            values.append((base + register(self._m, offset, f"offset{place}", when=decoding))[:32])
        return values

    def run_updates(self, step: Fields, decoding: Any, running: Any) -> Any:
        """Makes one update in each cycle of `running`, and returns whether none is left."""
        m = self._m
        made, carry = Signal(len(step.updates)), Signal()
        finished = wire(m, made == register(m, step.updates, "updates"), "updated")
        making = running & ~finished
        following = wire(m, Mux(decoding, 0, made + making), "next_update", len(made))
        m.d.sync += made.eq(following)

        def field(name: str) -> Any:
            choices = [getattr(step, f"update{index}_{name}") for index in range(machine.UPDATES_PER_STEP)]
            return register(m, select(following, choices), f"update_{name}")

        target, source, amount, limit, on_carry = map(field, UPDATE_FIELDS)
        total = wire(m, self.read(source, "update_base") + amount, "update_sum", signed(32))
        excess = wire(m, total - limit, "update_excess")
        carries = limit.any() & ~excess[-1]
        writing = making & (carry | ~on_carry)
        drive(m, self._write, en=writing, addr=target, data=Mux(carries, excess, total))
        m.d.sync += carry.eq(~self._clear & Mux(writing & limit.any(), carries, carry))
        return finished


def _operand_field(word: Any, place: int, suffix: str) -> Any:
    """A field of the instruction's operand number `place`, or zero if it has none."""
    choices = [
        getattr(Fields(kind, word), operand_names(kind)[place] + suffix) if place < len(operand_names(kind)) else 0
        for kind in machine.KINDS
    ]
    return select(Fields(machine.Wait, word).opcode, choices)
