"""The global router, and the FIFOs that each unit joins it with."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import Link, any_of, layout_of, shape_of
from gridbeat.spiking.formats import Formats


class Fifos(wiring.Component):
    """A unit's output FIFO and input FIFO. Each can be read in the cycle after it is written."""

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        level = range(formats.chip.fifo_depth + 1)
        super().__init__(
            {
                "outgoing": In(stream.Signature(layout_of(formats.packet))),
                "incoming": Out(stream.Signature(shape_of(formats.address))),
                "link": Out(Link(formats)),
                "output_level": Out(level),
                "input_level": Out(level),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        link, depth = self.link, self.formats.chip.fifo_depth
        m.submodules.output_fifo = output = fifo.SyncFIFO(width=link.packet.shape().size, depth=depth)
        m.submodules.input_fifo = arrived = fifo.SyncFIFO(width=len(link.neuron), depth=depth)
        m.d.comb += [
            output.w_data.eq(self.outgoing.payload),
            output.w_en.eq(self.outgoing.valid),
            self.outgoing.ready.eq(output.w_rdy),
            link.request.eq(output.r_rdy),
            link.packet.eq(output.r_data),
            output.r_en.eq(link.processed),
            self.output_level.eq(output.level),
        ]
        m.d.sync += arrived.w_en.eq(link.write)
        m.d.comb += [
            arrived.w_data.eq(link.neuron),
            self.incoming.valid.eq(arrived.r_rdy),
            self.incoming.payload.eq(arrived.r_data),
            arrived.r_en.eq(self.incoming.ready),
            link.taken.eq(self.incoming.valid & self.incoming.ready),
            self.input_level.eq(arrived.level),
        ]
        return m

    def show(self, probe: Any) -> list[Any]:
        """Assignments to the FIFOs' fields of a probe word."""
        return [
            probe.received.eq(self.link.write),
            probe.stalled.eq(self.link.request & ~self.link.processed),
            probe.input_level.eq(self.input_level),
            probe.output_level.eq(self.output_level),
        ]


class Router(wiring.Component):
    """Each lane takes the next unit, in a ring from the last one served, whose destination has room and no other lane.

    `empty` says that no packet is waiting, in flight or in an input FIFO. `restart` puts unit 0 first.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__({"links": In(Link(formats)).array(formats.chip.cores + 1), "restart": In(1), "empty": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        links, chip = self.links, self.formats.chip
        units = len(links)
        # Without the valid bit, core 0 and neuron 0 would merge into nothing.
        merge = data.StructLayout({"packet": layout_of(self.formats.packet), "valid": 1})

        room, candidates = Signal(units), Signal(units)
        m.d.comb += room.eq(Cat(link.promised != chip.fifo_depth for link in links))
        m.d.comb += candidates.eq(Cat(link.request & room.bit_select(link.packet.core, 1) for link in links))
        after_last = Signal(units)
        next_after_last: Any = after_last
        processed, promises, writes, delayed_lanes = [], [], [], []
        for lane in range(min(chip.router_lanes, units)):
            pool, pick = Signal(units, name=f"lane{lane}_pool"), Signal(units, name=f"lane{lane}_pick")
            merged, writing, delayed = (Signal(merge, name=f"lane{lane}_{n}") for n in ("merged", "writing", "delayed"))
            m.d.comb += [
                pool.eq(Mux(candidates & after_last, candidates & after_last, candidates)),
                pick.eq(pool & -pool),
                merged.eq(any_of(Mux(pick[n], Cat(link.packet, link.request), 0) for n, link in enumerate(links))),
            ]
            m.d.sync += [writing.eq(merged), delayed.eq(writing)]
            processed.append(Mux(merged.as_value().any(), pick, 0))
            promises.append(Cat(merged.valid & (merged.packet.core == n) for n in range(units)))
            writes.append(Cat(writing.valid & (writing.packet.core == n) for n in range(units)))
            delayed_lanes.append(delayed)
            next_after_last = Mux(merged.valid, ~(pick | pick - 1)[:units], next_after_last)
            others = Signal(units, name=f"lane{lane}_leaves")
            m.d.comb += others.eq(candidates & Cat(link.packet.core != merged.packet.core for link in links))
            candidates = others
        m.d.sync += after_last.eq(Mux(self.restart, 0, next_after_last))

        done, promise, write = Signal(units), Signal(units), Signal(units)
        m.d.comb += [done.eq(any_of(processed)), promise.eq(any_of(promises)), write.eq(any_of(writes))]
        for n, link in enumerate(links):
            addresses = (Mux(lane.packet.core == n, lane.packet.neuron, 0) for lane in delayed_lanes)
            m.d.comb += [link.processed.eq(done[n]), link.write.eq(write[n]), link.neuron.eq(any_of(addresses))]
            m.d.sync += link.promised.eq(link.promised + promise[n] - link.taken)
        m.d.comb += self.empty.eq(~any_of(link.request | link.promised.any() for link in links))
        return m
