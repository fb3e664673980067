import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_with_activation_unit.py"


@pytest.mark.parametrize("mode", ["tanh", "elu"])
def test_a_network_learns_with_the_unit_in_both_passes(mode):
    before, after = runpy.run_path(str(EXAMPLE))["train"](mode, steps=400)
    assert before < 0.6
    assert after > 0.97
