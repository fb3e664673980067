"""From the integer graph to a program for one chip."""

from gridbeat.npu.compiler.options import Options
from gridbeat.npu.compiler.passes import Compiled, compile_segment

__all__ = ["Compiled", "Options", "compile_segment"]
