import numpy as np

from gridbeat.pareto import OBJECTIVES, on_front


def test_the_front_is_what_no_other_point_beats():
    costs = np.random.default_rng(1).integers(0, 9, (300, 3))
    costs[:, 2] += 16 - costs[:, 0] - costs[:, 1]
    expected = [not any((other <= cost).all() and (other < cost).any() for other in costs) for cost in costs]
    assert 10 < sum(expected) < 290
    assert on_front([dict(zip(OBJECTIVES, cost, strict=True)) for cost in costs]) == expected
