"""Running samples through the Verilog under Verilator."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from gridbeat.errors import ToolError
from gridbeat.spiking.bench.streams import commands_of, loads_of, patience
from gridbeat.spiking.formats import PROBE, Command, Reply
from gridbeat.spiking.network.runs import Array, run_starts
from gridbeat.spiking.stimulus import Stimulus
from gridbeat.spiking.tables import Tables
from gridbeat.spiking.trace import COUNTERS, Trace
from gridbeat.toolchain import Design, run_tool, verilate

HARNESS = Path(__file__).with_name("harness.cpp")
RECORD = np.dtype([("kind", np.int64), ("first", np.int64), ("second", np.int64)])
"""A `Reply`: its step, and its data or for DONE its cycle. FIRED: step, unit << 32 | slot. COUNTER: unit, value."""
FIRED, COUNTER, END = range(len(Reply), len(Reply) + 3)
SAMPLES_A_LOAD = 16


class HangError(ToolError):
    """The circuit never ended a step."""


def run_circuit(
    design: Design, tables: Tables, stimuli: Iterable[Stimulus], vcd: Path | None = None, pause_percent: int = 0
) -> Iterator[tuple[Stimulus, Trace]]:
    """`pause_percent` is how often the host holds each stream up. The simulator's host never does."""
    program = verilate(design, HARNESS, trace=vcd is not None, defines=_defines(tables))
    waiting = iter(stimuli)
    with tempfile.TemporaryDirectory(prefix="gridbeat-") as scratch:
        loads, commands, results = (Path(scratch) / name for name in ("loads", "commands", "results"))
        loads_of(tables).tofile(loads)
        # A waveform is one file, so it takes one run.
        while samples := list(islice(waiting, None if vcd else SAMPLES_A_LOAD)):
            np.concatenate([commands_of(tables, sample) for sample in samples]).tofile(commands)
            limit = max(patience(tables, sample) for sample in samples) * (100 if pause_percent else 1)
            run_tool([program, loads, commands, results, vcd or "", str(limit), str(pause_percent)])
            records = np.fromfile(results, RECORD)
            for sample, own in zip(
                samples, np.split(records, np.flatnonzero(records["kind"] == END) + 1), strict=False
            ):
                yield sample, _trace(tables, sample, own)


def _defines(tables: Tables) -> dict[str, int]:
    defines = {
        "UNITS": tables.formats.chip.cores + 1,
        "RECORD_FIRED": FIRED,
        "RECORD_COUNTER": COUNTER,
        "RECORD_END": END,
    }
    defines |= {f"COMMAND_{kind.name}": int(kind) for kind in Command} | {"REPLY_DONE": int(Reply.DONE)}
    at = 0
    for name, field in PROBE.fields.items():
        defines |= {f"PROBE_{name.upper()}_AT": at, f"PROBE_{name.upper()}_BITS": field.bits}
        at += field.bits
    return defines


def _trace(tables: Tables, stimulus: Stimulus, records: Array) -> Trace:
    done, sent, voltages, fired, counters = (
        records[records["kind"] == kind] for kind in (Reply.DONE, Reply.SPIKE, Reply.VOLTAGE, FIRED, COUNTER)
    )
    if len(done) < stimulus.steps:
        raise HangError(f"the Verilog never ended step {len(done)}")
    neurons, used = tables.neuron_count, len(tables.cores)
    first_slots = run_starts(np.array([len(addresses) for addresses in tables.addresses]))
    unit, slot = np.divmod(fired["second"], 1 << 32)
    addresses = np.concatenate(tables.addresses)[first_slots[unit] + slot]
    return Trace(
        spikes=np.sort(fired["first"] * neurons + addresses),
        output_spikes=np.sort(sent["first"] * neurons + sent["second"]),
        voltages=voltages["second"].reshape(stimulus.steps, len(voltages) // stimulus.steps),
        step_ends=done["second"],
        counters=counters["second"].reshape(-1, len(COUNTERS))[[*range(used), -1]],
    )
