"""PyTorch is slow to import, so the default suite has one test of it, which one process pays for."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gridbeat


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def net(torch):
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(8 * 6 * 6, 5)
    return nn.Sequential(*layers)


def test_a_module_gives_pytorchs_outputs_and_stays_in_training_and_the_manuals_example_runs(torch, net):
    x = torch.randn(16, 3, 8, 8)
    result = gridbeat.compile(net, "tiny", calibration=x).run(x)
    assert net.training and net[1].num_batches_tracked == 0
    expected, [found] = net.eval()(x).detach().numpy(), result.outputs.values()
    np.testing.assert_allclose(found, expected, atol=0.03 * np.ptp(expected))
    assert (result.report.model, result.report.warnings) == ("Sequential", [])

    manual = (Path(__file__).parents[3] / "docs/python.md").read_text()
    exec(re.search(r"```python\n(import torch.*?)```", manual, re.DOTALL)[1], {"gridbeat": gridbeat})


@pytest.mark.slow
def test_a_module_of_two_inputs_is_estimated_from_their_shapes(torch):
    class Two(torch.nn.Linear):
        def forward(self, left, right):
            return super().forward(left + right)

    report = gridbeat.estimate(Two(12, 7), shape={"left": (12,), "right": (12,)}, batch=2)
    assert report.macs == 2 * 12 * 7 and report.cycles


@pytest.mark.slow
@pytest.mark.parametrize(("options", "message"), [({}, "give shape="), ({"shape": (4, 8, 8)}, "to have 3 channels")])
def test_a_missing_or_wrong_shape_is_named(net, options, message):
    with pytest.raises(gridbeat.GridbeatError, match=message):
        gridbeat.estimate(net, **options)


def test_pytorch_is_imported_only_for_a_module():
    script = (
        "import sys, gridbeat.demo; gridbeat.estimate(gridbeat.demo.SHAPES_MODEL); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
