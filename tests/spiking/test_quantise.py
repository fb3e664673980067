import nir
import numpy as np
import pytest
from support.spiking import assert_same_outputs, chain, chip_with, compiled, integrate_and_fire, random_neurons

from gridbeat.errors import InputError

RANDOM = np.random.default_rng(0)


def test_each_neuron_has_its_own_scale():
    sizes = 10.0 ** np.arange(-4, 5)
    weight = RANDOM.normal(size=(9, 20)) * sizes[:, None]
    program, x = compiled(chain(20, nir.Linear(weight))), RANDOM.integers(0, 2, (1, 30, 20))
    error = np.abs(program.run(x).outputs["output"] - x @ weight.T).max(axis=(0, 1))
    assert (error < 0.1 * sizes).all()


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
def test_weights_use_their_width(bits):
    graph = chain(50, nir.Linear(RANDOM.normal(size=(20, 50))), integrate_and_fire(20))
    assert (
        2 ** (bits - 2)
        <= np.abs(compiled(graph, chip_with(weight_bits=bits)).quantised.network.synapses.weight).max()
        < 2 ** (bits - 1)
    )


@pytest.mark.parametrize("weights", [[0.5, 1.0], [1.0, 3.0], [0.25, -0.75], [3.0, 7.0]])
def test_round_weights_stay_exact_at_the_threshold(weights):
    program = compiled(chain(2, nir.Linear(np.array([weights])), integrate_and_fire(1, 4 * weights[0])))
    x = RANDOM.random((4, 50, 2)) < [0.9, 0.1]
    assert_same_outputs(program.run(x), program.run(x, "float"))


def test_a_threshold_far_above_the_weights_is_reached():
    program = compiled(chain(1, nir.Linear(np.array([[1 / 1024]])), integrate_and_fire(1)))
    assert np.flatnonzero(program.run(np.ones(1100)).outputs["output"]).tolist() == [1024]


@pytest.mark.parametrize("kind", ["I", "LI", "CubaLI"])
def test_read_outs_follow_float_over_a_long_sample(kind):
    graph = chain(30, nir.Linear(RANDOM.normal(0.5, 1, (5, 30))), random_neurons(RANDOM, kind, 5))
    program, x = compiled(graph, dt=0.05), RANDOM.random((1, 1000, 30)) < 0.1
    chip, exact = program.run(x), program.run(x, "float").outputs["output"]
    assert np.abs(chip.outputs["output"] - exact).max() < 0.02 * np.abs(exact).max()
    assert not chip.report.warnings


def test_a_saturated_read_out_is_reported():
    result = compiled(chain(1, nir.I(np.ones(1))), chip_with(state_bits=12)).run(np.ones(100))
    assert np.all(np.diff(result.outputs["output"].ravel()) >= 0)
    assert "'output' reached the end of its range" in result.report.warnings[0]


@pytest.mark.parametrize("backend", ["reference", "sim"])
def test_a_sum_is_saturated_once(backend):
    # Either input alone is far past the state's range.
    program = compiled(chain(2, nir.Linear(np.array([[1.0, -1.0]]))))
    assert program.run([[[5001, 5000]]], backend).outputs["output"].item() == pytest.approx(1)


def test_counts_that_could_overflow_a_sum_are_refused():
    program = compiled(chain(200, nir.Linear(np.ones((1, 200)))), chip_with(weight_bits=16, state_bits=32))
    with pytest.raises(InputError, match="past this network's limit"):
        program.run(np.full((1, 1, 200), 1000))
