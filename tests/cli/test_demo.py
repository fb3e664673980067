import re

from support.commands import printed


def test_the_demo_shows_accuracy_and_a_gain_for_each_mechanism():
    text = printed("demo")
    accuracies = [float(each) for each in re.findall(r"Accuracy +([0-9.]+)%", text)]
    assert len(accuracies) == 2 and min(accuracies) > 85
    for mechanism in "Packing, time", "Packing, energy", "spaced chains", "dense mapping", "stages idle", "routed":
        assert float(re.search(rf"{mechanism}.* ([0-9.]+)x", text)[1]) > 1.1, mechanism
