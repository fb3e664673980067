"""The router's host port, and the sequencer that takes the cores through each step."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.formats import DATA_BITS, PROBE, Command, Formats, Reply, Table
from gridbeat.spiking.hw.parts import (
    Link,
    control_layout,
    layout_of,
    load_layout,
    loaded_table,
    read_runs,
    read_stage,
    shape_of,
)
from gridbeat.spiking.hw.router import Fifos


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
        tables, commands, replies, control = self.formats.host, self.commands, self.replies, self.control
        m.submodules.fifos = fifos = Fifos(self.formats)
        wiring.connect(m, fifos.link, wiring.flipped(self.link))
        m.d.comb += fifos.show(self.probe)

        settings = Signal(layout_of(tables[Table.SETTINGS]))
        with m.If(self.load.valid & (self.load.table == Table.SETTINGS)):
            m.d.sync += settings.eq(self.load.word)

        spike = Signal()
        inputs = loaded_table(m, Table.RUNS, tables, self.load)
        runs, spike_taken = read_stage(m, "run", inputs, commands.payload.data, spike)
        packets = read_runs(m, "packet", loaded_table(m, Table.FANOUT, tables, self.load), runs)
        wiring.connect(m, packets, fifos.outgoing)
        quiet = self.quiet & ~runs.valid & ~packets.valid

        readout, reading, showing = Signal.like(settings.readouts), Signal(), Signal()
        places, place_taken = read_stage(
            m, "place", loaded_table(m, Table.READOUTS, tables, self.load), readout, reading
        )
        m.d.comb += [places.ready.eq(~showing | replies.ready), control.peek.eq(places.valid & places.ready)]
        with m.If(places.ready):
            m.d.sync += [showing.eq(places.valid), self.peeked.eq(places.payload.core)]

        level, now, slot = Signal.like(control.level), Signal.like(control.now), Signal.like(control.slot)
        m.d.comb += [
            control.level.eq(level),
            control.now.eq(now),
            control.ring_mask.eq(settings.ring_mask),
            control.slot.eq(Mux(control.clear, slot, places.payload.slot)),
            # Output spikes have all left by the last barrier, so they never meet the replies below.
            replies.valid.eq(fifos.incoming.valid),
            replies.payload.kind.eq(Reply.SPIKE),
            replies.payload.data.eq(fifos.incoming.payload),
            fifos.incoming.ready.eq(replies.ready),
        ]
        next_now = (now + 1) & settings.ring_mask
        with m.FSM() as fsm:
            with m.State("inputs"):
                m.d.comb += spike.eq(commands.valid & (commands.payload.kind == Command.SPIKE))
                m.d.comb += commands.ready.eq(~spike | spike_taken)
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
            with m.State("input barrier"):
                m.d.sync += [level.eq(0), readout.eq(0)]
                with m.If(quiet):
                    m.next = "go"
            with m.State("go"):
                m.next = "level barrier"
            with m.State("level barrier"):
                with m.If(quiet & (level == settings.last_level)):
                    m.next = "read out"
                with m.Elif(quiet):
                    m.d.sync += level.eq(level + 1)
                    m.next = "go"
            with m.State("read out"):
                m.d.comb += reading.eq(readout != settings.readouts)
                m.d.sync += readout.eq(readout + (reading & place_taken))
                with m.If(showing):
                    m.d.comb += [replies.valid.eq(1), replies.payload.kind.eq(Reply.VOLTAGE)]
                    m.d.comb += replies.payload.data.eq(self.voltage)
                with m.Elif(~reading & ~places.valid):
                    m.d.comb += [replies.valid.eq(1), replies.payload.kind.eq(Reply.DONE), replies.payload.data.eq(0)]
                    with m.If(replies.ready):
                        m.d.sync += now.eq(next_now)
                        m.next = "inputs"
        m.d.comb += [control.clear.eq(fsm.ongoing("clear")), control.go.eq(fsm.ongoing("go"))]
        return m
