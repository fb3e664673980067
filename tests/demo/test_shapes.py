"""The demo's image classifier, and the script that makes it."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import gridbeat
from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_shapes.py"))


def probabilities(model, x):
    return onnxruntime.InferenceSession(model).run(None, {"image": x})[0]


def test_the_bundled_files_are_small():
    assert SHAPES_MODEL.stat().st_size + SHAPES_SAMPLES.stat().st_size < 200_000


def test_the_bundled_model_classifies_images_that_it_never_saw(script):
    x, y = script["draw"](200, np.random.default_rng(77))
    assert np.mean(probabilities(str(SHAPES_MODEL), x.transpose(0, 3, 1, 2)).argmax(axis=1) == y) >= 0.97


def test_the_bundled_samples_have_their_labels():
    with np.load(SHAPES_SAMPLES) as samples:
        assert np.mean(probabilities(str(SHAPES_MODEL), samples["x"]).argmax(axis=1) == samples["y"]) >= 0.95


def test_the_script_exports_the_network_that_it_trains(script):
    random = np.random.default_rng(5)
    layers = script["build"](random)
    script["train"](layers, 3, random)
    x, _ = script["draw"](4, random)
    exported = probabilities(script["export"](layers).SerializeToString(), x.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(exported, script["probabilities"](layers, x).reshape(4, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("baseline", "layer"),
    [
        ({"allocation": "even"}, "pointwise4"),
        ({"depthwise": "spaced"}, "depthwise2"),
        ({"depthwise": "dense"}, "depthwise2"),
    ],
)
def test_each_mechanism_has_a_layer_to_gain_on(baseline, layer):
    def cycles(**options):
        report = gridbeat.compile(SHAPES_MODEL, "edge", **options).estimate()
        return next(row.cycles for row in report.layers if row.name == layer)

    assert cycles(**baseline) > 1.25 * cycles()
