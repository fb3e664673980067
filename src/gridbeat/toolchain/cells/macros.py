"""Building a memory from a library's macros."""

from typing import NamedTuple

from gridbeat.toolchain.cells.library import Library, Macro
from gridbeat.toolchain.cells.netlist import Memory


class Tiling(NamedTuple):
    macro: Macro
    copies: int

    @property
    def area(self) -> float:
        return self.copies * self.macro.area


def tiling_of(memory: Memory, library: Library) -> Tiling | None:
    """The least area in one kind of macro. One with too few ports for all reads is copied, and each copy written."""
    tilings = []
    for macro in library.macros:
        if (reads := macro.ports - len(memory.writes)) > 0:
            sets = -(-len(memory.reads) // reads)
            tilings.append(Tiling(macro, sets * -(-memory.words // macro.words) * -(-memory.bits // macro.bits)))
    return min(tilings, key=lambda tiling: tiling.area, default=None)
