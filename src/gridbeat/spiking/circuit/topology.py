"""The local topology block: from a packet to its synapses in this core."""

from typing import Any

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import (
    Reader,
    Walker,
    feed,
    layout_of,
    load_signature,
    ones,
    packet_stream,
    shape_of,
    stream_of,
)
from gridbeat.spiking.formats import DIRECTORY_SPAN, Formats, Table


def synapse_stream(formats: Formats) -> stream.Signature:
    """A synapse, and the code of the packet that reached it."""
    return stream_of(**layout_of(formats.core[Table.SYNAPSES]).members, code=shape_of(formats.code))


class LocalTopology(wiring.Component):
    """Takes packets from the core's queue (`local`) and its input FIFO (`routed`), and gives a synapse a cycle.

    It tests the core address of each, and discards at once one that is not `number`. The rest are served oldest first:
    a local packet waits for just those that the router had `promised` before it came. None is taken during `hold`. A
    packet's first synapse comes four cycles after it is taken. Nothing here waits for the output FIFO, so the chip
    cannot deadlock.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "number": In(shape_of(formats.unit)),
                "load": In(load_signature(formats)),
                "hold": In(1),
                "local": In(packet_stream(formats)),
                "routed": In(packet_stream(formats)),
                "promised": In(range(formats.chip.fifo_depth + 1)),
                "synapses": Out(synapse_stream(formats)),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        formats, tables = self.formats, self.formats.core
        code, slot, source = shape_of(formats.code), shape_of(formats.slot), tables[Table.SOURCES]
        stages: dict[str, Any] = {
            "directory": Reader(formats, tables, Table.DIRECTORY, bit=range(DIRECTORY_SPAN), code=code),
            "sources": Reader(formats, tables, Table.SOURCES, Table.ORIGINS, code=code),
            "spans": Walker(
                formats,
                tables,
                Table.SPANS,
                tables[Table.ORIGINS].fields["count"],
                source=layout_of(source),
                shared=1,
                slot=slot,
                code=code,
            ),
            "synapses": Walker(formats, tables, Table.SYNAPSES, source.fields["count"], slot=slot, code=code),
        }
        for name, stage in stages.items():
            m.submodules[f"read_{name}"] = stage
            wiring.connect(m, wiring.flipped(self.load), stage.load)
        directory, sources, spans, synapses = stages.values()
        self._choose(m, directory.indices)

        word, below = directory.words.payload, Signal(DIRECTORY_SPAN)
        m.d.comb += below.eq(word.directory.present & ~(Const(-1, DIRECTORY_SPAN) << word.bit))
        feed(m, directory.words, sources.indices, index=word.directory.before + ones(below), code=word.code)

        # A source that shares no weights passes through as if it had one span.
        entry, origin = sources.words.payload, sources.words.payload.origins
        shared = origin["count"] != 0
        carried = {"source": entry.sources, "shared": shared, "slot": origin.slot, "code": entry.code}
        feed(m, sources.words, spans.runs, start=origin.start, count=Mux(shared, origin["count"], 1), **carried)

        found, span = spans.words.payload, spans.words.payload.spans
        run = {
            "start": found.source.start + Mux(found.shared, span.start, 0),
            "count": Mux(found.shared, span["count"], found.source["count"]),
            "slot": Mux(found.shared, found.slot + span.slot, 0),
        }
        feed(m, spans.words, synapses.runs, **run, code=found.code)

        read, synapse = synapses.words.payload, synapses.words.payload.synapses
        feed(
            m,
            synapses.words,
            self.synapses,
            slot=read.slot + synapse.slot,
            delay=synapse.delay,
            weight=synapse.weight,
            code=read.code,
        )
        m.d.comb += self.idle.eq(
            ~(directory.words.valid | sources.words.valid | spans.words.valid | synapses.words.valid)
        )
        return m

    def _choose(self, m: Module, indices: Any) -> None:
        local, routed = self.local, self.routed
        local_ours, routed_ours = (each.payload.core == self.number for each in (local, routed))
        waited, local_turn, packet = Signal(), Signal(), Signal.like(local.payload)
        ahead, still_ahead = Signal.like(self.promised), Signal.like(self.promised)
        taking = indices.ready & ~self.hold
        m.d.comb += [
            ahead.eq(Mux(waited, still_ahead, self.promised)),
            local_turn.eq(local.valid & local_ours & (ahead == 0)),
            packet.eq(Mux(local_turn, local.payload, routed.payload)),
            local.ready.eq(~local_ours | taking & local_turn),
            routed.ready.eq(~routed_ours | taking & ~local_turn),
            indices.valid.eq((local_turn | routed.valid & routed_ours) & ~self.hold),
            indices.payload.index.eq(packet.neuron >> len(indices.payload.bit)),
            indices.payload.bit.eq(packet.neuron),
            indices.payload.code.eq(packet.code),
        ]
        m.d.sync += [waited.eq(local.valid & ~local.ready), still_ahead.eq(ahead - (routed.valid & routed.ready))]
