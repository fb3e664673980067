"""Other people's graphs, against what their frameworks recorded."""

import numpy as np
import pytest
from support.spiking import assert_same_outputs, chip_with, compiled

from gridbeat.errors import ModelError


@pytest.fixture(scope="module")
def folder(data):
    return data / "spiking"


@pytest.fixture(scope="module")
def nmnist(folder):
    return compiled(folder / "cnn_sinabs.nir", chip_with("edge"), record=["3"]), dict(
        np.load(folder / "nmnist_100.npz")
    )


@pytest.mark.parametrize("backend", ["float", "reference", "sim"])
def test_lif_spikes_when_norse_does(folder, backend):
    result = compiled(folder / "lif_norse.nir", dt=1e-4).run(np.load(folder / "lif.npz")["x"], backend)
    assert np.flatnonzero(result.outputs["output"][0, :, 0]).tolist() == [460, 510, 710, 760]


@pytest.mark.parametrize(("bits", "kept"), [(12, True), (8, False)])
def test_lif_needs_enough_decay_bits(folder, bits, kept):
    recording = np.load(folder / "lif.npz")
    result = compiled(folder / "lif_norse.nir", chip_with(decay_bits=bits), dt=1e-4).run(recording["x"])
    assert np.array_equal(result.outputs["output"], recording["spikes_norse"]) == kept


@pytest.mark.parametrize("name", ["lif_rockpool", "two_lif_neurons"])
def test_small_graphs_spike_as_in_float(folder, name):
    program, x = compiled(folder / f"{name}.nir", dt=1e-4), np.load(folder / "lif.npz")["x"]
    chip, exact = program.run(x), program.run(x, "float")
    assert_same_outputs(chip, exact)
    assert chip.report.spiking.spikes == exact.report.spiking.spikes > 0


@pytest.mark.parametrize(
    ("name", "hidden"), [("noDelay_bias_zero", "lif1.lif"), ("nested_spyx", "lif1.lif1"), ("nested_spyx", "lif1")]
)
def test_braille_hidden_layer_is_snntorchs(folder, name, hidden):
    recording = np.load(folder / "braille_1.npz")
    result = compiled(folder / f"braille_{name}.nir", dt=1e-4, record=[hidden]).run(recording["x"], "float")
    np.testing.assert_array_equal(result.outputs[hidden], recording["hidden_zero_snntorch"])


def test_braille_hidden_layer_is_snntorchs_with_subtraction(folder):
    recording, model = np.load(folder / "braille_1.npz"), folder / "braille_noDelay_noBias_subtract.nir"
    program = compiled(model, framework="snntorch", neuron="*:reset_delay=false", record="lif1.lif")
    hidden = program.run(recording["x"], "float").outputs["lif1.lif"]
    np.testing.assert_array_equal(hidden, recording["hidden_subtract_snntorch"])


@pytest.mark.parametrize(("name", "reset"), [("bias_zero", "zero"), ("noBias_subtract", "subtract")])
def test_braille_is_read_on_the_chip_and_in_verilog(folder, verilator, name, reset):
    program = compiled(folder / f"braille_noDelay_{name}.nir", dt=1e-4, reset=reset)
    verdict = program.verify(np.load(folder / "braille_1.npz")["x"])
    assert verdict.mismatch is None
    assert verdict.result.outputs["output"].sum(axis=1).argmax() == 1


def test_dangling_edge_is_named(folder):
    with pytest.raises(ModelError, match=r"subgraph\.nir.*'lif1\.lif', which is not a node"):
        compiled(folder / "braille_noDelay_bias_zero_subgraph.nir", dt=1e-4)


def test_nmnist_is_classified(nmnist):
    program, samples = nmnist
    report = program.run(samples["x"], labels=samples["y"]).report
    assert report.accuracy >= 0.98
    assert report.float_agreement >= 0.98
    assert (report.spiking.neurons, round(report.spiking.synapses, -4)) == (8970, 1_120_000)


def test_nmnist_spikes_are_the_references(nmnist):
    program, samples = nmnist
    assert_same_outputs(program.run(samples["x"][:2]), program.run(samples["x"][:2], "reference"))


@pytest.mark.slow
def test_nmnist_in_verilog(nmnist, verilator):
    program, samples = nmnist
    assert program.verify(samples["x"][:1]).mismatch is None
