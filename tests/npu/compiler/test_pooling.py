"""Pools whose windows overlap."""

import pytest
from support.layers import checked, pooling

from gridbeat.chip import load_chip
from gridbeat.npu import bench
from gridbeat.npu.accounting import account
from gridbeat.npu.backends import reported_events
from gridbeat.npu.sim import Simulator


@pytest.mark.parametrize("maximum", [False, True])
def test_a_3x3_pool_at_stride_2_takes_under_7_cycles_an_output(maximum):
    chip = load_chip("edge", {"npu.processors": 1})
    (layer,) = account(checked(pooling((112, 112), 16, 3, 2, maximum), chip))
    assert layer.lost_cycles["vector"] < 7 * 56 * 56


@pytest.mark.usefixtures("verilator")
@pytest.mark.parametrize("maximum", [False, True])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 1), (5, 3)])
def test_the_verilog_carries_shared_columns_as_the_simulator_does(kernel, stride, maximum):
    network = _, inputs = pooling((9, 14), 11, kernel, stride, maximum)
    compiled = checked(network, load_chip("tiny"))
    expected = Simulator(compiled.binary).run(inputs)
    assert bench.Circuit(compiled.binary).compare(inputs, expected, reported_events(compiled)) is None
