"""Faults are put into the circuit, or into what it recorded, and the comparison must name them."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support.commands import command
from support.networks import AWKWARD_CHIPS, Builder

from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.errors import ToolError
from gridbeat.npu import backends, bench, machine
from gridbeat.npu.bench import circuit, export
from gridbeat.npu.bench.mismatch import first_mismatch
from gridbeat.npu.binary import DramRange
from gridbeat.npu.circuit import compute, rescaling
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.sim import Simulator
from gridbeat.npu.timing import trace

pytestmark = pytest.mark.usefixtures("verilator")

SMALL_CHIP = ["--chip", "tiny", "--set", "npu.processors=1", "--set", "npu.rows=2", "--set", "npu.cols=1"]
true_drain, true_nudge = compute.drain_cycles, rescaling.nudge
FAULTS = {
    "latency": (
        mock.patch.object(compute, "drain_cycles", lambda geometry: true_drain(geometry) + 1),
        r"instruction \d+ \(multiply\) of layer '\S*stem\S*' finishes in cycle \d+ in the simulator",
    ),
    "rounding": (
        mock.patch.object(rescaling, "nudge", lambda *arguments: true_nudge(*arguments) >> 1),
        r"instruction \d+ \(store.*\) of layer '\S*stem\S*' writes -?\d+ to buffer byte \d+ in the simulator",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_verify_exits_1_and_names_a_fault_in_the_circuit(monkeypatch, fault):
    patch, message = FAULTS[fault]

    def faulty_design(geometry):
        sound = export.design_of(geometry)
        faulty = replace(sound, parameters=(geometry, fault))
        with patch:
            faulty.verilog()
        return faulty

    monkeypatch.setattr(circuit, "design_of", faulty_design)
    outcome = command("verify", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 1, *SMALL_CHIP)
    assert outcome.status == 1
    assert re.search(message, " ".join((outcome.out + outcome.err).split()))


def test_verify_finds_a_hazard_that_one_run_does_not_show(monkeypatch):
    def output_over_a_constant(*arguments):
        compiled = compile_segment(*arguments)
        (output,) = compiled.binary.outputs.values()
        constant = DramRange("zeros", output.address, output.size, lambda: np.zeros(output.size, np.int8))
        return replace(compiled, binary=replace(compiled.binary, ranges=(*compiled.binary.ranges, constant)))

    monkeypatch.setattr(backends, "compile_segment", output_over_a_constant)
    outcome = command("verify", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 1, "--chip", "tiny")
    assert outcome.status != 0
    assert "zeros is overwritten: Save" in " ".join(outcome.err.split())


@pytest.fixture(scope="module")
def case():
    """Two layers of 5 filters, which leave channels of a slot unused, and a sound recording of them."""
    builder = Builder(3)
    segment, tensors = builder.finish(builder.convolve(builder.convolve(builder.input((1, 9, 9, 4)), 5), 5))
    binary = compile_segment(segment, AWKWARD_CHIPS["tiny"]).binary
    return binary, tensors, Simulator(binary).run(tensors), bench.Circuit(binary)._record(tensors, writes=True)


def mismatch(case, **changes):
    *arguments, recording = case
    return first_mismatch(*arguments, replace(recording, **changes), timed=True)


def test_a_sound_recording_has_no_mismatch(case):
    assert mismatch(case) is None


@pytest.mark.parametrize("layer", ["conv0", "conv1"])
def test_wrong_and_missing_bytes_name_their_store(case, layer):
    writes = case[-1].writes.copy()
    # The second layer's stride skips most of the first one's pixels, but not the first of them.
    word = writes["address"][writes["store"] == 0].argmin() if layer == "conv0" else -1
    writes["data"][word] ^= 1
    assert re.search(rf"\(store.*\) of layer '{layer}' writes", mismatch(case, writes=writes))
    writes["enabled"][word] = False
    assert re.search(rf"of layer '{layer}' writes .* and nothing in the Verilog", mismatch(case, writes=writes))


def test_bytes_that_nothing_uses_may_differ(case):
    binary, *_, recording = case
    stray = recording.writes[-1:].copy()
    stray["address"] = binary.geometry.buffer_words - 1
    assert mismatch(case, writes=np.concatenate([recording.writes, stray])) is None


def test_a_wrong_output_byte_names_its_save(case):
    binary, *_, recording = case
    dram = recording.dram.copy()
    dram[next(iter(binary.outputs.values())).address] ^= 1
    assert re.search(r"\(save.*\) of layer 'conv1' writes -?\d+ to DRAM byte", mismatch(case, dram=dram))


def test_a_hang_names_the_first_instruction_that_does_not_finish(case):
    binary, *_, recording = case
    multiply = next(m for m in trace(binary) if isinstance(binary.instructions[m.position], machine.Multiply))
    ports = recording.trace[recording.trace["cycle"] < multiply.finish]
    found = mismatch(case, trace=ports, cycles=None, fault="it did not finish")
    assert found.startswith(f"instruction {multiply.position} (multiply) of layer 'conv0' finishes")
    assert found.endswith("never in the Verilog; the Verilog failed: it did not finish")


def test_a_wrong_cycle_counter_is_found(case):
    assert "cycle counter ends at 5" in mismatch(case, cycles=5)


def test_a_burst_past_the_programs_memory_stops_the_run(case):
    binary, tensors, *_ = case
    placed = max([*binary.inputs.values(), *binary.outputs.values()], key=lambda each: each.address)
    assert placed in binary.outputs.values()
    short = replace(binary, dram_bytes=placed.address)
    with pytest.raises(ToolError, match="outside the program's DRAM"):
        bench.Circuit(short).run(tensors)


def test_verify_exits_1_and_names_an_event_that_the_report_miscounts(monkeypatch):
    true_events = machine.Store.events

    def one_too_many(store, geometry, activity):
        return {**(events := true_events(store, geometry, activity)), "requantisations": events["requantisations"] + 1}

    monkeypatch.setattr(machine.Store, "events", one_too_many)
    outcome = command("verify", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 1, "--chip", "tiny")
    assert outcome.status == 1
    assert "the event requantisations happens" in " ".join((outcome.out + outcome.err).split())
