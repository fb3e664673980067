import subprocess
import sys

import nir
import numpy as np
import pytest
from support.spiking import assert_same_outputs, chain, chip_with, compiled, integrate_and_fire, random_network

from gridbeat import demo
from gridbeat.errors import InputError


@pytest.fixture(scope="module")
def motion():
    return compiled(demo.MOTION_MODEL, dt=demo.MOTION_DT, record=["hidden"]), dict(np.load(demo.MOTION_SAMPLES))


@pytest.fixture(scope="module")
def small():
    return compiled(chain((2, 3), integrate_and_fire((2, 3))))


def test_the_bundled_network_classifies(motion):
    program, samples = motion
    seen = []
    result = program.run(samples["x"], labels=samples["y"], progress=lambda *done: seen.append(done))
    answers = result.outputs["direction"].sum(axis=1).argmax(axis=1)
    exact = program.run(samples["x"], "float").outputs["direction"].sum(axis=1).argmax(axis=1)
    assert result.report.accuracy == np.mean(answers == samples["y"]) > 0.9
    assert result.report.float_agreement == np.mean(answers == exact)
    assert seen[-1] == (64, 64)


def test_the_report_adds_up(motion):
    program, samples = motion
    result = program.run(samples["x"][:5])
    report, outputs = result.report.spiking, result.outputs
    hidden, answers, events = outputs["hidden"].sum(), outputs["direction"].sum(), samples["x"][:5].sum()
    assert report.spikes == hidden + answers == sum(core.spikes for core in report.cores)
    assert report.synaptic_events == events * 32 + hidden * 40
    assert report.output_packets == answers
    assert np.trace(report.traffic) == report.local_packets
    assert np.sum(report.traffic) == report.local_packets + report.routed_packets
    assert sum(core.received_packets for core in report.cores) == report.routed_packets + report.input_packets
    assert all(0 < core.busy_cycles < result.report.cycles for core in report.cores)
    assert result.report.energy_uj > 0


def test_samples_are_independent(motion):
    program, samples = motion
    alone = [program.run(sample) for sample in samples["x"][:3]]
    together = program.run(samples["x"][:3])
    assert together.report.cycles == sum(result.report.cycles for result in alone)
    np.testing.assert_array_equal(together.outputs["hidden"][2:], alone[2].outputs["hidden"])


def test_rasters_show_the_first_sample(motion):
    program, samples = motion
    result = program.run(samples["x"][:2])
    rasters = {raster.node: (raster.steps, raster.neurons) for raster in result.rasters}
    assert list(rasters) == ["events", "hidden", "answer"]
    np.testing.assert_array_equal(rasters["hidden"], np.nonzero(result.outputs["hidden"][0]))
    np.testing.assert_array_equal(rasters["events"], np.nonzero(samples["x"][0].reshape(24, -1)))


def test_recording_costs_no_cycles(motion):
    program, samples = motion
    plain = compiled(demo.MOTION_MODEL, dt=demo.MOTION_DT)
    assert plain.run(samples["x"][0]).report == program.run(samples["x"][0]).report


@pytest.mark.parametrize("backend", ["sim", "reference", "float"])
def test_the_report_says_which_step_and_reset_were_used(backend):
    report = compiled(chain(1, integrate_and_fire(1)), reset="subtract").run(np.ones(3), backend).report
    assert (report.spiking.dt, report.spiking.reset) == (1, "subtract")
    assert "1 s" in report.notes[0] and "subtract" in report.notes[0]
    assert (report.cycles is not None) == (backend == "sim")


def test_wide_integers_spike_almost_as_float_does():
    chip, differing, cells = chip_with(weight_bits=16, state_bits=32, decay_bits=24), 0, 0
    for seed in range(20):
        graph, x, options = random_network(seed)
        program = compiled(graph, chip, **options)
        integer, exact = (program.run(x, backend).outputs for backend in ("reference", "float"))
        differing += sum(np.count_nonzero(integer[name] != exact[name]) for name in options["record"])
        cells += sum(exact[name].size for name in options["record"])
    assert differing < cells / 500


def test_listing_shows_nodes_and_cores(motion):
    text = motion[0].listing()
    assert "hidden (LIF [32])" in text
    assert "hidden: 8" in text


@pytest.mark.parametrize(
    "change",
    [
        np.float64,
        np.bool_,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: x[0],
        lambda x: x.reshape(1, 4, 6),
        lambda x: {"input": x},
        lambda x: {"x": x, "y": 0},
    ],
)
def test_samples_as_people_have_them(small, change):
    x = np.random.default_rng(0).integers(0, 2, (1, 4, 2, 3))
    assert_same_outputs(small.run(change(x)), small.run(x))


def with_value(value):
    x = np.zeros((2, 4, 2, 3))
    x[1, 2, 0, 1] = value
    return {"input": x}


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_value(-1e9), "array 'input' holds -1e.09 in sample 1, step 2"),
        (with_value(np.nan), "holds nan"),
        (with_value(np.inf), "holds inf"),
        (with_value(1e9), "limit of 65535"),
        (np.full((1, 400, 6), 60000), "events in sample 0"),
        (np.zeros((1, 4, 3, 2)), r"takes \[sample, step, 2, 3\]"),
        (np.zeros((1, 0, 2, 3)), "empty"),
        (np.full((1, 1, 6), "1"), "values as numbers"),
        ([[[0] * 6], [[0] * 6] * 2], "ragged"),
        ({"spikes": np.zeros((1, 1, 6))}, "named 'input'"),
    ],
)
def test_bad_samples(small, x, message):
    with pytest.raises(InputError, match=message):
        small.run(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"record": ["n0"]}, "it has n1"), ({"reset": "soft"}, "zero or subtract"), ({"placement": "x"}, "partition or")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        compiled(chain(1, nir.Scale(np.ones(1)), integrate_and_fire(1)), **options)


def test_the_simulator_needs_no_amaranth():
    code = "import sys, gridbeat.spiking.program, gridbeat.spiking.sim; sys.exit('amaranth' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_one_sample_of_one_channel_is_not_taken_for_many_of_one_step():
    program = compiled(chain((1, 2, 3), integrate_and_fire((1, 2, 3))))
    assert program.run(np.ones((5, 1, 2, 3))).outputs["output"].shape == (1, 5, 1, 2, 3)


@pytest.mark.parametrize("backend", ["sim", "float"])
def test_classes_that_mean_nothing_are_pointed_out(backend):
    program, x = compiled(chain(2, integrate_and_fire(2))), np.ones((2, 3, 2))
    assert not program.run(x, backend, labels=[0, 1]).report.warnings
    assert "'output' never spiked" in program.run(0 * x, backend).report.warnings[0]
    assert "gives classes 0 to 1" in program.run(x, backend, labels=[1, 2]).report.warnings[0]
