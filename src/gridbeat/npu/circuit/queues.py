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
    """Takes an `item` with `push` in cycle t, and gives it as `head`, with `has_head`, from t + 2 at the earliest.

    After a `pop` in cycle t, the next head and `room` are there in t + 1. `depth` is a power of two.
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


def queue_signature(engine: machine.Engine) -> wiring.Signature:
    """From the control processor to a `Station`.

    It may `push` an `instruction` in a cycle with `room`, along with the counts of finished instructions that are
    `needed` before that starts. `all_finished` has the counts of this cycle, and `finished` is the engine's own.
    """
    pushed = {"push": Out(1), "instruction": Out(dispatched_layout(engine)), "needed": Out(COUNTS), "room": In(1)}
    return wiring.Signature({**pushed, "all_finished": Out(COUNTS), "finished": In(COUNTER_BITS)})


def issue_signature(engine: machine.Engine) -> wiring.Signature:
    """From a `Station` to its engine and the processors.

    The `head` of the queue has its `start`, which comes late in the cycle, and is `current` from the next cycle to the
    next start.
    """
    layout = dispatched_layout(engine)
    return wiring.Signature({"start": Out(1), "head": Out(layout), "current": Out(layout)})


PROGRESS = wiring.Signature({"free": Out(1), "finishing": Out(1)})
"""From an engine to its `Station`. If it is `free`, the head may start in this cycle. `finishing` is the cycle before
an instruction's finish.
"""


def engine_ports(engine: machine.Engine) -> dict[str, Any]:
    """The members by which an engine meets its `Station`."""
    return {"issue": In(issue_signature(engine)), "progress": Out(PROGRESS)}


class Station(wiring.Component):
    """Holds an engine's `queue`, and starts its head on `issue` once the waits are met and `progress` allows."""

    def __init__(self, engine: machine.Engine) -> None:
        self._engine = engine
        super().__init__(
            {"queue": In(queue_signature(engine)), "issue": Out(issue_signature(engine)), "progress": In(PROGRESS)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        port, issue = self.queue, self.issue
        entry = StructLayout({"needed": COUNTS, "instruction": issue.head.shape()})
        m.submodules.queue = queue = Queue(entry, QUEUE_DEPTH[self._engine])
        item = pack(entry, needed=port.needed, instruction=port.instruction)
        drive(m, queue, push=port.push, item=item, pop=issue.start)
        drive(m, port, room=queue.room)
        start = queue.has_head & self.progress.free & have_finished(port.all_finished, queue.head.needed)
        drive(m, issue, start=start, head=queue.head.instruction)
        drive(m, issue, current=register(m, issue.head.as_value(), "started", when=issue.start))
        m.d.sync += port.finished.eq(port.finished + self.progress.finishing)
        return m
