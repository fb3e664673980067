import pytest

from gridbeat.errors import ChipError
from gridbeat.npu.frontend.scalesim.config import load_config

CURRENT = """[general]
run_name = mine

[architecture_presets]
ArrayHeight: 12
ArrayWidth: 14
IfmapSramSzkB: 36
FilterSramSzkB: 20
OfmapSramSzkB: 8
IfmapOffset: 0
Dataflow : ws
Bandwidth : 10

[sparsity]
SparsitySupport : true

[run_presets]
InterfaceBandwidth: CALC
"""


def read(tmp_path, text):
    (tmp_path / "chip.cfg").write_bytes(text.encode())
    return load_config(tmp_path / "chip.cfg")


@pytest.mark.parametrize(
    "text",
    [
        CURRENT,
        CURRENT.replace("SzkB", "Sz").partition("[sparsity]")[0],
        "\ufeff" + CURRENT.replace("\n", "\r"),
        CURRENT.lower().replace(": ", "\xa0=\t"),
        CURRENT.replace("ArrayWidth: 14", "   ArrayWidth: 14  # columns").replace("ws", '"WS"'),
    ],
    ids=["version 3", "version 1", "byte order mark and CR", "case and spaces", "indent, comment and quotes"],
)
def test_every_version_and_spelling_gives_the_same_chip(tmp_path, text):
    config = read(tmp_path, text)
    npu, memory = config.chip.npu, config.chip.memory
    assert (npu.processors, npu.rows, npu.cols, config.dataflow) == (1, 12, 14, "ws")
    assert (memory.buffer_kib, memory.port_bytes, memory.dram_bytes) == (64, 16, 128)


def test_a_users_bandwidth_limits_dram(tmp_path):
    assert read(tmp_path, CURRENT.replace("CALC", "USER")).chip.memory.dram_bytes == 16


def test_what_is_ignored_is_said(tmp_path):
    assert read(tmp_path, CURRENT).notes[1] == "Ignored in chip.cfg: run_name, address offsets, bandwidth, sparsity."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ArrayWidth: 14\n", "", "ArrayWidth is missing"),
        ("14", "14,28", "ArrayWidth is '14,28'"),
        ("14", "4096", "ArrayWidth: npu.cols is 4096"),
        ("ws", "rs", "use one of os, ws, is"),
        ("ArrayWidth:", "ArrayWidth", r"line +6"),
        ("ArrayWidth: 14", "ArrayWidth: 14\narraywidth: 15", r"line +7"),
    ],
)
def test_a_bad_config_names_its_key_or_line(tmp_path, old, new, message):
    with pytest.raises(ChipError, match=f"chip.cfg.*{message}"):
        read(tmp_path, CURRENT.replace(old, new))
