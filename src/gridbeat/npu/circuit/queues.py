"""An engine's queue, and the rule for when the instruction at its head starts."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.formats import COUNTER_BITS, COUNTS, dispatched_layout
from gridbeat.npu.circuit.loops import up_or_down
from gridbeat.npu.circuit.parts import drive, pack, ram, register, wire
from gridbeat.npu.machine import QUEUE_DEPTH


class Queue(wiring.Component):
    """An `item` pushed in cycle t is `head` from t + 2 at the earliest. After a `pop`, the next is there at once.

    A `pop` in cycle t makes `room` in t + 1. `depth` is a power of two.
    """

    def __init__(self, shape: Any, depth: int) -> None:
        self._shape, self._depth = shape, depth
        inputs = {"push": In(1), "item": In(shape), "pop": In(1)}
        super().__init__({**inputs, "room": Out(1), "has_head": Out(1), "head": Out(shape)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        read, write = ram(m, "items", len(self.item.as_value()), self._depth)
        count = Signal(range(self._depth + 1))
        fetching = wire(m, (count != self.has_head) & (self.pop | ~self.has_head), "fetching")
        drive(m, write, en=self.push, data=self.item)
        drive(m, read, en=fetching)
        drive(m, self, head=read.data, room=count != self._depth)
        m.d.sync += [
            write.addr.eq(Mux(self.push, write.addr + 1, write.addr)),
            read.addr.eq(Mux(fetching, read.addr + 1, read.addr)),
            count.eq(up_or_down(count, self.push, self.pop)),
            self.has_head.eq(fetching | self.has_head & ~self.pop),
        ]
        return m


def have_finished(finished: Any, needed: Any) -> Any:
    """Whether every engine's count has reached the one needed."""
    return ~Cat((done - need)[COUNTER_BITS - 1] for done, need in zip(finished, needed, strict=True)).any()


class Station(wiring.Component):
    """Holds an engine's instructions, and has the `head` `start` once its waits are met and the engine is `free`.

    It is `current` from the next cycle to the next start. `finishing` is the cycle before an instruction's finish.
    """

    def __init__(self, engine: machine.Engine) -> None:
        self._engine = engine
        layout = dispatched_layout(engine)
        super().__init__(
            {
                **{"push": In(1), "instruction": In(layout), "needed": In(COUNTS), "room": Out(1)},
                **{"all_finished": In(COUNTS), "free": In(1), "start": Out(1)},
                **{"head": Out(layout), "current": Out(layout), "finishing": In(1), "finished": Out(COUNTER_BITS)},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entry = StructLayout({"needed": COUNTS, "instruction": self.head.shape()})
        m.submodules.queue = queue = Queue(entry, QUEUE_DEPTH[self._engine])
        item = pack(entry, needed=self.needed, instruction=self.instruction)
        drive(m, queue, push=self.push, item=item, pop=self.start)
        drive(m, self, room=queue.room, head=queue.head.instruction)
        drive(m, self, start=queue.has_head & self.free & have_finished(self.all_finished, queue.head.needed))
        drive(m, self, current=register(m, self.head.as_value(), "started", when=self.start))
        m.d.sync += self.finished.eq(self.finished + self.finishing)
        return m


def engine_ports(engine: machine.Engine) -> dict[str, Any]:
    """How an engine meets its `Station`."""
    layout = dispatched_layout(engine)
    return {"start": In(1), "head": In(layout), "current": In(layout), "free": Out(1), "finishing": Out(1)}
