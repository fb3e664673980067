"""Plans a wide graph as loop nests. Its layers take turns, and all that it keeps between runs lies in DRAM."""

from gridbeat.npu.compiler.wide.dram import DramMap
from gridbeat.npu.compiler.wide.lowering import Coverage, Wanted
from gridbeat.npu.compiler.wide.passes import Relocatable, compile_wide

__all__ = ["Coverage", "DramMap", "Relocatable", "Wanted", "compile_wide"]
