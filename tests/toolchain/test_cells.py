"""Circuits in standard cells, through Yosys, OpenSTA and Verilator."""

from dataclasses import replace

import numpy as np
import pytest
from support import cells
from support.cells import BLOCK, BLOCK_CYCLES, BLOCK_HARNESS, library_text
from support.commands import reported

from gridbeat import toolchain
from gridbeat.demo import MOTION_DT, MOTION_MODEL, MOTION_SAMPLES, SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.errors import InternalError
from gridbeat.toolchain.cells import Mapped, read_library
from gridbeat.toolchain.cells.switching import replay
from gridbeat.toolchain.port_logs import logging_ports

CLOCK_MHZ = 100


@pytest.fixture(scope="module")
def mapped(opensta, tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "made up.lib"
    path.write_text(library_text())
    return Mapped(BLOCK, read_library([path]))


@pytest.fixture(scope="module")
def logs(verilator, tmp_path_factory):
    """Of two runs."""
    harness = tmp_path_factory.mktemp("harness") / "harness.cpp"
    harness.write_text(BLOCK_HARNESS)
    with logging_ports() as logged:
        for _ in range(2):
            toolchain.run_tool([toolchain.verilate(BLOCK, harness)])
        yield logged.read()


def test_area_and_paths_are_those_worked_out_by_hand(mapped):
    found = mapped.summary()
    blinker, store, path = found.blocks["blinker"], found.blocks["store"], found.critical_path
    assert (blinker.flip_flops, store.flip_flops) == (1, 6 + 2 * 4 + 4)  # the total, two words and the one read
    assert (store.memory_bits, found.memory_mm2) == (2 * 64 * 4, None)
    gates = found.cells - found.flip_flops
    assert found.logic_mm2 * 1e6 == pytest.approx(gates * cells.GATE_UM2 + found.flip_flops * cells.FLIP_FLOP_UM2)
    assert found.leakage_mw * 1e6 == pytest.approx(found.cells * cells.LEAKAGE_NW)
    path_gates = sum(step.cell != "DFF" for step in path.steps)
    assert path.end == "store.total" and path_gates > 5
    assert path.delay_ps == pytest.approx(cells.CLOCK_TO_Q_PS + path_gates * cells.GATE_PS + cells.SETUP_PS)
    assert found.clock_mhz == pytest.approx(1e6 / path.delay_ps, abs=0.1)
    assert mapped.timing.transitions == pytest.approx(20)


def test_the_netlist_switches_as_the_verilog_does(mapped, logs):
    run = replay(mapped.netlist, logs[:1])
    total = logs[0].bits(["total"], slice(None)).astype(int)
    assert run.cycles == run.changes[mapped.netlist.outputs["blink"][0]] == BLOCK_CYCLES
    assert list(run.changes[mapped.netlist.outputs["total"]]) == list(abs(np.diff(total, axis=0)).sum(axis=0))
    assert run.changes[mapped.netlist.outputs["total"]].min() > BLOCK_CYCLES / 10


def test_energy_is_that_worked_out_by_hand(mapped, logs):
    found = mapped.with_energy(logs, CLOCK_MHZ, inferences=2)
    pin, leaked = cells.PIN_FF * cells.VOLTS**2 / 2, cells.LEAKAGE_NW / CLOCK_MHZ
    # One of the clock's two edges changes the output, and each gate after it changes once.
    flip_flop = cells.CLOCK_EDGE_FJ + cells.GATE_FJ + 3 * pin + leaked
    gates = (found.blocks["blinker"].cells - 1) * (cells.GATE_FJ + pin + leaked)
    tree = found.blocks["clock_tree"].cells * (2 * (cells.GATE_FJ + pin) + leaked)
    assert found.cycles == BLOCK_CYCLES
    assert found.blocks["blinker"].logic_energy_uj * 1e9 == pytest.approx(BLOCK_CYCLES * (flip_flop + gates))
    assert found.blocks["clock_tree"].logic_energy_uj * 1e9 == pytest.approx(BLOCK_CYCLES * tree)
    assert found.logic_energy_uj == pytest.approx(sum(block.logic_energy_uj for block in found.blocks.values()))


def test_a_netlist_that_differs_from_the_verilog_gives_no_energy(mapped, logs):
    memories = [
        memory._replace(reads=[port._replace(sees_writes=False) for port in memory.reads])
        for memory in mapped.netlist.memories
    ]
    with pytest.raises(InternalError, match="total differs"):
        replay(replace(mapped.netlist, memories=memories), logs)


def test_a_real_librarys_macros_give_memories_their_area_and_delay(opensta, data, logs):
    found = Mapped(BLOCK, read_library([data / "cells/sg13g2"])).with_energy(logs, CLOCK_MHZ)
    assert {(memory.macro, memory.macros) for memory in found.memories} == {("RM_IHPSG13_2P_256x8_c2_bm_bist", 1)}
    assert found.memory_mm2 == sum(memory.area_mm2 for memory in found.memories) > found.logic_mm2
    assert found.critical_path.start in ("store.halved", "store.passing") and found.critical_path.delay_ps > 3000
    assert min(found.logic_energy_by_cause_uj.values()) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "options"),
    [
        ("asap7", ["--model", SHAPES_MODEL, "--input", SHAPES_SAMPLES]),
        ("sg13g2", ["--model", MOTION_MODEL, "--input", MOTION_SAMPLES, "--dt", MOTION_DT]),
    ],
    ids=["npu", "spiking"],
)
def test_a_whole_chips_netlist_runs_an_inference_in_the_simulators_cycles(opensta, verilator, data, library, options):
    sizes = ("npu.processors=1", "npu.rows=4", "npu.cols=2", "memory.buffer_kib=16")
    chip = ["--chip", "tiny", *(word for size in sizes for word in ("--set", size))]
    found = reported("synth", *chip, *options, "--liberty", *(data / "cells" / library).glob("*.lib*"))
    simulated = reported("run", *chip, *options[1:], "--limit", 1)
    assert 0 <= found["cycles"] - simulated["cycles"] < 30  # the host's reads and writes of registers
    assert min(found["logic_energy_by_cause_uj"].values()) > 0
