"""The NPU as Verilog: writing it out, running programs on it, and holding it against the simulator."""

from gridbeat.npu.bench.bench import write_test_bench
from gridbeat.npu.bench.circuit import BusError, Circuit, Run
from gridbeat.npu.bench.export import design, write_rtl

__all__ = ["BusError", "Circuit", "Run", "design", "write_rtl", "write_test_bench"]
