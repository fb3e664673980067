"""A technology's estimates against its library, on chips and models that `characterise` does not use.

python benchmarks/technology.py TECHNOLOGY LIBRARY... [--chips NAME...]

It prints each estimate's error, and ends with status 1 if one is past its bar.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import gridbeat
from gridbeat import demo
from gridbeat.characterising.blocks import NPU, SPIKING
from gridbeat.characterising.exercises import Exercise, Net, spiking_layers
from gridbeat.characterising.measuring import measure
from gridbeat.costs import chip_figures
from gridbeat.toolchain.cells import library_files, read_library

BARS = {"logic_mm2": 0.1, "max_clock_mhz": 0.1, "logic_energy_uj": 0.2}
ONE_ARRAY = {"npu.processors": 1, "npu.rows": 16, "npu.cols": 6, "memory.port_bytes": 8, "memory.dram_bytes": 8}
THREE_ARRAYS = {"npu.processors": 3, "npu.rows": 6, "npu.cols": 8, "npu.activation_lanes": 3, "npu.wide": False}
THREE_CORES = {"spiking.cores": 3, "spiking.neurons_per_core": 200, "spiking.state_bits": 20, "spiking.fifo_depth": 6}
CHIPS = {
    "npu-tiny": ("tiny", {}),
    "npu-1x16x6": ("edge", ONE_ARRAY | {"memory.buffer_kib": 512}),
    "npu-3x6x8": ("edge", THREE_ARRAYS | {"memory.dram_bytes": 64, "memory.dram_latency": 100}),
    "npu-edge": ("edge", {}),
    "spiking-tiny": ("tiny", {}),
    "spiking-3": ("edge", THREE_CORES),
    "spiking-edge": ("edge", {}),
    "spiking-40": ("edge", {"spiking.cores": 40, "spiking.neurons_per_core": 256, "spiking.router_lanes": 4}),
}
NOT_RUN = ("npu-edge", "spiking-edge", "spiking-40")
"""Their Verilog takes minutes to build."""


def npu_models(chip):
    dense = Net(12, 10, 10).conv(12, 24, 3, stride=2).then("Relu").conv(24, 40, 1).then("Relu")
    depthwise = Net(24, 15, 15).conv(24, 24, 3, group=24).then("Relu").conv(24, 24, 3, group=24, stride=2)
    elementwise = Net(24, 11, 11, inputs="xy", rectified=False).then("Add", "y").then("Tanh").then("Mul", "y")
    nets = {"dense": dense, "depthwise": depthwise, "elementwise": elementwise}
    samples = np.load(demo.SHAPES_SAMPLES)["x"]
    trained = Exercise("shapes.onnx", gridbeat.compile(demo.SHAPES_MODEL, chip, calibration=samples), samples[:1])
    return [*(net.exercise(name, chip) for name, net in nets.items()), trained]


def spiking_models(chip):
    random = np.random.default_rng(1)
    sparse = gridbeat.compile(spiking_layers((40, 30, 30, 10), 0.3, random), chip, dt=1e-3, placement="sequential")
    motion = gridbeat.compile(demo.MOTION_MODEL, chip, dt=demo.MOTION_DT)
    return [
        Exercise("sparse", sparse, random.random((1, 30, 40)) < 0.15),
        Exercise("motion.nir", motion, np.load(demo.MOTION_SAMPLES)["x"][:1]),
    ]


def comparisons(name, technology, library, files):
    """Each has a field, the model, the estimate and what is measured."""
    kind, chip = name.partition("-")[0], gridbeat.load_chip(*CHIPS[name], technology)
    unit, models = (NPU, npu_models) if kind == "npu" else (SPIKING, spiking_models)
    _, found, runs = measure(chip, unit.design(chip), library, files, None if name in NOT_RUN else models, lambda _: 0)
    figures = chip_figures(chip, unit.bill_of(chip))
    yield "logic_mm2", "", figures["logic_mm2"], found.logic_mm2
    yield "max_clock_mhz", "", figures["max_clock_mhz"], found.clock_mhz
    for run, model in zip(runs, models(chip) if runs else (), strict=True):
        report = model.program.estimate() if unit is NPU else model.program.run(model.sample).report
        leaked = found.leakage_mw * run.cycles / chip.clock_mhz / 1e3
        yield "logic_energy_uj", model.name, report.logic_energy_uj, sum(run.picojoules.values()) / 1e6 + leaked


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("technology")
    parser.add_argument("library", nargs="+", type=Path)
    parser.add_argument("--chips", nargs="+", choices=CHIPS, default=CHIPS)
    given = parser.parse_args()
    files, missed = library_files(given.library), False
    library = read_library(files)
    print("| chip | field | model | estimate | measured | error |\n|---|---|---|--:|--:|--:|")
    for name in given.chips:
        for field, model, estimate, measured in comparisons(name, given.technology, library, files):
            error = estimate / measured - 1
            missed |= abs(error) > BARS[field]
            print(f"| {name} | {field} | {model} | {estimate:.4g} | {measured:.4g} | {error:+.1%} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
