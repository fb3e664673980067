"""A neuron block's queue of spikes."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import Walker, feed, layout_of, load_signature, packet_stream
from gridbeat.spiking.formats import Formats, Table
from gridbeat.spiking.network import MAX_SPIKES


class SpikeQueue(wiring.Component):
    """An entry is a neuron's run of FANOUT and its spikes after the first, so a level cannot overflow the queue.

    `push` stores `entry`, and `restart` empties the queue. Two cycles after `hold` falls, `packets` gives one a cycle.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        entry = data.StructLayout({"run": layout_of(formats.core[Table.RUNS]), "further": range(MAX_SPIKES)})
        super().__init__(
            {
                "load": In(load_signature(formats)),
                "restart": In(1),
                "push": In(1),
                "entry": In(entry),
                "hold": In(1),
                "packets": Out(packet_stream(formats)),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        formats, neurons = self.formats, self.formats.chip.neurons_per_core
        m.submodules.entries = entries = memory.Memory(shape=self.entry.shape(), depth=max(2, neurons), init=[])
        m.submodules.fanout = fanout = Walker(
            formats, formats.core, Table.FANOUT, formats.core[Table.RUNS].fields["count"]
        )
        wiring.connect(m, wiring.flipped(self.load), fanout.load)
        write, read, runs = entries.write_port(), entries.read_port(), fanout.runs
        tail, head, sent = Signal(range(neurons + 1)), Signal(range(neurons + 1)), Signal(range(MAX_SPIKES))
        waiting, last = (head != tail) & ~self.hold, sent == read.data.further
        free = ~runs.valid | runs.ready & last
        m.d.comb += [
            write.en.eq(self.push & (self.entry.run["count"] != 0)),
            write.addr.eq(tail),
            write.data.eq(self.entry),
            read.en.eq(waiting & free),
            read.addr.eq(head),
            runs.payload.start.eq(read.data.run.start),
            runs.payload["count"].eq(read.data.run["count"]),
            self.empty.eq(~(waiting | runs.valid | self.packets.valid)),
        ]
        m.d.sync += [tail.eq(Mux(self.restart, 0, tail + write.en)), head.eq(Mux(self.restart, 0, head + read.en))]
        with m.If(free):
            m.d.sync += [runs.valid.eq(waiting), sent.eq(0)]
        with m.Elif(runs.ready):
            m.d.sync += sent.eq(sent + 1)
        packet = fanout.words.payload.fanout
        feed(m, fanout.words, self.packets, core=packet.core, neuron=packet.neuron)
        return m
