"""SCALE-Sim's files, and the cycles of the textbook array that it models."""

from gridbeat.npu.scalesim.baseline import DATAFLOWS, baseline_cycles

__all__ = ["DATAFLOWS", "baseline_cycles"]
