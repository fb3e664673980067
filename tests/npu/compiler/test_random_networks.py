import numpy as np
import pytest
from support.layers import checked
from support.networks import AWKWARD_CHIPS, OPTIONS, Builder, random_chip, random_network, roomy_enough, stacked_network

from gridbeat.npu.accounting import account
from gridbeat.npu.compiler.verifier.hazards import find_hazards


@pytest.mark.parametrize("name", AWKWARD_CHIPS)
@pytest.mark.parametrize("kind", Builder.KINDS)
def test_every_kind_of_layer_equals_the_reference_on_awkward_chips(kind, name):
    for seed in range(8):
        checked(random_network(seed + 100 * len(name), [kind], depth=1), AWKWARD_CHIPS[name], OPTIONS[seed])


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_networks_equal_the_reference_on_random_chips(first):
    for seed in range(first, first + 100):
        rng = np.random.default_rng(seed)
        checked(random_network(seed, size=rng.choice([6, 12, 30])), random_chip(rng), OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(120, 1200, 120))]
)
def test_fused_networks_equal_the_reference_on_random_chips(first):
    mappings = ""
    for seed in range(first, first + 120):
        compiled = checked(stacked_network(seed), roomy_enough(seed), OPTIONS[seed % len(OPTIONS)])
        mappings += "".join(layer.mapping for layer in account(compiled))
    assert all(words in mappings for words in ("with its neighbours", "in the stores of", "through DRAM"))


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 120))])
def test_the_waits_alone_order_fused_networks(seed):
    assert not find_hazards(checked(stacked_network(seed), roomy_enough(seed), OPTIONS[seed % len(OPTIONS)]).binary)


def test_the_waits_alone_order_every_access():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        compiled = checked(random_network(seed, size=8), random_chip(rng), OPTIONS[seed % len(OPTIONS)])
        assert not find_hazards(compiled.binary), seed
