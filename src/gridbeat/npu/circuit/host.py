"""The AXI4-Lite port, with the status and the counters behind it."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.axi import slave_ports
from gridbeat.npu.circuit.formats import INDEX_BITS
from gridbeat.npu.circuit.parts import drive, first_of, register
from gridbeat.npu.circuit.registers import CYCLE_BITS, DRAM_ALIGNMENT, REGISTERS, Status
from gridbeat.npu.machine.base import LAYER_BITS

OFFSETS = {entry.name: entry.offset for entry in REGISTERS}
ENDING = StructLayout({"valid": 1, "layers": LAYER_BITS})
"""A mark or a halt, and the layers that end with it."""
RUN = wiring.Signature({"start": Out(1), "halt": In(ENDING), "dispatching": In(1), "index": In(INDEX_BITS)})
"""From the host to the control processor. The cycle after `start` is time 0.

Instruction `index` is `dispatching` for one cycle, and the last one with `halt`.
"""


class Host(wiring.Component):
    """Has the signals of an AXI4-Lite slave, on which addresses with no register read as zero, and starts each `run`.

    It takes a `mark` or a `dram_error` in any cycle. It gives `cycles`, which stop with a halt or an error, `done` from
    the cycle after that, `dram_base`, and the last `instruction` dispatched before this cycle.
    """

    def __init__(self) -> None:
        inputs = {"mark": In(ENDING), "dram_error": In(1)}
        outputs = {"done": Out(1), "dram_base": Out(32), "cycles": Out(CYCLE_BITS), "instruction": Out(INDEX_BITS)}
        super().__init__({**slave_ports(), "run": Out(RUN), **inputs, **outputs})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        busy, failed, layers, mark = Signal(), Signal(), Signal(32), Signal(CYCLE_BITS)
        self._take_writes(m, busy)
        drive(m, self, instruction=register(m, self.run.index, "dispatched", when=self.run.dispatching))
        with m.If(self.run.start):
            m.d.sync += [busy.eq(1), self.done.eq(0), failed.eq(0), self.cycles.eq(0), layers.eq(0), mark.eq(0)]
        with m.Elif(busy):
            stopping = self.run.halt.valid | self.dram_error
            m.d.sync += [failed.eq(self.dram_error), busy.eq(~stopping), self.done.eq(stopping)]
            with m.If(~stopping):
                m.d.sync += self.cycles.eq(self.cycles + 1)
            for ending in self.mark, self.run.halt:
                with m.If(ending.valid & ending.layers.any()):
                    m.d.sync += [layers.eq(layers + ending.layers), mark.eq(self.cycles)]

        flags = {Status.BUSY: busy, Status.DONE: self.done, Status.DRAM_ERROR: failed}
        self._answer_reads(
            m,
            status=Cat(flags[flag] for flag in Status),
            dram_base=self.dram_base,
            cycles_low=self.cycles[:32],
            cycles_high=self.cycles[32:],
            layers=layers,
            mark_low=mark[:32],
            mark_high=mark[32:],
            instruction=self.instruction,
        )
        return m

    def _take_writes(self, m: Module, busy: Signal) -> None:
        """The address and the data may come in either order. Each is held until the other is there."""
        has_address, has_data = Signal(), Signal()
        address = register(m, self.awaddr[2:], "address", when=self.awready)
        data = register(m, self.wdata, "data", when=self.wready)
        strobes = register(m, self.wstrb, "strobes", when=self.wready)
        writing = has_address & has_data & ~self.bvalid
        drive(m, self, awready=~has_address, wready=~has_data)
        m.d.sync += [
            has_address.eq((has_address | self.awvalid) & ~writing),
            has_data.eq((has_data | self.wvalid) & ~writing),
            self.bvalid.eq(writing | self.bvalid & ~self.bready),
        ]
        drive(m, self.run, start=writing & ~busy & (address == OFFSETS["control"] // 4) & strobes[0] & data[0])
        with m.If(writing & ~busy & (address == OFFSETS["dram_base"] // 4)):
            mask = Cat(strobe.replicate(8) for strobe in strobes) & (1 << 32) - DRAM_ALIGNMENT
            m.d.sync += self.dram_base.eq(data & mask | self.dram_base & ~mask)

    def _answer_reads(self, m: Module, **values: Any) -> None:
        value = first_of(((self.araddr[2:] == OFFSETS[name] // 4, value) for name, value in values.items()), 0)
        drive(m, self, arready=~self.rvalid, rdata=register(m, value, "answer", when=self.arready))
        m.d.sync += self.rvalid.eq(Mux(self.rvalid, ~self.rready, self.arvalid))
