import re

from support.commands import printed

import gridbeat
from gridbeat.demo import SHAPES_MODEL


def test_the_demo_shows_accuracy_and_a_gain_for_each_mechanism():
    text = printed("demo")
    accuracies = [float(each) for each in re.findall(r"Accuracy +([0-9.]+)%", text)]
    assert len(accuracies) == 2 and min(accuracies) > 85
    for mechanism in (
        "Sharing out filters",
        "energy, on server",
        "spaced chains",
        "dense mapping",
        "stages idle",
        "routed",
    ):
        assert float(re.search(rf"{mechanism}.* ([0-9.]+)x", text)[1]) > 1.1, mechanism

    layers = gridbeat.estimate(SHAPES_MODEL, allocation="balanced").layers
    balanced = sum(layer.cycles for layer in layers if layer.kind in ("conv", "dense"))
    assert re.search(rf"Packing, time; balanced split.* {balanced:,} +[0-9.]+x", text)
