"""The check of a program's waits that goes with each comparison with the Verilog."""

from gridbeat.errors import InternalError
from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler.verifier.hazards import find_hazards, is_quick_to_check


def require_no_hazards(binary: Binary) -> None:
    """A missing wait may not show at the chip file's timing, and still give wrong outputs with another DRAM."""
    if is_quick_to_check(binary) and (hazards := find_hazards(binary)):
        raise InternalError(f"this is a fault in gridbeat, not in your files; its program has a hazard ({hazards[0]})")
