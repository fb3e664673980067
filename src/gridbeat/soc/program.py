"""Compiling the system's program, and reading what it prints."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from gridbeat.errors import FitError, ToolError
from gridbeat.soc.plan import TOP, Plan
from gridbeat.soc.workloads import Workload
from gridbeat.toolchain import run_tool, write_files

FIRMWARE = Path(__file__).with_name("firmware")
MAKEFILE = f"{TOP}.mk"
COMPILER, OBJCOPY, SIZE = (f"riscv64-unknown-elf-{tool}" for tool in ("gcc", "objcopy", "size"))
SPARE_CYCLES = 1_000_000


class Printed(NamedTuple):
    """One batch."""

    values: bytes
    chip_cycles: int
    processor_cycles: int


def sources_of(plan: Plan, workload: Workload) -> dict[str, str]:
    """All but the system's header and `samples.bin`."""
    timeout = min(workload.longest_wait + SPARE_CYCLES, 0xFFFF_FFFF)
    defines = workload.defines | {"RUNS": len(workload.expected), "TIMEOUT": f"{timeout}u"}
    own = {name: (FIRMWARE / name).read_text() for name in ("start.S", "link.ld", "platform.h", "platform.c")}
    own["main.c"] = (FIRMWARE / f"{plan.unit}_main.c").read_text()
    own["samples.h"] = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    sources = workload.sources | own
    code = " ".join(name for name in sources if name.endswith((".c", ".S")))
    return sources | {MAKEFILE: f"SOURCES = {code}\n\n{(FIRMWARE / 'program.mk').read_text()}"}


def compile_program(plan: Plan, sources: dict[str, str], samples: bytes) -> bytes:
    """The contents of the ROM. `sources` must hold the system's header too."""
    _require_room(plan, "ROM", len(samples))
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as folder:
        scratch = Path(folder)
        write_files(scratch, sources)
        (scratch / "samples.bin").write_bytes(samples)
        run_tool(["make", "-f", MAKEFILE, f"{TOP}.bin"], scratch)
        rom, _, ram = map(int, run_tool([SIZE, f"{TOP}.elf"], scratch).splitlines()[1].split()[:3])
        _require_room(plan, "main memory", ram)
        _require_room(plan, "ROM", rom)
        return (scratch / f"{TOP}.bin").read_bytes()


def _require_room(plan: Plan, memory: str, needed: int) -> None:
    if needed > plan.memory_bytes:
        advice = "fewer samples with --limit, or a smaller model" if memory == "ROM" else "a smaller model"
        room = f"{plan.board or 'the system'} has {plan.memory_bytes:,}"
        raise FitError(f"the program needs {needed:,} bytes of {memory}, and {room}; give {advice}")


def read_printed(text: str) -> list[Printed]:
    lines = [line.split() for line in text.splitlines()[:-1]]
    if lines and lines[-1][0] == "error":
        raise ToolError(f"the system's program stopped with status {int(lines[-1][1], 16)} of gridbeat_runtime.h")
    return [Printed(bytes.fromhex(values), int(chip, 16), int(processor, 16)) for values, chip, processor in lines]
