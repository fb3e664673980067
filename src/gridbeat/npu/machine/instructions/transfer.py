"""What loads and saves share."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity
from gridbeat.npu.machine.base import (
    Engine,
    Instruction,
    Operand,
    operand,
    positive,
    signed,
)
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.latency import dma_spacing

IN_FLIGHT = 16
"""The most DMA instructions that have started and not finished."""


@dataclass(slots=True, kw_only=True, eq=False)
class Transfer(Instruction):
    """`blocks` of `runs` of `length` words: adjacent in the buffer, at strides in DRAM.

    Each run takes `beats` DRAM beats, from the one that holds its first word; what they cover beside it is ignored.
    """

    engine = Engine.DMA
    dram: Operand = operand(32)
    buffer: Operand = operand(32)
    length: int = positive(30)
    beats: int = positive(30)
    runs: int = positive(20)
    run_stride: int = signed(32)
    blocks: int = positive(20)
    block_stride: int = signed(32)

    def _cycles(self, geometry: Geometry) -> int:
        return geometry.dram_latency + self.blocks * self.runs * self.beats + dma_spacing(geometry)

    def _moved(self, geometry: Geometry, activity: Activity) -> tuple[int, int]:
        """Bytes of DRAM, and words of the buffer."""
        runs = activity.runs * self.blocks * self.runs
        return runs * self.beats * geometry.beat_bytes, runs * self.length
