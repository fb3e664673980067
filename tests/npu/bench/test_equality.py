"""The Verilog against the simulator: outputs, every stored byte, every instruction's cycles, and the events."""

from collections import Counter

import numpy as np
import pytest
from support.networks import AWKWARD_CHIPS, OPTIONS, chip, random_network, stacked_network
from support.real_samples import samples_for

import gridbeat
from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.npu import bench
from gridbeat.npu.backends import reported_events
from gridbeat.npu.circuit.events import TRACED_EVENTS
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.sim import Simulator
from gridbeat.npu.timing import schedule

pytestmark = pytest.mark.usefixtures("verilator")
slow = pytest.mark.slow

CHIPS = {
    **{name: AWKWARD_CHIPS[name] for name in ("tiny", "one PE", "3x7", "wide port", "tiny buffer", "edge")},
    "wide DRAM": chip(1, 4, 5, 2, 128, dram_latency=1),
    "no chains": gridbeat.load_chip("tiny", {"npu.processors": 1, "npu.rows": 3, "npu.chains": False}),
}
CHIP_NAMES = [name if name == "tiny" else pytest.param(name, marks=slow) for name in CHIPS]
NETWORKS_A_CHIP = 48
MLPERF_TINY = ["kws_int8.tflite", "vww_int8.tflite", "resnet8_int8.tflite", "ad01_int8.tflite"]
SMALL_MODELS = [*MLPERF_TINY, "eegnet.onnx", "mujoco_go1_policy.onnx"]
LARGE_MODELS = ["mobilenet_v2_int8.tflite", "fastestdet.onnx"]


def compiled(seed, name):
    """Every chip gets its own networks, and each allocation and depthwise mode in turn."""
    segment, tensors = random_network(1000 * list(CHIPS).index(name) + seed)
    options = [each for each in OPTIONS if CHIPS[name].npu.chains or each.depthwise in (None, "dense")]
    made = compile_segment(segment, CHIPS[name], options[seed % len(options)])
    return made.binary, tensors, Simulator(made.binary).run(tensors), reported_events(made)


@pytest.mark.parametrize("name", CHIP_NAMES)
def test_random_networks_are_equal_in_data_cycles_and_events(name):
    for seed in range(NETWORKS_A_CHIP):
        binary, tensors, expected, events = compiled(seed, name)
        assert bench.Circuit(binary).compare(tensors, expected, events) is None, f"seed {seed}"


def test_fused_networks_are_equal_too_and_every_traced_event_is_compared_where_it_happens():
    compared = Counter()
    for segment, tensors in [*map(stacked_network, range(12)), *(random_network(seed, ["swap"]) for seed in range(12))]:
        made = compile_segment(segment, CHIPS["tiny"])
        expected, events = Simulator(made.binary).run(tensors), reported_events(made)
        assert bench.Circuit(made.binary).compare(tensors, expected, events) is None
        compared += events
    # The tests of wide programs compare the others.
    assert all(event.startswith(("float_", "unpacked_")) for event in set(TRACED_EVENTS) - set(compared))


@pytest.mark.parametrize("name", CHIP_NAMES)
def test_a_dram_that_stalls_at_random_changes_only_the_cycles(name):
    delays = []
    for seed in range(100, 110):
        binary, tensors, expected, _ = compiled(seed, name)
        run = bench.Circuit(binary, stall_seed=seed).run(tensors)
        np.testing.assert_equal(run.outputs, expected, err_msg=f"seed {seed}")
        delays.append(run.cycles - schedule(binary).cycles)
    assert np.median(delays) > 0


def test_a_second_start_needs_no_reset():
    for seed in range(200, 205):
        binary, tensors, expected, _ = compiled(seed, "tiny")
        run = bench.Circuit(binary).run(tensors, starts=2)
        np.testing.assert_equal(run.outputs, expected)
        assert (run.cycles, run.layer_cycles) == (schedule(binary).cycles, schedule(binary).layer_cycles)


def test_the_rtl_backend_reports_what_the_simulator_reports():
    x = np.load(SHAPES_SAMPLES)["x"][:2]
    program = gridbeat.compile(SHAPES_MODEL, CHIPS["tiny"], calibration=x)
    circuit, simulator = program.run(x, backend="rtl"), program.run(x)
    np.testing.assert_equal(circuit.outputs, simulator.outputs)
    assert [layer.cycles for layer in circuit.report.layers] == [layer.cycles for layer in simulator.report.layers]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(
            pytest.param(model, "tiny", marks=slow if model.startswith(("vww", "resnet")) else ())
            for model in SMALL_MODELS
        ),
        *(pytest.param(model, "edge", marks=slow) for model in [*SMALL_MODELS, *LARGE_MODELS]),
    ],
)
def test_real_models_are_equal_in_data_cycles_and_events(data, model, name):
    program = gridbeat.compile(data / "models" / model, CHIPS[name])
    assert program.verify(samples_for(data, model, 1)).mismatch is None
