"""What it costs to build the NPU's Verilog from nothing, and to run a model through it.

    python benchmarks/rtl_speed.py mobilenet_v2_int8.tflite images.npz --chip edge

The second file holds samples as `x`, in the model's own type; the first is run.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measuring import measured

import gridbeat


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples")
    parser.add_argument("--chip", default="edge")
    parser.add_argument("--cache", help="an empty folder in which to keep the build")
    arguments = parser.parse_args()

    command = Path(sys.executable).with_name("gridbeat")
    job = [arguments.model, "--chip", arguments.chip, "--input", arguments.samples, "--limit", 1]
    cycles = gridbeat.compile(arguments.model, gridbeat.load_chip(arguments.chip)).estimate().cycles
    build = "import sys, gridbeat; from gridbeat.npu import bench; from gridbeat.npu.machine import geometry; "
    build += "chip = gridbeat.load_chip(sys.argv[1]); "
    build += "bench.harness.build(bench.design(chip), geometry.geometry_of(chip), trace=False)"
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GRIDBEAT_CACHE": arguments.cache or folder, "CCACHE_DISABLE": "1"}
        steps = {
            "write the Verilog": [command, "rtl", "--chip", arguments.chip, "--out", folder],
            "build it with Verilator": [sys.executable, "-c", build, arguments.chip],
            f"run {cycles:,} cycles": [command, "run", *job, "--backend", "rtl"],
            "verify": [command, "verify", *job],
        }
        for name, words in steps.items():
            cost = measured(words)
            print(f"{name:<26}{cost.cpu:7.1f} s CPU{cost.wall:8.1f} s wall{cost.megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
