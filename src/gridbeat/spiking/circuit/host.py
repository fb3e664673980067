"""The router's host port, and the sequencer that takes the cores through each step."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import (
    Link,
    control_layout,
    layout_of,
    load_layout,
    loaded_table,
    read_runs,
    read_stage,
    shape_of,
)
from gridbeat.spiking.circuit.router import Fifos
from gridbeat.spiking.formats import DATA_BITS, PROBE, Command, Formats, Reply, Table


class HostPort(wiring.Component):
    """A step is the inputs and then each level, each ended by a barrier: a cycle in which the chip is `quiet`.

    `voltage` is the answer of core `peeked` to `control.peek`.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "load": In(load_layout(formats)),
                "commands": In(stream.Signature(data.StructLayout({"kind": Command, "data": DATA_BITS}))),
                "replies": Out(stream.Signature(data.StructLayout({"kind": Reply, "data": DATA_BITS}))),
                "link": Out(Link(formats)),
                "control": Out(control_layout(formats)),
                "quiet": In(1),
                "peeked": Out(shape_of(formats.unit)),
                "voltage": In(shape_of(formats.state)),
                "probe": Out(layout_of(PROBE)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control, replies = self.control, self.replies
        m.submodules.fifos = fifos = Fifos(self.formats)
        wiring.connect(m, fifos.link, wiring.flipped(self.link))
        m.d.comb += fifos.show(self.probe)

        settings = Signal(layout_of(self.formats.host[Table.SETTINGS]))
        with m.If(self.load.valid & (self.load.table == Table.SETTINGS)):
            m.d.sync += settings.eq(self.load.word)

        listening, reading, done = Signal(), Signal(), Signal()
        sending = self._send_inputs(m, listening, fifos.outgoing)
        peek_slot, showing, all_read = self._read_out(m, reading, settings.readouts)
        fsm, clear_slot = self._sequence(m, settings, self.quiet & ~sending, done & replies.ready)
        spike = fifos.incoming
        m.d.comb += [
            listening.eq(fsm.ongoing("inputs")),
            reading.eq(fsm.ongoing("read out")),
            done.eq(reading & all_read),
            control.go.eq(fsm.ongoing("go")),
            control.clear.eq(fsm.ongoing("clear")),
            control.slot.eq(Mux(fsm.ongoing("clear"), clear_slot, peek_slot)),
            # Output spikes have all left by the last barrier, so the three kinds never meet.
            replies.valid.eq(spike.valid | showing | done),
            replies.payload.kind.eq(Mux(done, Reply.DONE, Mux(showing, Reply.VOLTAGE, Reply.SPIKE))),
            replies.payload.data.eq(Mux(done, 0, Mux(showing, self.voltage, spike.payload))),
            spike.ready.eq(replies.ready),
        ]
        return m

    def _send_inputs(self, m: Module, listening: Signal, outgoing: Any) -> Any:
        """Turns each input event into its packets. Returns whether any is still on its way to the output FIFO."""
        commands = self.commands
        inputs, fanout = (loaded_table(m, table, self.formats.host, self.load) for table in (Table.RUNS, Table.FANOUT))
        spike = commands.valid & (commands.payload.kind == Command.SPIKE)
        runs, taken = read_stage(m, "run", inputs, commands.payload.data, listening & spike)
        m.d.comb += commands.ready.eq(listening & (~spike | taken))
        packets = read_runs(m, "packet", fanout, runs)
        wiring.connect(m, packets, outgoing)
        return runs.valid | packets.valid

    def _read_out(self, m: Module, reading: Signal, count: Any) -> tuple[Any, Signal, Any]:
        """Walks READOUTS. Returns the slot to peek at, whether `voltage` is a reply, and whether all have been."""
        table = loaded_table(m, Table.READOUTS, self.formats.host, self.load)
        readout, showing = Signal.like(count), Signal()
        more = reading & (readout != count)
        places, taken = read_stage(m, "place", table, readout, more)
        m.d.sync += readout.eq(Mux(reading, readout + (more & taken), 0))
        m.d.comb += [places.ready.eq(~showing | self.replies.ready), self.control.peek.eq(places.valid & places.ready)]
        with m.If(places.ready):
            m.d.sync += [showing.eq(places.valid), self.peeked.eq(places.payload.core)]
        return places.payload.slot, showing, ~(more | places.valid | showing)

    def _sequence(self, m: Module, settings: Any, quiet: Any, replied: Any) -> tuple[Any, Signal]:
        """The state machine, and the slot that it is clearing."""
        commands, control = self.commands, self.control
        level, now, slot = Signal.like(control.level), Signal.like(control.now), Signal.like(control.slot)
        m.d.comb += [control.level.eq(level), control.now.eq(now), control.ring_mask.eq(settings.ring_mask)]
        next_now = (now + 1) & settings.ring_mask
        with m.FSM() as fsm:
            with m.State("inputs"):
                with m.If(commands.valid & (commands.payload.kind == Command.START)):
                    m.d.sync += now.eq(0)
                    m.next = "clear"
                with m.If(commands.valid & (commands.payload.kind == Command.STEP)):
                    m.next = "input barrier"
            with m.State("clear"):
                m.d.sync += slot.eq(slot + 1)
                with m.If(slot == settings.last_slot):
                    m.d.sync += [slot.eq(0), now.eq(next_now)]
                    with m.If(now == settings.ring_mask):
                        m.next = "inputs"
            with m.State("input barrier"), m.If(quiet):
                m.d.sync += level.eq(0)
                m.next = "go"
            with m.State("go"):
                m.next = "level barrier"
            with m.State("level barrier"):
                with m.If(quiet & (level == settings.last_level)):
                    m.next = "read out"
                with m.Elif(quiet):
                    m.d.sync += level.eq(level + 1)
                    m.next = "go"
            with m.State("read out"), m.If(replied):
                m.d.sync += now.eq(next_now)
                m.next = "inputs"
        return fsm, slot
