"""The whole NPU."""

from typing import Any

from amaranth import Cat, ClockSignal, Instance, Module, Mux, ResetInserter, ResetSignal, Signal
from amaranth.hdl import Fragment
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit import axi
from gridbeat.npu.circuit.buffer import Buffer
from gridbeat.npu.circuit.compute import ComputeEngine, columnwise_ports
from gridbeat.npu.circuit.control import Control
from gridbeat.npu.circuit.dma import Dma
from gridbeat.npu.circuit.formats import INDEX_BITS, is_kind, narrowed, view
from gridbeat.npu.circuit.host import ENDING, Host
from gridbeat.npu.circuit.meter import EVENT_COUNTS, metered
from gridbeat.npu.circuit.parts import delayed, drive, pack, register
from gridbeat.npu.circuit.processor import PORT_ENGINES, Processor
from gridbeat.npu.circuit.queues import Station
from gridbeat.npu.circuit.registers import CYCLE_BITS
from gridbeat.npu.circuit.walk import PortTimer
from gridbeat.npu.machine.geometry import Geometry


class Npu(wiring.Component):
    """An AXI4-Lite slave `s_axil_*`, an AXI4 master `m_axi_*`, `done`, and `trace_*` outputs that may be left open.

    The trace shows the events of cycle `trace_cycle`. A store's writes show after the last store's finish, and no
    later than its own. `trace_events` shows a processor's events a cycle later than the others.

    Amaranth writes every submodule out anew. With a `processor_module`, the processors are instances of one Verilog
    module of that name, which `definitions` has. Amaranth's own simulator cannot run those.
    """

    def __init__(self, geometry: Geometry, processor_module: str | None = None) -> None:
        self._geometry = g = geometry
        self.definitions = {processor_module: Processor(g)} if processor_module else {}
        engines, written = len(machine.Engine), g.processors * g.word_bytes
        trace = {"cycle": CYCLE_BITS, "dispatch": 1, "instruction": INDEX_BITS, "mark": 1}
        trace |= {"start": engines, "finish": engines, "events": EVENT_COUNTS.size}
        trace |= {"write_mask": written, "write_address": 32 * g.processors, "write_data": 8 * written}
        super().__init__(
            {
                **{f"s_axil_{name}": member for name, member in axi.slave_ports().items()},
                **{f"m_axi_{name}": member for name, member in axi.master_ports(g.beat_bytes).items()},
                "done": Out(1),
                **{f"trace_{name}": Out(bits) for name, bits in trace.items()},
            }
        )

    def elaborate(self, platform: object) -> Fragment:
        m = Module()
        g = self._geometry
        m.submodules.host = host = Host()
        core = Module()
        core.submodules.control = control = Control(g)
        core.submodules.buffer = buffer = Buffer(g)
        dma, compute = Dma(g), ComputeEngine(g)
        # After a bus error all but the host's registers start afresh, so that the next run needs no reset.
        m.submodules.core = ResetInserter(dma.stopped)(core)
        engines: list[Any] = [dma, PortTimer(g, machine.Engine.FILL), compute, PortTimer(g, machine.Engine.STORE)]
        stations = [_station(core, kind, engine, control) for kind, engine in zip(machine.Engine, engines, strict=True)]
        starts = Cat(station.start for station in stations)

        self._expose(m, "s_axil_", host, axi.slave_ports())
        storing = stations[machine.Engine.STORE]
        marking = storing.start & is_kind(storing.head.word, machine.Mark)
        mark = pack(ENDING, valid=marking, layers=view(machine.Mark, storing.head).layers)
        for name, flow, inner in axi.signals_of(dma.axi):
            outer = getattr(self, f"m_axi_{name}")
            m.d.comb += inner.eq(outer) if flow is In else outer.eq(inner)
        drive(m, host, mark=mark, halt=control.halt, dram_error=dma.stopped)
        drive(m, host, instruction=self.trace_instruction)
        drive(m, control, start=host.start, program=dma.program, room=Cat(station.room for station in stations))
        drive(m, control, finished=Cat(station.finished for station in stations))
        drive(m, dma, dram_base=host.dram_base, saved=buffer.saved)
        drive(m, buffer, beat=dma.beat)
        drive(m, self, done=host.done)

        processors = [self._processor(m, f"processor{index}", dma.stopped) for index in range(g.processors)]
        for index, processor in enumerate(processors):
            drive(m, processor, number=index, clear=host.start, bus=control.bus, deal=control.deal, starts=starts)
            drive(m, processor, bank=buffer.turn + g.place(index), word=buffer.words[index])
            drive(m, processor, **{name: getattr(compute, name) for name in columnwise_ports(g, In)})
            for name, kind in PORT_ENGINES.items():
                drive(m, processor, **{f"{name}_head": stations[kind].head, f"{name}_current": stations[kind].current})
            m.d.comb += [buffer.reads[index].eq(processor.read), buffer.writes[index].eq(processor.write)]

        finished = Signal(len(engines))
        m.d.sync += [
            finished.eq(Cat(engine.finishing for engine in engines)),
            self.trace_finish.eq(finished),
            self.trace_start.eq(starts),
            self.trace_cycle.eq(host.cycles),
            self.trace_dispatch.eq(control.dispatching),
            self.trace_mark.eq(marking | control.halt.valid & control.halt.layers.any()),
        ]
        drive(m, self, trace_instruction=register(m, control.index, "dispatched", when=control.dispatching))
        self._trace_writes(m, processors)
        return metered(m, platform, EVENT_COUNTS(self.trace_events), *(processor.events for processor in processors))

    def _processor(self, m: Module, name: str, stopped: Any) -> Any:
        if not self.definitions:
            processor = Processor(self._geometry)
            m.submodules[name] = ResetInserter(stopped)(processor)
            return processor
        ((module, definition),) = self.definitions.items()
        ports = definition.signature.create(path=(name,))
        connections = [
            ("i" if member.flow is In else "o", port, getattr(ports, port))
            for port, member in definition.signature.members.items()
        ]
        m.submodules[name] = Instance(module, *connections, i_clk=ClockSignal(), i_rst=ResetSignal() | stopped)
        return ports

    def _expose(self, m: Module, prefix: str, block: Any, ports: dict[str, Any]) -> None:
        for name, member in ports.items():
            outer, inner = getattr(self, prefix + name), getattr(block, name)
            m.d.comb += inner.eq(outer) if member.flow is In else outer.eq(inner)

    def _trace_writes(self, m: Module, processors: list[Any]) -> None:
        """One cycle to reach the bank, and one like the rest of the trace."""
        for index, processor in enumerate(processors):
            write = delayed(m, processor.write, 2, f"traced_write{index}")
            m.d.comb += [
                self.trace_write_mask.word_select(index, len(write.enables)).eq(Mux(write.valid, write.enables, 0)),
                self.trace_write_address.word_select(index, 32).eq(write.address),
                self.trace_write_data.word_select(index, len(write.data)).eq(write.data),
            ]


def _station(m: Module, kind: machine.Engine, engine: Any, control: Control) -> Station:
    name = kind.name.lower()
    m.submodules[name] = engine
    m.submodules[f"{name}_station"] = station = Station(kind)
    drive(m, station, push=control.bus.push[kind], instruction=narrowed(control.bus.instruction, kind))
    drive(
        m, station, needed=control.needed, all_finished=control.finished, free=engine.free, finishing=engine.finishing
    )
    drive(m, engine, start=station.start, head=station.head, current=station.current)
    return station
