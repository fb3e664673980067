"""Checks on the compiler's own work. A failure is a fault in the compiler, never in the model."""

from gridbeat.npu.compiler.verifier.hazards import find_hazards, is_quick_to_check
from gridbeat.npu.compiler.verifier.structure import check_nests, check_placement

__all__ = ["check_nests", "check_placement", "find_hazards", "is_quick_to_check"]
