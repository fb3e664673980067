"""Executes a binary against modelled memories. It gives the chip's numbers; `npu.timing` gives its cycles."""

from gridbeat.npu.sim.simulator import ProgramError, Simulator, Written

__all__ = ["ProgramError", "Simulator", "Written"]
