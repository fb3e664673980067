"""Graphs in the forms that snnTorch, Norse, Sinabs and Rockpool write."""

import nir
import numpy as np
import pytest
from support.spiking import assert_same_outputs, chain, compiled, integrate_and_fire

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.frontend import load_network

WEIGHT = np.random.default_rng(0).integers(-2, 5, (3, 4)) / 8
DENSE = nir.Linear(WEIGHT)
CONV = nir.Conv2d(None, np.full((2, 2, 2, 2), 0.25), 1, 0, 1, 2, np.zeros(2))


def spikes(*shape):
    return np.random.default_rng(1).integers(0, 2, (2, 7, *shape))


@pytest.mark.parametrize("traced", [(1,), (7,), (2, 7)])
@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((4,), [DENSE, integrate_and_fire(3)]),
        ((4,), [integrate_and_fire(()), DENSE, integrate_and_fire(())]),
        ((4, 3, 3), [CONV, integrate_and_fire((2, 2, 2))]),
        ((4, 3, 3), [nir.Flatten({"input": None}, 0, 0), CONV, integrate_and_fire(())]),
    ],
)
def test_the_traced_samples_batch_and_steps_are_left_out(traced, shape, nodes):
    result = compiled(chain((*traced, *shape), *nodes)).run(spikes(*shape))
    assert result.outputs["output"].any()
    assert_same_outputs(result, compiled(chain(shape, *nodes)).run(spikes(*shape)))
    assert [f"layers take {shape}" in warning for warning in result.report.warnings] == [True] * (traced != (1,))


@pytest.mark.parametrize(
    "nodes",
    [
        [DENSE, integrate_and_fire((2, 3))],
        [DENSE, integrate_and_fire(3), nir.Flatten({"input": None}, 0), nir.Linear(np.ones((1, 6)))],
        [integrate_and_fire(4)],
    ],
)
def test_axes_that_the_network_uses_are_kept(nodes):
    network = load_network(chain((2, 4), *nodes))
    assert (network.inputs[0].shape, network.warnings) == ((2, 4), ())


def synaptic(alpha, beta, dt=1e-4):
    """snnTorch's export of its neuron."""
    with np.errstate(divide="ignore"):
        tau_syn, tau_mem = dt / (1 - alpha), dt / (1 - beta)
    return nir.CubaLIF(tau_syn, tau_mem, tau_mem / dt, 0 * beta, 0 * beta + 0.9, w_in=tau_syn / dt)


@pytest.mark.parametrize("backend", ["float", "sim"])
def test_a_decay_of_one_is_a_neuron_without_a_leak(backend):
    alpha, beta, x = np.array([1, 0.5, 0]), np.array([0.5, 1, 1]), spikes(4)[0]
    current, voltage, expected = 0, 0, []
    for events in x:
        current = alpha * current + WEIGHT @ events
        voltage = beta * voltage + current
        expected.append(voltage > 0.9)
        voltage = voltage * ~expected[-1]
    result = compiled(chain(4, DENSE, synaptic(alpha, beta)), dt=1e-4).run(x, backend)
    np.testing.assert_array_equal(result.outputs["output"][0], expected)


def lif(tau, r=1.0):
    tau, r = np.broadcast_arrays(np.atleast_1d(tau), r)
    return nir.LIF(tau, r, np.zeros(tau.shape), np.ones(tau.shape))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lif(np.inf), "'n0': tau and r must be finite"),
        (lif(2.0, np.inf), "'n0': tau and r must be finite"),
        (lif(np.nan), "'n0': tau must be finite"),
        (synaptic(np.zeros(1), np.full(1, 1.02)), "'n0': tau_mem is -0.005.*clamp"),
        (None, "'n0' is empty"),
    ],
)
def test_what_an_exporter_spoiled_is_refused(node, message):
    with pytest.raises(ModelError, match=message):
        load_network(chain(1, node), 1e-4)


@pytest.mark.parametrize(
    ("node", "dt"),
    [
        (lif([np.inf, 2e-3], [np.inf, 20]), "0.0001"),
        (lif([0.005, 0.008], np.exp([-1 / 5, -1 / 8]) * [5, 8]), "0.001"),
        (lif([5.0, 8.0]), "1"),
        (lif([200.0, 300.0]), "1"),
    ],
    ids=["snntorch", "rockpool", "sinabs", "slow sinabs"],
)
def test_the_suggested_step_is_the_exporters(node, dt):
    with pytest.raises(InputError) as error:
        load_network(chain(2, node))
    assert str(error.value).endswith(f"try --dt {dt}")


@pytest.mark.parametrize(("w_in", "warned"), [(1, True), (20, False)])
def test_a_synaptic_gain_that_was_not_exported_is_pointed_out(w_in, warned):
    tau, one = np.full(1, 0.02), np.ones(1)
    warnings = load_network(chain(1, nir.CubaLIF(tau, tau, one, 0 * one, one, w_in=w_in * one)), 1e-3).warnings
    assert ["at most 0.05 of its input" in warning for warning in warnings] == [True] * warned


class Tensor:
    """Refuses NumPy until it is detached, as a PyTorch tensor with a gradient does."""

    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __array__(self, *args, **options):
        raise RuntimeError("requires grad")

    def detach(self):
        return self

    def cpu(self):
        return self.values


def test_tensors_with_gradients_serve_as_weights_and_samples():
    result = compiled(chain(4, nir.Linear(Tensor(WEIGHT)), integrate_and_fire(3))).run(Tensor(spikes(4)))
    assert_same_outputs(result, compiled(chain(4, DENSE, integrate_and_fire(3))).run(spikes(4)))
    with pytest.raises(InputError, match="array 'x' cannot be read"):
        compiled(chain(4, DENSE)).run([Tensor(spikes(4))])
