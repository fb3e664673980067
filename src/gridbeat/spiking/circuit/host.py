"""The router's host port, and the sequencer that takes the cores through each step."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.circuit.fifos import InputFifo, receiving_signature, sending_signature
from gridbeat.spiking.circuit.inputs import InputLane
from gridbeat.spiking.circuit.parts import (
    Reader,
    control_signature,
    layout_of,
    load_signature,
    loaded_word,
    ones,
    shape_of,
    stream_of,
)
from gridbeat.spiking.formats import CODE_AT, DATA_BITS, PROBE, Command, Formats, Reply, Table


class HostPort(wiring.Component):
    """A step is the inputs and then each level, each ended by a barrier: a cycle in which the chip is `quiet`.

    An event goes to all the lanes at once, each of which has its own `load`. The first of those also writes the port's
    other tables. `voltage` is the answer of core `peeked` to `control.peek`.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        super().__init__(
            {
                "loads": In(load_signature(formats)).array(formats.input_lanes),
                "commands": In(stream_of(kind=Command, data=DATA_BITS)),
                "replies": Out(stream_of(kind=Reply, data=DATA_BITS)),
                "sending": Out(sending_signature(formats)).array(formats.input_lanes),
                "receiving": In(receiving_signature(formats)),
                "control": Out(control_signature(formats)),
                "quiet": In(1),
                "peeked": Out(shape_of(formats.unit)),
                "voltage": In(shape_of(formats.state)),
                "probe": Out(layout_of(PROBE)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control, replies = self.control, self.replies
        m.submodules.input_fifo = fifo = InputFifo(self.formats)
        wiring.connect(m, wiring.flipped(self.receiving), fifo.receiving)
        m.d.comb += [self.probe.received.eq(self.receiving.write), self.probe.input_level.eq(fifo.level)]

        settings = loaded_word(m, Table.SETTINGS, self.formats.host, self.loads[0])
        listening, reading, done = Signal(), Signal(), Signal()
        sending = self._send_inputs(m, listening)
        peek_slot, showing, all_read = self._read_out(m, reading, settings.readouts)
        fsm, clear_slot = self._sequence(m, settings, self.quiet & ~sending, done & replies.ready)
        spike = fifo.packets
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
            replies.payload.data.eq(Mux(done, 0, Mux(showing, self.voltage, spike.payload.neuron))),
            spike.ready.eq(replies.ready),
        ]
        return m

    def _send_inputs(self, m: Module, listening: Signal) -> Any:
        """Returns whether any packet is still on its way to an output FIFO."""
        commands, lanes = self.commands, [InputLane(self.formats) for _ in self.sending]
        spike, taken = commands.valid & (commands.payload.kind == Command.SPIKE), Signal()
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            wiring.connect(m, wiring.flipped(self.loads[number]), lane.load)
            wiring.connect(m, lane.sending, wiring.flipped(self.sending[number]))
            m.d.comb += [
                lane.events.valid.eq(listening & spike & taken),
                lane.events.payload.number.eq(commands.payload.data[:CODE_AT]),
                lane.events.payload.code.eq(commands.payload.data[CODE_AT:]),
            ]
        m.d.comb += [
            taken.eq(Cat(lane.events.ready for lane in lanes).all()),
            commands.ready.eq(listening & (~spike | taken)),
            self.probe.stalled.eq(ones(Cat(lane.stalled for lane in lanes))),
            self.probe.output_level.eq(_largest([lane.level for lane in lanes])),
        ]
        return Cat(lane.busy for lane in lanes).any()

    def _read_out(self, m: Module, reading: Signal, count: Any) -> tuple[Any, Signal, Any]:
        """Walks READOUTS. Returns the slot to peek at, whether `voltage` is a reply, and whether all have been."""
        m.submodules.read_readouts = table = Reader(self.formats, self.formats.host, Table.READOUTS)
        wiring.connect(m, wiring.flipped(self.loads[0]), table.load)
        readout, showing, places = Signal.like(count), Signal(), table.words
        more = reading & (readout != count)
        m.d.sync += readout.eq(Mux(reading, readout + (more & table.indices.ready), 0))
        m.d.comb += [
            table.indices.valid.eq(more),
            table.indices.payload.index.eq(readout),
            places.ready.eq(~showing | self.replies.ready),
            self.control.peek.eq(places.valid & places.ready),
        ]
        with m.If(places.ready):
            m.d.sync += [showing.eq(places.valid), self.peeked.eq(places.payload.readouts.core)]
        return places.payload.readouts.slot, showing, ~(more | places.valid | showing)

    def _sequence(self, m: Module, settings: Any, quiet: Any, replied: Any) -> tuple[Any, Signal]:
        """The state machine, and the slot that it is clearing."""
        commands, control = self.commands, self.control
        level, now, slot = Signal.like(control.level), Signal.like(control.now), Signal.like(control.slot)
        m.d.comb += [control.level.eq(level), control.now.eq(now), control.ring_mask.eq(settings.ring_mask)]
        next_now = (now + 1) & settings.ring_mask
        with m.FSM() as fsm:
            with m.State("inputs"):
                fractional = commands.payload.kind == Command.START_FRACTIONAL
                with m.If(commands.valid & ((commands.payload.kind == Command.START) | fractional)):
                    m.d.sync += [now.eq(0), control.fraction_bits.eq(Mux(fractional, commands.payload.data, 0))]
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


def _largest(values: list[Any]) -> Any:
    half = len(values) // 2
    if not half:
        return values[0]
    one, other = _largest(values[:half]), _largest(values[half:])
    return Mux(one > other, one, other)
