"""What a sequencer of the compute engine tells the processors in each cycle."""

from typing import Any

from amaranth import signed
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.formats import COORDINATE, accumulator_bits, column_bits, dispatched_layout
from gridbeat.npu.circuit.parts import index_bits
from gridbeat.npu.machine.geometry import Geometry

INSTRUCTION = dispatched_layout(machine.Engine.COMPUTE)


def sequencer_ports(step: StructLayout) -> dict[str, Any]:
    """A sequencer is `active` from the cycle after `start` to the one with `ending`, and gives a `step` in each.

    `start` comes late in its cycle, so counters do not wait for it: they are cleared whenever it could come.
    """
    return {"start": In(1), "current": In(INSTRUCTION), "active": Out(1), "ending": Out(1), "step": Out(step)}


def step_layout(geometry: Geometry) -> StructLayout:
    """One cycle of an instruction in which the columns work side by side."""
    return StructLayout(
        {
            # The byte that the columns read. Each processor adds its share to `y` and checks that for itself.
            **{"valid": 1, "address": column_bits(geometry), "zero": signed(8)},
            **{"outside": 1, "windowed": 1, "y": COORDINATE},
            # The accumulator that it leads to. `column` is the first of those that have the activation units.
            **{"output": 1, "keep": 1, "entry": accumulator_bits(geometry), "column": index_bits(geometry.cols)},
            # A chain's last weight.
            "latch": 1,
            # A softmax's pass, and the first step of a pixel that starts afresh.
            **{"raises": 1, "exponentiates": 1, "divides": 1, "fresh": 1},
        }
    )
