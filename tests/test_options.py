"""Options as Python callers give them."""

import numpy as np
import pytest

import gridbeat
from gridbeat.demo import SHAPES_MODEL


def test_a_batch_may_be_a_numpy_integer():
    assert gridbeat.estimate(SHAPES_MODEL, batch=np.int64(2)) == gridbeat.estimate(SHAPES_MODEL, batch=2)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"chip": {"npu.rows": 32}}, "load_chip"),
        ({"chip": None}, "load_chip"),
        ({"shape": 5}, "give sizes"),
        ({"shape": {"image": "1,32,32"}}, "give sizes"),
        ({"layers": "conv"}, "give a dict"),
    ],
)
def test_an_option_of_the_wrong_type_is_refused_with_the_cure(options, cure):
    with pytest.raises(gridbeat.GridbeatError, match=cure):
        gridbeat.compile(SHAPES_MODEL, **options)
