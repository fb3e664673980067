"""A processor's share of the work, and its copy of that for each instruction in the queues."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.control import DISPATCH_BUS
from gridbeat.npu.circuit.formats import COORDINATE, buffer_bits, field_bits, is_kind, view
from gridbeat.npu.circuit.parts import clamped, drive, pack, register, select, wire
from gridbeat.npu.circuit.queues import Queue
from gridbeat.npu.machine import QUEUE_DEPTH
from gridbeat.npu.machine.geometry import Geometry

NUMBER_BITS = field_bits(machine.Assign, "processor")
ROW_BITS = field_bits(machine.Store, "rows")
TILE_BITS = field_bits(machine.Store, "planes") + field_bits(machine.Store, "groups")
COMPUTE_SHARE = StructLayout({"on": 1, "rows": ROW_BITS, "tiles": TILE_BITS, "y": COORDINATE})


def fill_share(geometry: Geometry) -> StructLayout:
    """`source`, `x` and `y` include the instruction's own."""
    return StructLayout({"on": 1, "rows": ROW_BITS, "source": buffer_bits(geometry), "x": COORDINATE, "y": COORDINATE})


def store_share(geometry: Geometry) -> StructLayout:
    """`target` includes the instruction's own."""
    channel = field_bits(machine.Assign, "channel")
    return StructLayout(
        {"on": 1, "rows": ROW_BITS, "tiles": TILE_BITS, "target": buffer_bits(geometry), "channel": channel}
    )


class Shares(wiring.Component):
    """`fill`, `compute` and `store` go with the instructions at the heads of those queues, which `starts` pops.

    `on` is clear for an instruction that finds the processor gated. `clear` gates it until it is assigned a share.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        inputs = {"number": In(NUMBER_BITS), "clear": In(1), "bus": In(DISPATCH_BUS), "starts": In(len(machine.Engine))}
        heads = {"fill": fill_share(geometry), "compute": COMPUTE_SHARE, "store": store_share(geometry)}
        super().__init__({**inputs, **{name: Out(layout) for name, layout in heads.items()}})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        instruction, address = self.bus.instruction, buffer_bits(self._geometry)
        assign = view(machine.Assign, instruction)
        assigning = wire(m, self.bus.assign & (assign.processor == self.number), "assigning")

        def kept(name: str, shape: Any = None) -> Any:
            return register(m, getattr(assign, name), name, shape, when=assigning)

        def left(name: str, done: Any) -> Any:
            whole = Signal(signed(32), name=name, reset_less=True)
            m.d.sync += whole.eq(Mux(self.clear, 0, Mux(assigning, getattr(assign, name), whole)))
            return wire(m, whole - done, f"{name}_left", signed(32))

        rows, tiles = left("rows", self.bus.rows_done), left("tiles", self.bus.tiles_done)
        on = wire(m, (rows > 0) & (tiles > 0), "on")
        rows, tiles = clamped(rows, 0, (1 << ROW_BITS) - 1), clamped(tiles, 0, (1 << TILE_BITS) - 1)
        x, y, sources = kept("x"), kept("y"), [kept(f"source_{number}", address) for number in range(3)]

        fill, gather = view(machine.Fill, instruction), view(machine.Gather, instruction)
        gathering = is_kind(instruction.word, machine.Gather)
        source = Mux(gathering, gather.source, fill.source) + select(Mux(gathering, 0, fill.share), sources)
        target = view(machine.Store, instruction).target + kept("target", address)
        items = {
            machine.Engine.FILL: {"rows": rows, "source": source, "x": gather.x + x, "y": gather.y + y},
            machine.Engine.COMPUTE: {"rows": rows, "tiles": tiles, "y": y},
            machine.Engine.STORE: {"rows": rows, "tiles": tiles, "target": target, "channel": kept("channel")},
        }
        for engine, values in items.items():
            head = getattr(self, engine.name.lower())
            m.submodules[f"{engine.name.lower()}_queue"] = queue = Queue(head.shape(), QUEUE_DEPTH[engine])
            drive(
                m, queue, push=self.bus.push[engine], pop=self.starts[engine], item=pack(head.shape(), on=on, **values)
            )
            m.d.comb += head.eq(queue.head)
        return m
