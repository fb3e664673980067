"""For each instruction, the cells that it writes, and those that it reads for the writes that matter.

The instructions are visited last to first. `memory.write(cells)` says which of those cells are read later on the way
to an output, and `memory.read(cells)` adds the cells that they were made from. A cell is a byte, a sum or a float.
"""

from gridbeat.npu.compiler.verifier.dataflow import computing, dma, filling, floating, storing
from gridbeat.npu.compiler.verifier.dataflow.rules import ON_PROCESSORS, TRANSFERS

__all__ = ["ON_PROCESSORS", "TRANSFERS", "computing", "dma", "filling", "floating", "storing"]
