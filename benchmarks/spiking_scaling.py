"""Cycles from 4 to 256 cores and from 1 to 16 lanes, with the global router and on a 2-D mesh.

The networks have random weights. With `--data`, the NIR paper's Braille and N-MNIST networks run too.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import nir
import numpy as np
from spiking_compile import graph

import gridbeat

CORES, LANES = (4, 8, 16, 32, 64, 128, 256), (1, 2, 4, 8, 16)
ROOMY = {"neurons_per_core": 8192, "synapses_per_core": 1 << 20, "fanout_per_core": 1 << 20}


def recurrent():
    """700-1024-20, all to all, as for the Spiking Heidelberg Digits."""
    random, ones = np.random.default_rng(0), np.ones(1024)
    nodes = {
        "input": nir.Input(np.array([700])),
        "into": nir.Linear(random.normal(0, 0.06, (1024, 700))),
        "hidden": nir.LIF(10 * ones, 10 * ones, 0 * ones, ones),
        "around": nir.Linear(random.normal(0, 0.02, (1024, 1024))),
        "out": nir.Linear(random.normal(0, 0.05, (20, 1024))),
        "scores": nir.LI(10 * ones[:20], ones[:20], 0 * ones[:20]),
        "output": nir.Output(np.array([20])),
    }
    path = ["input", "into", "hidden", "around", "hidden", "out", "scores", "output"]
    return nir.NIRGraph(nodes, list(pairwise(path))), random.random((1, 100, 700)) < 0.05, {"dt": 1}


def sheet(side=128):
    """One channel of neurons, each of which reaches its 5x5 neighbourhood."""
    random, shape = np.random.default_rng(0), (1, side, side)
    nodes = {
        "input": nir.Input(np.array([1])),
        "bias": nir.Affine(np.zeros((side * side, 1)), random.uniform(0.02, 0.08, side * side)),
        "sheet": nir.IF(np.ones(shape), np.ones(shape)),
        "near": nir.Conv2d(shape[1:], random.normal(0, 0.05, (1, 1, 5, 5)), 1, 2, 1, 1, np.zeros(1)),
        "sum": nir.Linear(np.eye(1, side * side)),
        "output": nir.Output(np.array([1])),
    }
    path = ["input", "bias", "sheet", "near", "sheet", "sum", "output"]
    return nir.NIRGraph(nodes, list(pairwise(path)), type_check=False), np.zeros((1, 100, 1)), {}


def scattered(size=4096, synapses=16):
    """Each neuron reaches a few others at random, so most packets carry one synapse."""
    random, ones, weight = np.random.default_rng(0), np.ones(size), np.zeros((size, size), np.float32)
    weight[random.integers(size, size=(synapses, size)), np.arange(size)] = random.normal(0, 0.05, (synapses, size))
    nodes = {
        "input": nir.Input(np.array([1])),
        "bias": nir.Affine(np.zeros((size, 1)), random.uniform(0.02, 0.08, size)),
        "neurons": nir.IF(ones, ones),
        "around": nir.Linear(weight),
        "sum": nir.Linear(np.eye(1, size)),
        "output": nir.Output(np.array([1])),
    }
    path = ["input", "bias", "neurons", "around", "neurons", "sum", "output"]
    return nir.NIRGraph(nodes, list(pairwise(path))), np.zeros((1, 100, 1)), {}


def networks(data):
    yield "recurrent", *recurrent()
    yield "scattered", *scattered()
    yield "sheet", *sheet()
    x = np.random.default_rng(0).random((1, 20, 2, 32, 32)) < 0.1
    yield "convolutional", graph(("8c3", "pool 2", "16c3", "pool 2", "10"), x.shape[2:]), x, {}
    if data:
        yield "Braille", data / "braille_noDelay_bias_zero.nir", np.load(data / "braille_1.npz")["x"], {"dt": 1e-4}
        yield "N-MNIST", data / "cnn_sinabs.nir", np.load(data / "nmnist_100.npz")["x"][:1], {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the NIR paper's graphs and samples")
    parser.add_argument("--lanes", type=int, nargs="+", default=LANES)
    parser.add_argument("--only", nargs="+", help="the networks to run")
    options = parser.parse_args()
    worst = 0
    for name, model, x, settings in networks(options.data):
        if options.only and name not in options.only:
            continue
        print(f"\n{name}: cycles with the router / on a mesh (cores used)")
        cycles = {}
        for cores in CORES:
            row = []
            for lanes in options.lanes:
                keys = {
                    f"spiking.{key}": value for key, value in (ROOMY | {"cores": cores, "router_lanes": lanes}).items()
                }
                program = gridbeat.compile(model, gridbeat.load_chip("edge", keys), baseline="mesh", **settings)
                report = program.run(x).report
                cycles[cores, lanes] = report.cycles
                halves = (cycles.get(half, np.inf) for half in ((cores // 2, lanes), (cores, lanes // 2)))
                worst = max(worst, ratio := report.cycles / min(halves))
                used, slower = report.spiking.cores_used, "!" if ratio > 1.03 else " "
                row.append(f"{report.cycles:>10,} /{report.baseline_cycles:>10,} ({used:>3}){slower}")
            print(f"{cores:>4} cores", *row, flush=True)
    print(f"\nColumns are {options.lanes} lanes. Doubling cores or lanes multiplied the cycles by at most {worst:.3f}.")


if __name__ == "__main__":
    main()
