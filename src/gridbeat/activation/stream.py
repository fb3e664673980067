"""The activation unit as a block of its own, between two streams."""

from collections.abc import Iterable

from amaranth import EnableInserter, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from gridbeat.activation.circuit import ActivationPipeline, operand_shapes, result_shape
from gridbeat.activation.modes import Mode
from gridbeat.activation.widths import Widths


class ActivationStream(wiring.Component):
    """A value moves at a clock edge where its stream's valid and ready are both high.

    Results leave in order, one a cycle, `latency` cycles after their operands. While one waits, the whole pipeline
    holds, so `in_ready` follows `out_ready` within the cycle.
    """

    def __init__(self, widths: Widths | None = None, modes: Iterable[Mode] = Mode) -> None:
        self.pipeline = ActivationPipeline(widths, modes)
        widths = self.pipeline.widths
        super().__init__(
            {
                "in_valid": In(1),
                "in_ready": Out(1),
                **{f"in_{name}": In(shape) for name, shape in operand_shapes(widths).items()},
                "out_valid": Out(1),
                "out_ready": In(1),
                "out_result": Out(result_shape(widths)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipeline, advance = self.pipeline, Signal()
        m.submodules.pipeline = EnableInserter(advance)(pipeline)
        m.d.comb += [
            advance.eq(self.out_ready | ~pipeline.done),
            self.in_ready.eq(advance),
            pipeline.valid.eq(self.in_valid),
            self.out_valid.eq(pipeline.done),
            self.out_result.eq(pipeline.result),
        ]
        for name in operand_shapes(pipeline.widths):
            m.d.comb += getattr(pipeline, name).eq(getattr(self, f"in_{name}"))
        return m
