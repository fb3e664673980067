"""The host port's way in."""

from typing import Any

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.fifos import OutputFifo, sending_signature
from gridbeat.spiking.circuit.parts import Reader, Walker, feed, load_signature, loaded_word, shape_of, stream_of
from gridbeat.spiking.formats import Formats, Table


def event_stream(formats: Formats) -> stream.Signature:
    return stream_of(number=range(max(2, formats.chip.inputs)), code=shape_of(formats.code))


class InputLane(wiring.Component):
    """Turns each event into its packets for the cores of one lane, at one a cycle from two cycles later on.

    `busy` says that one is still on its way to the output FIFO.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "load": In(load_signature(formats)),
                "events": In(event_stream(formats)),
                "sending": Out(sending_signature(formats)),
                "busy": Out(1),
                "level": Out(range(formats.chip.fifo_depth + 1)),
                "stalled": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        formats, tables, event = self.formats, self.formats.lane, self.events.payload
        carried = {"neuron": shape_of(formats.address), "code": shape_of(formats.code)}
        m.submodules.read_runs = runs = Reader(formats, tables, Table.RUNS, **carried)
        m.submodules.read_fanout = fanout = Walker(
            formats, tables, Table.FANOUT, tables[Table.RUNS].fields["count"], **carried
        )
        m.submodules.output_fifo = fifo = OutputFifo(formats)
        wiring.connect(m, wiring.flipped(self.load), runs.load, fanout.load)
        wiring.connect(m, fifo.sending, wiring.flipped(self.sending))

        first = loaded_word(m, Table.FIRST_INPUT, tables, self.load).address
        run, packet = runs.words.payload, fanout.words.payload
        feed(m, self.events, runs.indices, index=event.number, neuron=first + event.number, code=event.code)
        feed(
            m, runs.words, fanout.runs, start=run.runs.start, count=run.runs["count"], neuron=run.neuron, code=run.code
        )
        feed(m, fanout.words, fifo.packets, core=packet.fanout.core, neuron=packet.neuron, code=packet.code)
        m.d.comb += [
            self.busy.eq(runs.words.valid | fanout.words.valid),
            self.level.eq(fifo.level),
            self.stalled.eq(fifo.stalled),
        ]
        return m
