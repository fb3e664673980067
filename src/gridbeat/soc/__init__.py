"""A RISC-V system around either chip: its Verilog, its program, and a simulated run."""
