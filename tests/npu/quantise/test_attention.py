"""Masks and normalisations, as transformers are exported."""

import numpy as np
import pytest
from support.runtimes import kinds_of

from gridbeat import load_model

LOWEST = np.finfo(np.float32).min
FUTURE = np.triu(np.ones((6, 6), bool), 1)


@pytest.mark.parametrize("depth", [-100.0, -1e4, -1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("where", [FUTURE, FUTURE[3]], ids=["causal", "padding"])
def test_a_constant_mask_leaves_the_scores_their_precision(net, depth, where):
    scores = net.MatMul(net.input(1, 2, 6, 4), net.random(4, 6) / 2)
    net.check(net.Softmax(net.Add(scores, np.where(where, depth, 0))), steps=8)


def test_a_mask_keeps_the_position_bias_that_is_folded_into_it(net):
    mask = np.where(FUTURE, -1e9, net.random(6, 6))
    net.check(net.Softmax(net.Reshape(net.Add(mask, net.input(1, 2, 6, 6)), [1, 12, 6])), steps=8)


def test_a_mask_that_is_an_input_serves_several_layers(net):
    x, keep = net.input(1, 2, 6, 6), net.input(1, 1, 1, 6)
    mask = net.Mul(net.Sub(1.0, keep), LOWEST)
    first = net.Softmax(net.Add(x, mask))
    second = net.Softmax(net.Add(net.Sin(first), mask))
    samples = [net.random(4, 2, 6, 6), np.float32(~FUTURE[2:]).reshape(4, 1, 1, 6)]
    net.check(first, second, x=samples, strict=False, steps=8)
    model, named = load_model(net.path), dict(zip((x, keep), samples, strict=True))
    assert max(model.layer_errors(model.graph(named), named).values()) < 0.05


def test_scores_filled_with_minus_infinity_on_the_host(net):
    net.check(net.Softmax(net.Where(FUTURE, -np.inf, net.input(1, 2, 6, 6))), strict=False, steps=8)


@pytest.mark.parametrize("centred", [True, False], ids=["layer", "rms"])
def test_a_normalisation_that_is_spelt_out_goes_to_the_host_whole(net, centred):
    x = net.MatMul(net.input(1, 5, 8), net.random(8, 8))
    x = net.Sub(x, net.ReduceMean(x, [-1])) if centred else x
    spread = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), [-1]), 1e-5))
    normalised = net.Add(net.Mul(net.Div(x, spread), net.random(8)), net.random(8))
    graph = net.check(net.MatMul(normalised, net.random(8, 3)), strict=False, steps=6)
    assert [kind for kind in kinds_of(graph) if kind != "host"] == ["dense", "dense"]
    assert len(graph.segments) == 3
