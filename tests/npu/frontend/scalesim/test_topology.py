import pytest
from support.commands import printed, refusal, reported, topology

import gridbeat


def test_a_4x4x4_product_reports_ten_baseline_cycles(tmp_path):
    array = ["--set", "npu.rows=4", "--set", "npu.cols=4"]
    [layer] = reported("estimate", topology(tmp_path, "Layer,M,N,K", "a,4,4,4"), *array, "--baseline", "os")["layers"]
    assert (layer["name"], layer["kind"], layer["macs"], layer["baseline_cycles"]) == ("a", "dense", 64, 10)


def test_each_row_is_a_layer_by_itself(tmp_path):
    rows = "a,9,9,3,3,4,8,2", "a,8,8,1,1,5,3,3", "a,9,9,3,3,4,8,2"
    together = gridbeat.estimate(topology(tmp_path, *rows))
    alone = [gridbeat.estimate(topology(tmp_path, row)).cycles for row in rows]
    assert [layer.cycles for layer in together.layers] == alone
    assert [layer.macs for layer in together.layers] == [16 * 36 * 8, 16 * 5 * 3, 16 * 36 * 8]


def test_a_repeated_row_keeps_its_own_name_and_options(tmp_path):
    both = topology(tmp_path, "a_DP,10,10,3,3,32,1,1", "b_DP,10,10,3,3,32,1,1")
    first, second = gridbeat.compile(both).listing().split("layer b_DP", 1)
    assert "weights of a_DP" in first and "weights of b_DP" in second and "a_DP" not in second
    a, b = gridbeat.estimate(both).layers
    assert a == b.model_copy(update={"name": "a_DP"}) and b.name == "b_DP"
    same, dense = gridbeat.estimate(both, layers={"b*": {"depthwise": "dense"}}).layers
    assert same == a and dense.mapping != b.mapping


def test_dp_means_depthwise_and_a_row_that_looks_so_is_pointed_out(tmp_path):
    report = gridbeat.estimate(topology(tmp_path, "a_DP,10,10,3,3,32,1,1", "b,10,10,3,3,32,1,1"), baseline="ws")
    assert [(layer.kind, layer.macs) for layer in report.layers] == [("depthwise", 64 * 9 * 32), ("conv", 64 * 9 * 32)]
    assert report.layers[0].baseline_cycles == 32 * (2 * 16 + 16 + 64 - 2)
    [warning] = report.warnings
    assert "'b'" in warning and "depthwise" in warning and "a_DP" not in warning


def test_a_topology_cannot_be_run(tmp_path):
    assert "gridbeat estimate" in refusal("run", topology(tmp_path, "a,4,4,4"), "--input", "x.npy")
    with pytest.raises(gridbeat.GridbeatError, match="no weights"):
        gridbeat.compile(topology(tmp_path, "a,4,4,4")).run([[0]])


def test_a_config_brings_its_dataflow_and_says_what_it_ignores(data):
    files = data / "scalesim/topologies/sparsity_conv.csv", "--chip", data / "scalesim/configs/eyeriss.cfg"
    report = reported("estimate", *files)
    assert (report["baseline"], report["baseline_cycles"]) == ("ws", 2 * (2 * 12 + 14 + 9 - 2))
    assert reported("estimate", *files, "--baseline", "os")["baseline_cycles"] == 12 + 14 + 18 - 2
    assert all(word in printed("estimate", *files) for word in ("baseline", "sparsity", "offsets"))


@pytest.mark.parametrize("config", ["eyeriss", "google", "scale"])
def test_every_published_topology_estimates(data, config):
    files = sorted((data / "scalesim/topologies").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        report = gridbeat.estimate(file, data / f"scalesim/configs/{config}.cfg")
        assert 0 < report.utilization <= 1 and report.baseline_cycles, file.name
