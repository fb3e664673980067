"""From a compiled model to a folder with the system, a simulated run of it, and a bitstream."""

import shlex
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from gridbeat.chip import Chip
from gridbeat.errors import FitError, InputError
from gridbeat.files import replacing
from gridbeat.npu.machine.geometry import geometry_of
from gridbeat.npu.program import NpuProgram
from gridbeat.report import BoardReport, SocReport
from gridbeat.soc.bitstream import ADVICE, write_bitstream
from gridbeat.soc.plan import BOARDS, ROM_FILE, TOP, Plan
from gridbeat.soc.program import COMPILER, OBJCOPY, SIZE, SPARE_CYCLES, compile_program, read_printed, sources_of
from gridbeat.soc.rom import rom_text
from gridbeat.soc.system import BOARD_PACKAGES, PACKAGES, simulate, system_files
from gridbeat.soc.workloads import npu_workload, spiking_workload
from gridbeat.spiking.program import SpikingProgram
from gridbeat.toolchain import write_files
from gridbeat.toolchain.programs import find_program, package_version
from gridbeat.toolchain.synthesis import DEVICES
from gridbeat.toolchain.synthesis_tools import ECPPACK, NEXTPNR, YOSYS

BITSTREAM = f"{TOP}.bit"
BEAT_BYTES = (4, 8, 16)
BLOCK_RAM_KIB = 2
DSPS_OF_A_COLUMN, DSPS_OF_A_LANE, SHARED_DSPS = 7, 8, 6
"""Beside the PEs': a column's scaling, an activation unit, and the VexRiscv with the NPU's sequencers."""
CYCLES_TO_LOAD_A_BYTE = 100


class Outcome(NamedTuple):
    report: SocReport
    notes: list[str]
    mismatch: str | None
    """With one, no files are written."""


def require_tools(board: str | None = None) -> None:
    if board is not None and board not in BOARDS:
        raise InputError(f"--board {board}: there is no such board; choose from {', '.join(BOARDS)}")
    for package in BOARD_PACKAGES if board else PACKAGES:
        package_version(package, "soc")
    if board:
        YOSYS.version(), NEXTPNR.version(), ECPPACK.native()
    for program in COMPILER, OBJCOPY, SIZE, "verilator", "make":
        find_program(program)


def run_system(program: NpuProgram | SpikingProgram, x: Any, out: Path, board: str | None = None) -> Outcome:
    """Runs the samples on the simulated system. If it gives the simulator's outputs, `out` gets its files."""
    if isinstance(program, NpuProgram):
        plan, workload = _npu_plan(program.chip, board), npu_workload(program, x)
    elif board:
        raise InputError(f"--board {board}: a bitstream holds only the NPU; leave it out to simulate the spiking chip")
    else:
        plan, workload = Plan(unit="spiking"), spiking_workload(program, x)
    sources = sources_of(plan, workload) | {f"{TOP}.h": _header(plan)}
    rom = compile_program(plan, sources, workload.samples)

    chip = workload.design
    loading = CYCLES_TO_LOAD_A_BYTE * (len(rom) + workload.memory_bytes)
    text = simulate(plan, chip, workload.wrappers, rom, 2 * SPARE_CYCLES + loading + workload.longest_run)
    runs = read_printed(text)
    report = SocReport(
        measured_cycles=sum(run.chip_cycles for run in runs),
        processor_cycles=sum(run.processor_cycles for run in runs),
    )
    for batch, (run, expected) in enumerate(zip(runs, workload.expected, strict=True)):
        if run.values != expected:
            at = next(at for at, pair in enumerate(zip(run.values, expected, strict=True)) if pair[0] != pair[1])
            return Outcome(report, [], f"batch {batch}, byte {at}: {run.values[at]:#04x}, not {expected[at]:#04x}")

    with tempfile.TemporaryDirectory(prefix="gridbeat-") as folder:
        scratch = Path(folder)
        texts = {file.name: file.read_text() for file in system_files(plan)} | sources
        write_files(scratch, texts | {ROM_FILE: rom_text(rom), "serial.txt": text})
        chip.write(scratch)
        (scratch / "samples.bin").write_bytes(workload.samples)
        if board:
            routed = write_bitstream(plan, chip, rom, scratch / BITSTREAM)
            cells = routed.model_dump(include=set(BoardReport.model_fields))
            load = f"{BOARDS[board].loader} {shlex.quote(str(out / BITSTREAM))}"
            report.board = BoardReport(name=board, load_command=load, **cells)
        _publish(scratch, out)
    notes = list(workload.notes)
    if not board and (out / BITSTREAM).exists():
        notes.append(f"{out / BITSTREAM} is from an earlier run, and holds that run's program; --board replaces it")
    return Outcome(report, notes, None)


def _npu_plan(chip: Chip, board: str | None) -> Plan:
    beat = chip.memory.dram_bytes
    if board:
        _require_chance_to_fit(chip, board)
    if beat not in BEAT_BYTES:
        raise FitError(
            f"the system's SDRAM is 4, 8 or 16 bytes wide, not {beat}; --set memory.dram_bytes to one of those"
        )
    return Plan(unit="npu", beat_bytes=beat, board=board)


def _require_chance_to_fit(chip: Chip, name: str) -> None:
    """Refuses at once what synthesis would after many minutes."""
    board, npu, memory = BOARDS[name], chip.npu, chip.memory
    device = DEVICES[board.device]
    per_processor = npu.rows * memory.row_kib + npu.cols * (memory.column_kib + memory.accumulator_kib)
    kib = memory.buffer_kib + memory.program_kib + npu.processors * per_processor + 2 * board.memory_bytes // 1024
    if (needed := multipliers_of(chip)) > device["dsps"]:
        raise FitError(f"the system needs at least {needed:,} multipliers, and {name} has {device['dsps']}; {ADVICE}")
    if kib > (room := device["block_rams"] * BLOCK_RAM_KIB):
        raise FitError(f"the system has over {kib:,} KiB of memory, and {name} has {room} KiB; {ADVICE}")
    if memory.dram_bytes != BEAT_BYTES[0]:
        raise FitError(f"{name}'s main memory is {BEAT_BYTES[0]} bytes wide; --set memory.dram_bytes={BEAT_BYTES[0]}")


def multipliers_of(chip: Chip) -> int:
    """The DSPs that synthesis gives the system, without those of `npu.wide`."""
    g = geometry_of(chip)
    per_processor = g.cols * (g.rows + DSPS_OF_A_COLUMN) + g.activation_lanes * DSPS_OF_A_LANE
    return g.processors * per_processor + SHARED_DSPS


def _header(plan: Plan) -> str:
    return next(file for file in system_files(plan) if file.suffix == ".h").read_text()


def _publish(scratch: Path, out: Path) -> None:
    """No file takes its place until all are written."""
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for file in scratch.iterdir():
            shutil.copyfile(file, stack.enter_context(replacing(out / file.name)))
