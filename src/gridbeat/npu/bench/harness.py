"""Building `harness.cpp` around the Verilog, and reading what it records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridbeat.npu.binary import Binary
from gridbeat.npu.circuit.events import TRACED_EVENTS
from gridbeat.npu.circuit.registers import REGISTERS, Status
from gridbeat.npu.machine import Engine
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.toolchain import Design, verilate

TRACE = np.dtype([(name, np.int64) for name in ("cycle", "dispatch", "instruction", "mark", "start", "finish")])


@dataclass(frozen=True)
class Recording:
    """What the ports showed in one run."""

    dram: NDArray[np.uint8]
    trace: NDArray[Any]
    """The trace ports in each cycle with a dispatch, start or finish."""
    events: dict[str, int]
    """The totals of `trace_events_*`."""
    writes: NDArray[Any]
    """The words that processors wrote to the buffer, each with the number of stores that had finished before."""
    cycles: int | None
    """The cycle counter at the end."""
    fault: str | None
    """A hang, or a broken rule of AXI."""

    @property
    def marks(self) -> tuple[int, ...]:
        """The cycles in which any layers end."""
        return tuple(self.trace["cycle"][self.trace["mark"] == 1].tolist())

    def layer_cycles(self, binary: Binary) -> tuple[int, ...]:
        """From the starts of the compute instructions, by the rule of `Timing`."""
        trace, layer_of = self.trace, np.array(binary.layer_of)
        computes = np.array([i.engine is Engine.COMPUTE for i in binary.instructions])
        busy = np.array([i.duration(binary.geometry).busy for i in binary.instructions])
        positions = trace["instruction"][trace["dispatch"] == 1]
        positions = positions[computes[positions]]
        ends = trace["cycle"][trace["start"] >> Engine.COMPUTE & 1 == 1] + busy[positions]
        cycles = np.zeros(len(binary.layer_names), np.int64)
        np.add.at(cycles, layer_of[[*positions, -1]], np.diff([0, *ends, self.cycles]))
        return tuple(cycles.tolist())


def build(design: Design, geometry: Geometry, trace: bool) -> Path:
    defines = {name.upper(): getattr(geometry, name) for name in ("processors", "word_bytes", "beat_bytes")}
    defines |= {f"REGISTER_{register.name.upper()}": register.offset for register in REGISTERS}
    defines |= {f"STATUS_{name}": flag.value for name, flag in Status.__members__.items()}
    defines |= {"STORE_ENGINE": Engine.STORE.value, "TRACED_EVENTS": len(TRACED_EVENTS)}
    defines["EVENT_PORTS"] = ",".join(f"top.trace_events_{event}" for event in TRACED_EVENTS)
    return verilate(design, Path(__file__).with_name("harness.cpp"), trace=trace, defines=defines)


def read_recording(folder: Path, printed: str, geometry: Geometry) -> Recording:
    word = (geometry.word_bytes,)
    write = np.dtype([("store", np.uint32), ("address", np.uint32), ("enabled", bool, word), ("data", np.int8, word)])
    kind, _, value = printed.splitlines()[-1].partition(" ")
    return Recording(
        dram=np.fromfile(folder / "dram", np.uint8),
        trace=np.fromfile(folder / "trace", TRACE),
        events=dict(zip(TRACED_EVENTS, np.fromfile(folder / "events", np.int64).tolist(), strict=True)),
        writes=np.fromfile(folder / "writes", write) if (folder / "writes").exists() else np.empty(0, write),
        cycles=int(value) if kind == "cycles" else None,
        fault=value if kind == "fault" else None,
    )
