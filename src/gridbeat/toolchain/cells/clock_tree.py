"""The buffers that carry the clock to every flip-flop. There is no layout, so the tree has no wires and no skew."""

from typing import NamedTuple

from gridbeat.toolchain.cells.library import Cell, Library, settled
from gridbeat.toolchain.cells.netlist import Netlist

FANOUT = 16


class ClockTree(NamedTuple):
    buffer: Cell
    buffers: int
    load: float
    """On a buffer of the last level."""
    transition: float


def clock_tree(netlist: Netlist, library: Library) -> ClockTree:
    load = FANOUT * library.flip_flop.inputs[0].capacitance
    buffer, count = library.buffer_for(load), 0
    level = len(netlist.flip_flops) + sum(len(each.reads + each.writes) for each in netlist.memories)
    while level > 1:
        level = -(-level // FANOUT)
        count += level
    return ClockTree(buffer, count, load, settled(buffer, "rise_transition", load))
