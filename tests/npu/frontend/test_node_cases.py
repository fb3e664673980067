"""The onnx package's own cases for every operator in the manual's table."""

import fnmatch
import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_close

from gridbeat import load_model
from gridbeat.errors import GridbeatError
from gridbeat.npu.batches import run_graph
from gridbeat.npu.frontend.manual import SPELT_OUT
from gridbeat.npu.frontend.operators import OPERATORS
from gridbeat.npu.graph import reference

SUPPORTED = sorted(op for op in {*OPERATORS, *SPELT_OUT} if "." not in op)
RECURRENT = ("LSTM", "GRU", "RNN")
ACTIVATIONS = {"Gemm": (0, 1), "QLinearMatMul": (0, 3)} | dict.fromkeys(
    ("Add", "Sub", "Mul", "Sum", "Max", "Min", "Concat", "MatMul", "PRelu"), range(8)
)
"""The cases give weights, axes and shapes as inputs. Real models hold them as constants, so the test does."""


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]


def left_out():
    """The patterns in the manual's list."""
    manual = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    rows = manual.partition("## The onnx package's node cases")[2].splitlines()
    return [name for row in rows if row.startswith("| `") for name in re.findall("`([^`]+)`", row.split("|")[1])]


def check(case, path):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    node = model.graph.node[0]
    given, expected = (
        [onnx.numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else np.asarray(a) for a in arrays]
        for arrays in case.data_sets[0]
    )
    arrays = dict(zip((entry.name for entry in model.graph.input), given, strict=True))
    varying = {name for index, name in enumerate(node.input) if index in ACTIVATIONS.get(node.op_type, [0])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[name], name) for name in arrays.keys() - varying)
    onnx.save(model, path)
    loaded = load_model(path, strict=True)
    samples = {entry.name: arrays[entry.name].reshape(-1, *entry.shape) for entry in loaded.inputs}
    results = run_graph(loaded.graph(samples), samples, reference.run_segment)
    for result, truth in zip(results.values(), expected, strict=True):
        assert result.shape in (truth.shape, (1, *truth.shape))
        if truth.dtype.kind != "f":
            assert_close(result.reshape(truth.shape), truth, 1 if "Q" in node.op_type else 0)
        else:
            step = np.ptp(np.append(truth.astype(np.float64), 0)) / 255
            assert (
                np.abs(result.reshape(truth.shape).astype(np.float64) - truth).max()
                <= (6 if node.op_type in RECURRENT else 3) * step + 1e-6
            )


@pytest.mark.parametrize("op", SUPPORTED)
def test_cases_pass_on_the_chip_within_quantisation_error(op, tmp_path):
    failures = {}
    for case in all_cases():
        name = case.name.removeprefix("test_")
        if case.model.graph.node[0].op_type == op and not any(fnmatch.fnmatchcase(name, p) for p in left_out()):
            try:
                check(case, tmp_path / "case.onnx")
            except (AssertionError, GridbeatError) as error:
                failures[name] = str(error)
    assert not failures


def test_every_pattern_left_out_names_a_case():
    names = [case.name.removeprefix("test_") for case in all_cases() if case.model.graph.node[0].op_type in SUPPORTED]
    assert left_out()
    assert [pattern for pattern in left_out() if not fnmatch.filter(names, pattern)] == []
