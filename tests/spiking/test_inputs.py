"""Real values and event recordings as inputs."""

import json

import nir
import numpy as np
import pytest
from support.spiking import assert_same_outputs, chain, chip_with, compiled, integrate_and_fire, recurrent
from typer.testing import CliRunner

import gridbeat
from gridbeat.cli import app
from gridbeat.errors import InputError

EVENT = np.dtype([("x", np.int16), ("y", np.int16), ("p", bool), ("t", np.int64)])
SENSOR = (2, 3, 4)


@pytest.mark.parametrize("largest", [0.002, 1, 2.8, 1000])
def test_real_values_keep_seven_bits_at_any_scale(largest):
    x = np.random.default_rng(0).uniform(-largest, largest, (1, 30, 6))
    program = compiled(chain(6, nir.Linear(np.eye(6))), chip_with(state_bits=32))
    result = program.run(x)
    np.testing.assert_allclose(program.run(x, "float").outputs["output"], x, rtol=1e-6)
    assert np.abs(result.outputs["output"] - x).max() <= largest / 100
    assert not result.report.warnings


def test_real_values_cost_multiplies_and_spikes_do_not():
    program = compiled(chain(4, nir.Linear(np.ones((3, 4)))))
    real, spikes = (program.run(np.full((1, 5, 4), value)).report for value in (0.4, 1))
    assert (real.events["synaptic_multiplies"], spikes.events["synaptic_multiplies"]) == (5 * 4 * 3, 0)
    assert real.cycles == spikes.cycles and real.energy_uj > spikes.energy_uj
    assert "real values" in real.notes[2]


def test_a_spike_is_still_worth_one_beside_real_values():
    program = compiled(recurrent(np.full((1, 1), 4.0), np.full((1, 1), 1.0), integrate_and_fire(1, 0.9)))
    assert program.run([[0.3], [0], [0], [-0.1], [0]]).outputs["output"].ravel().tolist() == [1, 1, 1, 0, 0]


def test_values_too_small_for_a_code_are_pointed_out():
    assert "too small" in compiled(chain(1, nir.Linear(np.eye(1)))).run([[1e-6]]).report.warnings[0]


def recording(seed, steps=5):
    """Events that start at some late time, and their counts in steps of 1000 us."""
    random = np.random.default_rng(seed)
    counts = random.poisson(0.4, (steps, *SENSOR))
    counts[[0, -1], 0, 0, 0] = 1
    step, p, y, x = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    events = np.zeros(len(step), EVENT)
    events["x"], events["y"], events["p"] = x, y, p
    events["t"] = 1_700_000_000_000_123 + 1000 * step + random.integers(0, 1000, len(step)) * (np.arange(len(step)) > 0)
    return random.permutation(events), counts


def echo(shape=SENSOR):
    graph = chain(shape, nir.Scale(np.ones(shape)))
    graph.nodes["output"] = nir.Output(np.atleast_1d(shape))
    return graph


def test_recordings_are_binned_from_their_first_event_and_padded():
    (long, long_counts), (short, short_counts) = recording(0), recording(1, steps=3)
    program = gridbeat.compile(echo(), "tiny", bin_us=1000)
    assert_same_outputs(program.run(long), program.run(long_counts))
    expected = [long_counts, np.pad(short_counts, [(0, 2), *[(0, 0)] * 3]), 0 * long_counts]
    np.testing.assert_allclose(program.run([long, short, short[:0]]).outputs["output"], expected)


def test_one_channel_takes_both_polarities_and_a_cochlea_has_no_y():
    events, counts = recording(0)
    for shape, fields, axes in ((1, 3, 4), ["x", "y", "p", "t"], (1,)), (4, ["x", "p", "t"], (1, 2)):
        result = compiled(echo(shape), bin_us=1000).run(events[fields])
        np.testing.assert_allclose(result.outputs["output"].squeeze(), counts.sum(axis=axes))


def test_a_folder_is_samples_and_its_numbered_folders_are_labels(tmp_path):
    nir.write(tmp_path / "net.nir", echo())
    recordings = [recording(seed) for seed in range(2)]
    for label, (events, counts) in enumerate(recordings):
        folder = tmp_path / "events" / f"{counts.sum(axis=0).argmax():02}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{label}.npy", events)
    words = [
        "run",
        tmp_path / "net.nir",
        "--input",
        tmp_path / "events",
        "--bin-us",
        1000,
        "--json",
        tmp_path / "r.json",
    ]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["samples"], report["accuracy"], report["spiking"]["steps"]) == (2, 1, 5)
    (row,) = gridbeat.sweep(tmp_path / "net.nir", {"bin_us": [1000]}, input=tmp_path / "events")
    assert row["cycles"] == round(report["cycles"] / 2)


@pytest.mark.parametrize(
    ("field", "value", "bin_us", "message"),
    [
        ("x", 0, None, "give the length of a step in microseconds with --bin-us"),
        ("x", 4, 1000, r"event at x = 4, but an input of shape \(2, 3, 4\) takes 0 to 3"),
        ("y", -1, 1000, "event at y = -1"),
        ("t", 0, 1000, "raise --bin-us"),
        ("x", 0, -5, "above zero"),
    ],
)
def test_bad_recordings(field, value, bin_us, message):
    events, _ = recording(0)
    events[field][3] = value
    with pytest.raises(InputError, match=message):
        gridbeat.compile(echo(), "tiny", bin_us=bin_us).run(events)
