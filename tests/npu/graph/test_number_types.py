import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gridbeat.npu.graph import ELEMENT, OPERAND, SUM, Lookup, Merge, Pointwise, Requantise, Swap, Tensor, Term
from gridbeat.npu.graph.arithmetic import CODE, FACTOR
from gridbeat.npu.graph.reference import run_operation, table_of

X, Y = Tensor("x", (1, 4, 8, 8)), Tensor("y", (1, 4, 8, 8))
GATE = Term(X, 3, Merge.MULTIPLY, shift=43, low=CODE.lowest, high=CODE.highest, function="sigmoid")
SILU = Pointwise((Term(X, 3), GATE), Y, Requantise(shift=41, zero_point=-7))


@pytest.mark.parametrize(("kind", "dtype"), [(ELEMENT, np.int8), (CODE, np.int16), (SUM, np.int32)])
def test_types_agree_with_numpy(kind, dtype):
    limits = np.iinfo(dtype)
    assert (kind.dtype, kind.bytes * 8, kind.lowest, kind.highest) == (dtype, limits.bits, limits.min, limits.max)
    values = np.array([limits.min - 1, limits.min, -1, limits.max, limits.max + 2])
    assert kind.wrap(values).tolist() == values.astype(dtype).tolist()
    assert kind.saturate(values).tolist() == [limits.min, limits.min, -1, limits.max, limits.max]


def test_odd_widths_lie_in_the_next_dtype():
    assert (OPERAND.dtype, FACTOR.dtype) == (np.int16, np.int32)


def test_a_table_is_its_operation():
    x = np.random.default_rng(0).permutation(np.arange(-128, 128)).astype(np.int8).reshape(X.shape)
    table = table_of(SILU)
    np.testing.assert_array_equal(table[x.astype(int) + 128], run_operation(SILU, {"x": x}))
    real = np.arange(-128, 128) - 3
    assert np.abs(table - np.clip(real / (1 + np.exp(-real / 16)) - 7, -128, 127)).max() < 0.6
    assert table_of(Lookup(X, Y, table)) is table


@pytest.mark.parametrize(
    "operation",
    [
        replace(SILU, terms=(Term(X, 0), Term(replace(X, name="other"), 0))),
        replace(SILU, terms=(Term(replace(X, shape=(1, 1, 1, 8)), 0),)),
        replace(SILU, requantise=Requantise(bias=np.arange(8))),
        Swap(X, Y),
    ],
    ids=["two tensors", "broadcast", "per channel", "not elementwise"],
)
def test_other_operations_have_no_table(operation):
    assert table_of(operation) is None


def test_the_reference_loads_neither_numba_nor_amaranth():
    code = "import sys, gridbeat.npu.graph.reference; sys.exit(bool({'numba', 'amaranth'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
