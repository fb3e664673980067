"""What the DMA engine's instructions share."""

from dataclasses import dataclass
from typing import ClassVar

from gridbeat.npu.machine.activity import Activity
from gridbeat.npu.machine.base import Engine, Instruction, Operand, operand, positive, signed, unsigned
from gridbeat.npu.machine.geometry import Geometry, ceil_div

IN_FLIGHT = 16
"""The most DMA instructions that have started and not finished."""
READ = 7
"""What the engine's own registers add to the DRAM's latency, in a load or a fetch."""
WINDOW_BEATS = 3
"""The beats in which a cycle's bytes can lie, given that a run's place in its first beat is not known beforehand."""


def block_gap(geometry: Geometry) -> int:
    """Idle cycles after each block, in which the banks take its last words and a save sends its last beats."""
    return max(geometry.dma_spacing - 1, WINDOW_BEATS)


@dataclass(slots=True, kw_only=True, eq=False)
class DmaInstruction(Instruction):
    """Reads follow reads closely, and writes writes. So the port never does both at once, and DRAM sees their order."""

    engine = Engine.DMA
    writes_dram: ClassVar[bool] = False

    @classmethod
    def follows_closely(cls, previous: type[Instruction]) -> bool:
        return issubclass(previous, DmaInstruction) and previous.writes_dram == cls.writes_dram


@dataclass(slots=True, kw_only=True, eq=False)
class Transfer(DmaInstruction):
    """`blocks` of `lines` of `runs` of `length` pieces. Addresses and strides in DRAM count bytes.

    A piece is `width` bytes in DRAM, and the first bytes of `words` adjacent words in the buffer. A run's pieces are
    adjacent in DRAM, and a block's in the buffer, where blocks are `block_words` apart.

    2 ** `grain` divides every run's address. Each run takes the same `beats`, from the one that holds its first byte,
    and they must all lie in DRAM.
    """

    derived: ClassVar[dict[str, int]] = {"run_bytes": 32}
    dram: Operand = operand(32)
    buffer: Operand = operand(32)
    width: int = positive(18)
    words: int = positive(18)
    length: int = positive(28)
    runs: int = positive(20)
    run_stride: int = signed(32)
    lines: int = positive(20)
    line_stride: int = signed(32)
    blocks: int = positive(20)
    block_stride: int = signed(32)
    block_words: int = signed(28)
    grain: int = unsigned(5)

    @property
    def run_bytes(self) -> int:
        return self.length * self.width

    def beats(self, geometry: Geometry) -> int:
        """Of each run."""
        return 1 + ceil_div(self.run_bytes - self._assured_bytes(geometry), geometry.beat_bytes)

    def _assured_bytes(self, geometry: Geometry) -> int:
        """How many of its bytes a run is sure to have in its first beat."""
        return min(1 << self.grain, geometry.beat_bytes)

    def _moves_whole_beats(self, geometry: Geometry) -> bool:
        """Whether a cycle can move words of several pieces."""
        return geometry.dma_ports > 1 and self.width == self.words * geometry.word_bytes

    def _run_cycles(self, geometry: Geometry) -> int:
        """A run whose first word may lie across two beats spends a cycle on the first of them."""
        word, most = geometry.word_bytes, min(geometry.word_bytes, geometry.beat_bytes)
        straddles = min(self.width, most) > self._assured_bytes(geometry)
        if self._moves_whole_beats(geometry):
            return 1 + ceil_div(self.run_bytes, geometry.beat_bytes) if straddles else self.beats(geometry)
        empty_words = self.words - ceil_div(self.width, word)
        return straddles + self.length * (ceil_div(self.width, most) + empty_words)

    def _busy(self, geometry: Geometry) -> int:
        return self.blocks * (self.lines * self.runs * self._run_cycles(geometry) + block_gap(geometry))

    def _moved(self, geometry: Geometry, activity: Activity) -> tuple[int, int]:
        """Bytes of DRAM, and words of the buffer."""
        runs = activity.runs * self.blocks * self.lines * self.runs
        words = self.length * ceil_div(self.width, geometry.word_bytes)
        return runs * self.beats(geometry) * geometry.beat_bytes, runs * words
