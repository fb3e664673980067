"""The local topology block: from a presynaptic address to its synapses in this core."""

from typing import Any

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import layout_of, load_layout, loaded_table, read_runs, read_stage, shape_of
from gridbeat.spiking.formats import DIRECTORY_SPAN, Formats, Table


class LocalTopology(wiring.Component):
    """Takes addresses from this core's queue (`local`) and its input FIFO (`routed`), and gives a synapse a cycle.

    They are served oldest first: a local packet waits for just those that the router had `promised` before it came.
    Nothing here waits for the output FIFO, so the chip cannot deadlock.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        address = stream.Signature(shape_of(formats.address))
        super().__init__(
            {
                "load": In(load_layout(formats)),
                "hold": In(1),
                "local": In(address),
                "routed": In(address),
                "promised": In(range(formats.chip.fifo_depth + 1)),
                "synapses": Out(stream.Signature(layout_of(formats.core[Table.SYNAPSES]))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        local, routed = self.local, self.routed
        directory, sources, synapses = (
            loaded_table(m, table, self.formats.core, self.load)
            for table in (Table.DIRECTORY, Table.SOURCES, Table.SYNAPSES)
        )

        waited, ahead, still_ahead = Signal(), Signal.like(self.promised), Signal.like(self.promised)
        local_turn, address = Signal(), Signal.like(local.payload)
        m.d.comb += [
            ahead.eq(Mux(waited, still_ahead, self.promised)),
            local_turn.eq(local.valid & (ahead == 0)),
            address.eq(Mux(local_turn, local.payload, routed.payload)),
        ]
        m.d.sync += [waited.eq(local.valid & ~local.ready), still_ahead.eq(ahead - (routed.valid & routed.ready))]

        bit = Signal(range(DIRECTORY_SPAN))
        words, taken = read_stage(m, "word", directory, address >> len(bit), (local_turn | routed.valid) & ~self.hold)
        m.d.comb += [local.ready.eq(taken & ~self.hold & local_turn), routed.ready.eq(taken & ~self.hold & ~local_turn)]
        with m.If(taken):
            m.d.sync += bit.eq(address)

        below = Signal(DIRECTORY_SPAN)
        m.d.comb += below.eq(words.payload.present & ~(Const(-1, DIRECTORY_SPAN) << bit))
        runs, taken = read_stage(m, "run", sources, words.payload.before + _ones(below), words.valid)
        m.d.comb += words.ready.eq(taken)
        found = read_runs(m, "synapse", synapses, runs)
        wiring.connect(m, found, wiring.flipped(self.synapses))
        m.d.comb += self.idle.eq(~(words.valid | runs.valid | found.valid))
        return m


def _ones(bits: Any) -> Any:
    half = len(bits) // 2
    return _ones(bits[:half]) + _ones(bits[half:]) if half else bits
