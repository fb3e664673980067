"""The neuron block: state, sums of weights, and the spike queue."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.parts import (
    control_layout,
    layout_of,
    load_layout,
    loaded_table,
    read_runs,
    read_stage,
    shape_of,
)
from gridbeat.spiking.formats import SUM_BITS, Formats, Table


class NeuronBlock(wiring.Component):
    """After `control.go`, updates a level's neurons at one a cycle, and then offers the packets of those that fired.

    `synapses` adds a weight in each cycle, but never while `updating`, because both need the ports of the sums.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "load": In(load_layout(formats)),
                "control": In(control_layout(formats)),
                "synapses": In(stream.Signature(layout_of(formats.core[Table.SYNAPSES]))),
                "packets": Out(stream.Signature(layout_of(formats.packet))),
                "updating": Out(1),
                "idle": Out(1),
                "voltage": Out(shape_of(formats.state)),
                "fired": Out(1),
                "fired_slot": Out(shape_of(formats.slot)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Stage 0 reads, 1 multiplies, 2 forms the current, and 3 forms the voltage and fires.
        valid = [Signal(name=f"valid{stage}") for stage in range(4)]
        slot = [Signal.like(self.fired_slot, name=f"slot{stage}") for stage in range(4)]
        for stage in range(3):
            m.d.sync += [valid[stage + 1].eq(valid[stage]), slot[stage + 1].eq(slot[stage])]
        self._count_slots(m, valid[0], slot[0])
        due, adding = self._sums(m, valid, slot)
        self._integrate(m, valid, slot, due)
        queued = self._queue(m, valid[2], slot[2])
        m.d.comb += self.idle.eq(~(self.updating | adding | queued))
        return m

    def _read(self, m: Module, table: Table, address: Any, enable: Any) -> Any:
        port = loaded_table(m, table, self.formats.core, self.load)
        m.d.comb += [port.addr.eq(address), port.en.eq(enable)]
        return port.data

    def _count_slots(self, m: Module, valid: Signal, slot: Signal) -> None:
        control = self.control
        end = self._read(m, Table.LEVELS, control.level, control.go).end
        following, running, draining = Signal.like(end), Signal(), Signal(2)
        m.d.comb += [valid.eq(running & (following != end)), slot.eq(following)]
        m.d.sync += [running.eq(control.go | valid), draining.eq(Cat(running, draining))]
        m.d.sync += following.eq(Mux(control.go & (control.level == 0), 0, following + valid))
        m.d.comb += self.updating.eq(running | draining.any())

    def _sums(self, m: Module, valid: list[Signal], slot: list[Signal]) -> tuple[Any, Signal]:
        """The sum that is due to the neuron in stage 1, and whether a weight is being added."""
        control, synapse = self.control, self.synapses.payload
        depth = 1 << len(slot[0]) + len(control.now)
        m.submodules.sums = sums = memory.Memory(shape=signed(SUM_BITS), depth=depth, init=[])
        write = sums.write_port()
        # Transparent, as consecutive synapses may share a sum.
        read = sums.read_port(transparent_for=[write])
        later = (control.now + synapse.delay)[: len(control.now)] & control.ring_mask
        m.d.comb += [
            self.synapses.ready.eq(1),
            read.en.eq(valid[0] | self.synapses.valid),
            read.addr.eq(Mux(valid[0], Cat(slot[0], control.now), Cat(synapse.slot, later))),
        ]
        adding, place, weight = Signal(), Signal.like(read.addr), Signal.like(synapse.weight)
        m.d.sync += [adding.eq(self.synapses.valid), place.eq(read.addr), weight.eq(synapse.weight)]
        m.d.comb += [
            write.en.eq(adding | valid[1] | control.clear),
            write.addr.eq(Mux(control.clear, Cat(control.slot, control.now), place)),
            write.data.eq(Mux(adding, read.data + weight, 0)),
        ]
        return read.data, adding

    def _integrate(self, m: Module, valid: list[Signal], slot: list[Signal], due: Any) -> None:
        chip, control, state = self.formats.chip, self.control, shape_of(self.formats.state)
        top = (1 << chip.state_bits - 1) - 1

        def named(name: str, value: Any, domain: str = "comb") -> Signal:
            signal = Signal(value.shape(), name=name, reset_less=True)
            m.d[domain] += signal.eq(value)
            return signal

        def saturated(name: str, value: Any) -> Any:
            value = named(name, value)
            return Mux(value > top, top, Mux(value < -top - 1, -top - 1, value))[: state.width].as_signed()

        def toward_zero(product: Any) -> Any:
            rounded_up = product[-1] & product[: chip.decay_bits].any()
            return product[chip.decay_bits :].as_signed() + rounded_up

        layout = data.StructLayout({"current": state, "voltage": state})
        m.submodules.states = states = memory.Memory(shape=layout, depth=max(2, chip.neurons_per_core), init=[])
        read, write = states.read_port(), states.write_port()
        m.d.comb += [
            read.en.eq(valid[0] | control.peek),
            read.addr.eq(Mux(valid[0], slot[0], control.slot)),
            self.voltage.eq(read.data.voltage),
        ]
        decays = self._read(m, Table.DECAYS, slot[0], valid[0])
        kept_current = named("kept_current", read.data.current * decays.current_keep, "sync")
        kept_voltage = named("kept_voltage", read.data.voltage * decays.voltage_keep, "sync")
        drive = named("drive", due << decays.shift, "sync")
        subtract = named("subtract3", named("subtract2", decays.subtract, "sync"), "sync")

        biases = self._read(m, Table.BIASES, slot[1], valid[1])
        current = named(
            "current", saturated("raw_current", toward_zero(kept_current) + drive + biases.current_bias), "sync"
        )
        leaked = named("leaked", toward_zero(kept_voltage) + biases.voltage_bias, "sync")

        limits = self._read(m, Table.THRESHOLDS, slot[2], valid[2])
        voltage = named("risen", saturated("raw_voltage", leaked + current))
        after = Mux(subtract, saturated("excess", voltage - limits.threshold), limits.reset)
        m.d.comb += [self.fired.eq(valid[3] & (voltage > limits.threshold)), self.fired_slot.eq(slot[3])]
        m.d.comb += [write.en.eq(valid[3] | control.clear), write.addr.eq(Mux(valid[3], slot[3], control.slot))]
        m.d.comb += write.data.eq(Mux(valid[3], Cat(current, Mux(self.fired, after, voltage)), 0))

    def _queue(self, m: Module, valid: Signal, slot: Signal) -> Any:
        """Whether packets are queued. An entry is a neuron's whole run of them, so the queue cannot overflow."""
        neurons = self.formats.chip.neurons_per_core
        run = self._read(m, Table.RUNS, slot, valid)
        m.submodules.queue = queue = memory.Memory(shape=run.shape(), depth=max(2, neurons), init=[])
        write = queue.write_port()
        tail, head = Signal(range(neurons + 1)), Signal(range(neurons + 1))
        m.d.comb += [write.en.eq(self.fired & (run.count != 0)), write.addr.eq(tail), write.data.eq(run)]
        waiting = (head != tail) & ~self.updating
        runs, taken = read_stage(m, "run", queue.read_port(), head, waiting)
        m.d.sync += [tail.eq(tail + write.en), head.eq(head + (waiting & taken))]
        with m.If(self.control.go):
            m.d.sync += [tail.eq(0), head.eq(0)]
        packets = read_runs(m, "packet", loaded_table(m, Table.FANOUT, self.formats.core, self.load), runs)
        wiring.connect(m, packets, wiring.flipped(self.packets))
        return waiting | runs.valid | packets.valid
