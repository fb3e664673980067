"""Writing tensors in DRAM."""

from dataclasses import dataclass

from gridbeat.npu.machine.activity import Activity, Events
from gridbeat.npu.machine.base import Operand, operand
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.transfer import Transfer, block_gap
from gridbeat.npu.machine.latency import Duration

WRITE = 12
"""What the engine's own registers add to a save, from its last word's request to its finish, beside the two waits:
for that word's bank, and for the DRAM."""


@dataclass(slots=True, kw_only=True, eq=False)
class Save(Transfer):
    """The buffer to DRAM. It writes the first `length_left` pieces of the runs of the first `lines_left` lines.

    Of a piece in block b, it writes the first `bytes_left` - b * `width` bytes. Those three may be negative or past
    the counts. All words are read and all beats are sent, with the other bytes not enabled.
    """

    writes_dram = True
    length_left: Operand = operand(32)
    lines_left: Operand = operand(32)
    bytes_left: Operand = operand(32)

    def _moves_whole_beats(self, geometry: Geometry) -> bool:
        """A word's place in its piece, which its strobes need, is then the low bits of its place in the run."""
        return Transfer._moves_whole_beats(self, geometry) and self.words.bit_count() == 1

    def duration(self, geometry: Geometry) -> Duration:
        waits = geometry.dma_spacing + geometry.dram_latency
        return Duration(self._busy(geometry), WRITE + waits - block_gap(geometry))

    def events(self, geometry: Geometry, activity: Activity) -> Events:
        size, words = self._moved(geometry, activity)
        return {"dram_write_bytes": size, "buffer_read_words": words}
