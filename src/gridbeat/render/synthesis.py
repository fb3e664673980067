"""What `gridbeat synth` prints."""

from rich.console import Console
from rich.text import Text

from gridbeat.render.terminal import plain_console, table_of
from gridbeat.render.words import printable
from gridbeat.report import BoardReport
from gridbeat.toolchain import Synthesis
from gridbeat.toolchain.cells import CellSynthesis


def print_synthesis(found: Synthesis | CellSynthesis) -> None:
    if isinstance(found, Synthesis):
        _print_fpga(found, plain_console())
    else:
        _print_cells(found, plain_console())


def fpga_rows(found: Synthesis | BoardReport) -> list[tuple[str, str]]:
    counts = {
        "cells": found.cells,
        "LUTs": found.luts,
        "flip-flops": found.flip_flops,
        "DSPs": found.dsps,
        "block RAMs": found.block_rams,
    }
    return [(name, f"{count:,}") for name, count in counts.items()]


def _print_fpga(found: Synthesis, console: Console) -> None:
    rows = [*fpga_rows(found), ("LUT RAMs", f"{found.lut_rams:,}")]
    if found.clock_mhz is not None:
        rows.append(("clock, MHz", f"{found.clock_mhz:g}"))
    console.print(table_of([found.top, f"ECP5 {found.device}"], rows, left=[0]))


def _print_cells(found: CellSynthesis, console: Console) -> None:
    ran, path = found.logic_energy_uj is not None, found.critical_path
    blocks = [
        [
            name,
            f"{block.cells:,}",
            f"{block.flip_flops:,}",
            f"{block.logic_mm2 * 1e6:,.0f}",
            f"{block.worst_path.delay_ps:,.0f}" if block.worst_path else "",
            *([f"{block.logic_energy_uj * 1e3:,.3f}"] if block.logic_energy_uj is not None else []),
        ]
        for name, block in sorted(found.blocks.items(), key=lambda item: -item[1].logic_mm2)
    ]
    console.print(table_of(["block", "cells", "flip-flops", "um2", "path, ps", *["nJ"] * ran], blocks, left=[0]))
    totals = {
        "cells": f"{found.cells:,}",
        "flip-flops": f"{found.flip_flops:,}",
        "clock gates": f"{found.clock_gates:,}",
        "logic, mm2": f"{found.logic_mm2:.4g}",
    }
    if found.memories:
        totals["memories, KiB"] = f"{sum(each.words * each.bits for each in found.memories) / 8192:,.1f}"
    if found.memory_mm2:
        totals["memories, mm2"] = f"{found.memory_mm2:.4g}"
    totals |= {"logic's leakage, mW": f"{found.leakage_mw:.4g}", "clock, MHz": f"{found.clock_mhz:g}"}
    if ran:
        totals |= {
            "an inference's cycles": f"{found.cycles:,.0f}",
            "its logic energy, uJ": f"{found.logic_energy_uj:.4g}",
        }
        totals |= {f"  {cause}": f"{spent:.4g}" for cause, spent in (found.logic_energy_by_cause_uj or {}).items()}
    console.print()
    console.print(table_of([found.top, found.library], totals.items(), left=[0]))
    console.print()
    lines = [
        f"Critical path: {path.delay_ps:,.0f} ps through {len(path.steps)} cells, from {path.start} to {path.end}."
    ]
    for line in lines + [f"Note: {note}" for note in found.notes] + [f"Warning: {each}" for each in found.warnings]:
        console.print(Text(printable(line)))
