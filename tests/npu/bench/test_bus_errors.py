"""An answer that is not OKAY stops the run. The harness's DRAM refuses any later burst or written byte."""

import numpy as np
import pytest
from support.assembly import DATA_BYTE, assemble
from support.networks import AWKWARD_CHIPS, random_network
from support.transfers import whole_words

from gridbeat.errors import ToolError
from gridbeat.npu import bench, machine
from gridbeat.npu.bench import BusError
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.machine.geometry import geometry_of
from gridbeat.npu.sim import Simulator
from gridbeat.npu.timing import schedule

pytestmark = pytest.mark.usefixtures("verilator")

TINY = AWKWARD_CHIPS["tiny"]
ERRORS = {
    "the first fetch": BusError(read=1),
    "a later fetch": BusError(read=70),
    "a load, with others in flight": BusError(read=400),
    "a save, within a long burst": BusError(write=1),
    "a save, with others in flight": BusError(write=9),
    "the last response": BusError(write=3 + 6 * 10),
}


@pytest.fixture(scope="module")
def transfers():
    g = geometry_of(TINY)
    body = [
        whole_words(kind, g, DATA_BYTE, length, runs=runs, run_stride=64)
        for kind in (machine.Load, machine.Save)
        for length, runs in [(600, 1), *[(3, 10)] * 6]
    ]
    return assemble(g, *body)


@pytest.mark.parametrize("stall_seed", [0, 1, 2])
@pytest.mark.parametrize("error", ERRORS.values(), ids=ERRORS)
def test_an_error_ends_the_open_bursts_and_raises_done(transfers, error, stall_seed):
    circuit = bench.Circuit(transfers, stall_seed=stall_seed)
    assert circuit.run({}, error=error).events == circuit.run({}).events


def test_the_harness_notices_a_run_that_an_error_did_not_stop(transfers):
    with pytest.raises(ToolError, match="status register is wrong"):
        bench.Circuit(transfers).run({}, error=BusError(write=3 + 6 * 10 + 1))


def test_the_run_after_an_error_needs_no_reset():
    for seed in range(4):
        segment, tensors = random_network(seed)
        binary = compile_segment(segment, TINY).binary
        circuit, expected = bench.Circuit(binary), Simulator(binary).run(tensors)
        beats = circuit.run(tensors).events["dram_read_bytes"] // binary.geometry.beat_bytes
        for error in BusError(read=beats // 2), BusError(read=beats), BusError(write=1):
            run = circuit.run(tensors, error=error)
            np.testing.assert_equal(run.outputs, expected)
            assert run.cycles == schedule(binary).cycles
