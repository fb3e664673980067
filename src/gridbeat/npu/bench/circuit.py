"""Running a binary on the Verilog, under Verilator."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gridbeat.errors import InputError, ToolError
from gridbeat.npu.bench import harness
from gridbeat.npu.bench.export import design_of
from gridbeat.npu.binary import Binary
from gridbeat.npu.graph import Array
from gridbeat.npu.timing import schedule
from gridbeat.toolchain import run_tool

PATIENCE, PATIENCE_WITH_STALLS = 2, 50
"""A run has hung after this many times its expected cycles, plus `SPARE_CYCLES`."""
SPARE_CYCLES = 10_000


@dataclass(frozen=True)
class Run:
    outputs: dict[str, Array]
    cycles: int
    layer_cycles: tuple[int, ...]
    events: dict[str, int]


class BusError(NamedTuple):
    """The read beat or the write response, counted from 1, to which the DRAM gives SLVERR."""

    read: int = 0
    write: int = 0


NO_ERROR = BusError()


class Circuit:
    """The Verilog of the binary's chip. Every run starts from reset, and the first is written to `vcd`.

    A `stall_seed` other than 0 makes the DRAM stall at random.
    """

    def __init__(self, binary: Binary, vcd: Path | str | None = None, stall_seed: int = 0) -> None:
        self.binary = binary
        self._stall_seed = stall_seed
        self._vcd = None if vcd is None else Path(vcd).absolute()
        if self._vcd and (self._vcd.is_dir() or not self._vcd.parent.is_dir()):
            raise InputError(f"{vcd}: cannot write a waveform there; name a file in a folder that exists")
        self._executable = harness.build(design_of(binary.geometry), binary.geometry, vcd is not None)
        patience = PATIENCE_WITH_STALLS if stall_seed else PATIENCE
        self._cycle_limit = patience * (schedule(binary).cycles + SPARE_CYCLES)

    def run(self, tensors: dict[str, Array], starts: int = 1, error: BusError = NO_ERROR) -> Run:
        """The outputs and the circuit's own counts, in the last of `starts` runs with no reset between.

        With an `error`, one more run comes before those, and the error must stop it.
        """
        recording = self._record(tensors, starts=starts, error=error)
        if recording.cycles is None:
            raise ToolError(f"the NPU's Verilog failed: {recording.fault}; `gridbeat verify` names the instruction")
        outputs = self.binary.read_outputs(recording.dram)
        return Run(outputs, recording.cycles, recording.layer_cycles(self.binary), recording.events)

    def compare(
        self, tensors: dict[str, Array], expected: dict[str, Array], events: Mapping[str, int] | None = None
    ) -> str | None:
        """The first difference from the simulator's `expected` outputs, from its cycles, or from the report's `events`.

        With stalls, cycles may differ.
        """
        from gridbeat.npu.bench.mismatch import first_miscount, first_mismatch  # they load the simulator's kernels

        recording = self._record(tensors, writes=True)
        mismatch = first_mismatch(self.binary, tensors, expected, recording, timed=not self._stall_seed)
        return mismatch or (None if events is None else first_miscount(events, recording))

    def _record(
        self, tensors: dict[str, Array], starts: int = 1, writes: bool = False, error: BusError = NO_ERROR
    ) -> harness.Recording:
        geometry, dram = self.binary.geometry, self.binary.image.copy()
        self.binary.write_inputs(dram, tensors)
        vcd, self._vcd = self._vcd, None
        arguments = [geometry.dram_latency, self._cycle_limit, self._stall_seed, starts, int(writes), *error]
        with tempfile.TemporaryDirectory(prefix="gridbeat-") as scratch:
            dram.tofile(Path(scratch, "dram"))
            printed = run_tool([self._executable, *arguments, vcd or ""], Path(scratch))
            return harness.read_recording(Path(scratch), printed, geometry)
