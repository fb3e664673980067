"""The two ports against somebody else's AXI: cocotbext-axi, with stalls on all ten channels."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.networks import Builder, chip

from gridbeat.npu import bench
from gridbeat.npu.circuit.registers import Status
from gridbeat.npu.compiler import compile_segment
from gridbeat.npu.graph import reference

CHIP = chip(1, 2, 2, 2, 8, buffer_kib=1)


def test_the_librarys_master_and_memory_run_a_model_and_its_error_stops_a_run(icarus, tmp_path, monkeypatch):
    pytest.importorskip("cocotbext.axi")
    from cocotb_tools.runner import get_runner

    builder = Builder(1)
    segment, tensors = builder.finish(builder.convolve(builder.input((1, 3, 3, 3)), 3))
    binary = compile_segment(segment, CHIP).binary
    image = binary.image.copy()
    binary.write_inputs(image, tensors)
    image.tofile(tmp_path / "image")

    monkeypatch.syspath_prepend(Path(__file__).parent)
    runner = get_runner("icarus")
    runner.build(sources=[bench.design(CHIP).write(tmp_path)], hdl_toplevel="gridbeat_npu", build_dir=tmp_path)
    runner.test(test_module="axi_library_bench", hdl_toplevel="gridbeat_npu", build_dir=tmp_path)
    assert json.loads((tmp_path / "statuses").read_text()) == [Status.DONE | Status.DRAM_ERROR, Status.DONE]
    outputs = binary.read_outputs(np.fromfile(tmp_path / "dram", np.uint8))
    np.testing.assert_equal(outputs, reference.run_segment(segment, tensors))
