"""Memory images, expected outputs and a self-checking test bench that needs only a Verilog simulator."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.bench.export import TOP
from gridbeat.npu.bench.model_header import model_header
from gridbeat.npu.bench.templates import render
from gridbeat.npu.binary import Binary
from gridbeat.npu.circuit.registers import REGISTERS, Status
from gridbeat.npu.graph import Array
from gridbeat.npu.timing import schedule
from gridbeat.toolchain import hex_lines, write_files

Segment = tuple[Binary, dict[str, Array], dict[str, Array]]
"""A binary, its inputs and its outputs."""


def write_test_bench(out: Path, segments: Sequence[Segment], beside: Mapping[str, str] | None = None) -> list[Path]:
    """The bench runs the segments one after another, and checks every output byte and each layer's end.

    The texts of `beside` are written with it.
    """
    if not segments:
        raise InputError("every layer of the model runs on the host, so there is no test bench; leave out --model")
    binaries = [binary for binary, _, _ in segments]
    geometry = binaries[0].geometry
    files, checks = {}, []
    for index, (binary, inputs, outputs) in enumerate(segments):
        dram, timing = binary.image.copy(), schedule(binary)
        binary.write_inputs(dram, inputs)
        files[f"dram_{index}.hex"] = _beats(dram, np.ones(len(dram), bool), geometry.beat_bytes)
        files[f"expected_{index}.hex"] = _expected(binary, outputs)
        files[f"marks_{index}.hex"] = hex_lines(timing.marks, 48)
        checks.append(
            {
                "beats": len(dram) // geometry.beat_bytes,
                "layers": len(timing.marks),
                "cycles": timing.cycles,
                "output_bytes": sum(placed.size for placed in binary.outputs.values()),
            }
        )
    files["gridbeat_model.h"] = model_header(binaries)
    files[f"{TOP}_tb.v"] = render(
        "bench.v.jinja",
        geometry=geometry,
        segments=checks,
        registers={register.name: register.offset for register in REGISTERS},
        done=Status.DONE.value,
    )
    return write_files(out, {**files, **(beside or {})})


def _expected(binary: Binary, outputs: dict[str, Array]) -> str:
    values, known = np.zeros((2, binary.dram_bytes), np.uint8)
    for name, placed in binary.outputs.items():
        placed.values(values)[...] = outputs[name].reshape(placed.shape)
        known[placed.address : placed.address + placed.size] = 1
    return _beats(values, known == 1, binary.geometry.beat_bytes)


def _beats(values: Array, known: Array, beat_bytes: int) -> str:
    """A beat a line for `$readmemh`. Unknown bytes are xx, and beats of nothing else are skipped."""
    digits = np.array([f"{value:02x}" for value in range(256)] + ["xx"], "S2")
    beats = digits[np.where(known, values, np.int16(-1)).reshape(-1, beat_bytes)[:, ::-1]]
    lines, following = [], 0
    for index in np.flatnonzero(known.reshape(-1, beat_bytes).any(axis=1)).tolist():
        lines.append(f"@{index:x}\n" * int(index != following) + beats[index].tobytes().decode())
        following = index + 1
    return "\n".join([*lines, ""])
