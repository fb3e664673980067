"""The ranges of bytes that one instruction wrote, as rows of (start, stop). Row 0 holds their number."""

from gridbeat.npu.graph import Array
from gridbeat.npu.sim.kernel import inlined


@inlined
def note(journal: Array, start: int, stop: int) -> None:
    """Does nothing with a journal of one row, which is what a plain run has."""
    row = journal[0, 0] + 1
    if row < len(journal):
        journal[0, 0], journal[row, 0], journal[row, 1] = row, start, stop
