"""The figures of docs/synthesis.md that no single `gridbeat synth` gives.

python benchmarks/synthesis.py chains      what chain mode adds to an array
python benchmarks/synthesis.py activation  the shared unit against six builds of one function each
"""

import argparse
from functools import partial

from gridbeat import toolchain
from gridbeat.activation import Mode, rtl
from gridbeat.activation.modes import FUNCTIONS
from gridbeat.npu.circuit.array import SystolicArray

COLUMNS = ("gates", "cells", "luts", "flip_flops", "dsps")


def sizes(design):
    found = toolchain.synthesise(design).model_dump() | {"gates": toolchain.count_gates(design)}
    return [found[column] for column in COLUMNS]


def show(name, values, style=","):
    print(f"{name:<22}" + "".join(f"{value:>12{style}}" for value in values), flush=True)


def chains(rows, cols):
    found = []
    for name, built in ("dense only", False), ("with chains", True):
        array = partial(SystolicArray, rows, cols, built)
        found.append(sizes(toolchain.Design("systolic_array", array, array.args, ("npu/circuit",))))
        show(f"{rows}x{cols}, {name}", found[-1])
    show("added", [both / dense - 1 for dense, both in zip(*found, strict=True)], ".1%")


def activation():
    found = []
    for name, mode in FUNCTIONS.items():
        found.append(sizes(rtl.design(modes=[mode, Mode.NORMALISE] if mode is Mode.SOFTMAX else [mode])))
        show(name, found[-1])
    together, shared = [sum(column) for column in zip(*found, strict=True)], sizes(rtl.design())
    show("six builds", together)
    show("shared", shared)
    show("shared / six", [one / six for one, six in zip(shared, together, strict=True)], ".0%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=["chains", "activation"])
    parser.add_argument("--rows", type=int, default=10)
    parser.add_argument("--cols", type=int, default=4)
    arguments = parser.parse_args()
    show("", COLUMNS, "")
    if arguments.figure == "chains":
        chains(arguments.rows, arguments.cols)
    else:
        activation()
