"""The activation unit as Verilog: the top module `gridbeat_activation`, its header, and runs under Verilator."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gridbeat.activation.modes import Mode
from gridbeat.activation.stages import Integers
from gridbeat.activation.widths import Widths
from gridbeat.chip import Chip
from gridbeat.toolchain import Design, run_tool, verilate, write_files

TOP = "gridbeat_activation"
SOURCES = tuple(f"activation/{name}.py" for name in ("circuit", "modes", "pipelining", "stages", "stream", "widths"))
HEADER_CONSTANTS = (
    "width",
    "fraction_bits",
    "numerator_bits",
    "leaky_alpha_fraction_bits",
    "elu_alpha_fraction_bits",
    "latency",
)


def design(chip: Chip | None = None, *, unit: Widths | None = None, modes: Iterable[Mode] = Mode) -> Design:
    """Every chip has the default unit. `unit` gives other widths, and `modes` a build with fewer functions."""
    widths, built = unit or Widths(), tuple(modes)

    def build() -> Any:
        from gridbeat.activation.stream import ActivationStream

        return ActivationStream(widths, built)

    return Design(TOP, build, (vars(widths), built), SOURCES)


def write_rtl(chip: Chip | None, out: Path, *, unit: Widths | None = None) -> list[Path]:
    return [design(chip, unit=unit).write(out), *write_files(out, {f"{TOP}.h": _header(unit or Widths())})]


def run_stream(
    circuit: Design,
    mode: ArrayLike,
    x: ArrayLike = 0,
    *,
    maximum: ArrayLike = 0,
    alpha: ArrayLike = 0,
    numerator: ArrayLike = 0,
    total: ArrayLike = 0,
    unit: Widths | None = None,
    stall_seed: int = 0,
) -> tuple[Integers, int]:
    """The Verilog's results for a stream of operands, and the cycles that it took. A seed stalls both streams."""
    widths = unit or Widths()
    columns = np.stack(np.broadcast_arrays(mode, x, maximum, alpha, numerator, total), axis=-1).astype(np.int64)
    columns[..., 1:4] &= [(1 << bits) - 1 for bits in (widths.width, widths.width, widths.alpha_bits)]
    executable = verilate(circuit, Path(__file__).with_name("harness.cpp"))
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as scratch:
        operands, results = Path(scratch, "operands"), Path(scratch, "results")
        columns.tofile(operands)
        cycles = int(run_tool([executable, operands, results, stall_seed]))
        unused_bits = 64 - (widths.numerator_bits + 2)
        return (np.fromfile(results, np.int64) << unused_bits >> unused_bits).reshape(columns.shape[:-1]), cycles


def _header(widths: Widths) -> str:
    constants = {f"MODE_{mode.name}": mode.value for mode in Mode}
    constants |= {name.upper(): getattr(widths, name) for name in HEADER_CONSTANTS}
    lines = [f"#define {TOP.upper()}_{name} {value}" for name, value in constants.items()]
    return "\n".join([f"/* The modes and number formats of {TOP}. */", "#pragma once", "", *lines, ""])
