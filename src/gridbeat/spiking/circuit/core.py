"""One neuromorphic core."""

from typing import Any

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.neurons import NeuronBlock
from gridbeat.spiking.circuit.parts import Link, control_layout, layout_of, load_layout, shape_of
from gridbeat.spiking.circuit.router import Fifos
from gridbeat.spiking.circuit.topology import LocalTopology
from gridbeat.spiking.formats import PROBE, Formats


class Core(wiring.Component):
    """A packet for core `number` goes straight to the synapses; any other goes to the output FIFO."""

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "number": In(shape_of(formats.unit)),
                "load": In(load_layout(formats)),
                "control": In(control_layout(formats)),
                "link": Out(Link(formats)),
                "idle": Out(1),
                "voltage": Out(shape_of(formats.state)),
                "probe": Out(layout_of(PROBE)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.neurons = neurons = NeuronBlock(self.formats)
        m.submodules.topology = topology = LocalTopology(self.formats)
        m.submodules.fifos = fifos = Fifos(self.formats)
        wiring.connect(m, fifos.link, wiring.flipped(self.link))
        wiring.connect(m, fifos.incoming, topology.routed)
        wiring.connect(m, topology.synapses, neurons.synapses)

        packets = neurons.packets
        ours = packets.payload.core == self.number
        m.d.comb += [
            topology.local.payload.eq(packets.payload.neuron),
            topology.local.valid.eq(packets.valid & ours),
            fifos.outgoing.payload.eq(packets.payload),
            fifos.outgoing.valid.eq(packets.valid & ~ours),
            packets.ready.eq(Mux(ours, topology.local.ready, fifos.outgoing.ready)),
            neurons.load.eq(self.load),
            neurons.control.eq(self.control),
            topology.load.eq(self.load),
            topology.hold.eq(neurons.updating),
            topology.promised.eq(self.link.promised),
            self.idle.eq(neurons.idle & topology.idle),
            self.voltage.eq(neurons.voltage),
            self.probe.fired.eq(neurons.fired),
            self.probe.slot.eq(neurons.fired_slot),
            self.probe.delivered.eq(topology.synapses.valid),
            *fifos.show(self.probe),
        ]
        return m
