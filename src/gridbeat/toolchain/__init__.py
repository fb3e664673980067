"""From an Amaranth design to Verilog, Verilator builds, Icarus runs and synthesis figures."""

from gridbeat.toolchain.design import Design
from gridbeat.toolchain.files import hex_lines, require_folder, write_files
from gridbeat.toolchain.programs import run_tool
from gridbeat.toolchain.simulators import run_icarus, verilate
from gridbeat.toolchain.synthesis import Synthesis, check, count_gates, prove, synthesise

__all__ = [
    "Design",
    "Synthesis",
    "check",
    "count_gates",
    "hex_lines",
    "prove",
    "require_folder",
    "run_icarus",
    "run_tool",
    "synthesise",
    "verilate",
    "write_files",
]
