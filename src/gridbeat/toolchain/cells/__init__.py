"""A circuit in a standard-cell library: area from Yosys, the clock from OpenSTA, and energy from its netlist's run."""

from gridbeat.toolchain.cells.energy import require_power_tables
from gridbeat.toolchain.cells.library import Library
from gridbeat.toolchain.cells.mapped import Mapped
from gridbeat.toolchain.cells.mapping import require_mappable
from gridbeat.toolchain.cells.reading import library_files, read_library
from gridbeat.toolchain.cells.results import CellSynthesis

__all__ = [
    "CellSynthesis",
    "Library",
    "Mapped",
    "library_files",
    "read_library",
    "require_mappable",
    "require_power_tables",
]
