import io
import re

import pytest
from rich.console import Console
from support.commands import printed, topology

import gridbeat
from gridbeat.demo import SHAPES_MODEL, SHAPES_SAMPLES
from gridbeat.render.differences import print_comparison
from gridbeat.render.explain import CAUSES
from gridbeat.render.fronts import print_fronts
from gridbeat.render.terminal import print_report
from gridbeat.render.words import compact
from gridbeat.report import LOST_CAUSES


def shown(result, width, show=print_report):
    console = Console(file=io.StringIO(), width=width)
    show(result, console)
    return console.file.getvalue()


def test_every_cause_has_words():
    assert set(LOST_CAUSES) <= set(CAUSES)


def test_counts_fit_five_characters():
    assert [compact(n) for n in (999, 999.7, 12_345, 999_600, 4.5e12)] == ["999", "1k", "12.3k", "1M", "4.5T"]


@pytest.mark.parametrize("width", [80, 160])
def test_each_layer_is_one_line_with_its_cycles_and_largest_loss(width):
    report = gridbeat.estimate(SHAPES_MODEL, baseline="os")
    lines = {line.split()[0]: line.split() for line in shown(report, width).splitlines() if line.strip()}
    for layer in report.layers:
        assert {f"{layer.cycles:,}", compact(max(layer.lost_cycles.values()))} <= set(lines[layer.name])


def test_a_front_that_is_wider_than_the_terminal_breaks_no_figure_or_key(tmp_path):
    keys = "npu.processors", "npu.activation_lanes", "memory.buffer_kib", "memory.port_bytes", "memory.dram_latency"
    rows = gridbeat.sweep(topology(tmp_path, "a,999,640,640"), {key: [64] for key in keys}, jobs=1)
    wide, narrow = (shown(rows.view, width, print_fronts).split("Pareto front")[1] for width in (160, 80))
    assert {word for word in wide.split() if "─" not in word} <= set(narrow.split())
    assert f"{rows[0]['cycles']:,}" in narrow.split() and max(map(len, narrow.splitlines())) <= 80


def test_long_names_that_differ_only_in_their_middle_are_told_apart_on_one_line_each(tmp_path):
    net = topology(tmp_path, *(f"Network/backbone/block_{n}/depthwise/activation/Relu6,{n}99,64,64" for n in "123"))
    a, b = (gridbeat.estimate(net, chip) for chip in ("edge", "tiny"))
    table = shown(gridbeat.compare(a, b), 80, print_comparison).split("\nLayers\n")[1].split("\nWhy\n")[0]
    for lines in table.splitlines()[2:], shown(a, 100).split("─\n")[1].split("\n\n")[0].splitlines():
        assert len(lines) == len({line.split()[0] for line in lines}) == 3


def test_the_terminal_shows_one_inference():
    cycles = gridbeat.estimate(SHAPES_MODEL).cycles
    assert re.search(rf"Cycles +{cycles:,} ", printed("run", SHAPES_MODEL, "--input", SHAPES_SAMPLES, "--limit", 3))


def test_names_are_neither_markup_nor_terminal_codes(tmp_path):
    text = printed("estimate", topology(tmp_path, "[/red]:smile:\x1b[2J,4,4,4", name="[bold]net.csv"))
    assert "[bold]net" in text and r"[/red]:smile:\x1b[2J" in text and "\x1b" not in text


def test_one_row_on_a_large_array_says_why_it_is_idle(tmp_path):
    array = ["--set", "npu.processors=1", "--set", "npu.rows=128", "--set", "npu.cols=128"]
    text = printed("estimate", topology(tmp_path, "decode,1,256,768"), *array)
    assert float(re.search(r"Utilisation +([0-9.]+)%", text)[1]) < 2
    assert "could not pass 0.78%, as its output pixels fill 1 of 128 rows" in text
    assert "go to DRAM" in text and "memory.dram_bytes" in text


def test_the_limit_stands_beside_the_cycles_of_the_model_and_of_each_layer():
    report = gridbeat.estimate(SHAPES_MODEL)
    text = shown(report, 160)
    assert re.search(rf"Limit +{report.limit_cycles:,} +set by the (PEs|DRAM port)", text)
    for layer in report.layers:
        assert not layer.cycles or re.search(rf"{layer.name} .* {layer.cycles:,} +{layer.limit_cycles:,} ", text)


def test_a_layer_that_is_done_in_anothers_stores_has_no_utilisation_and_a_reason():
    report = gridbeat.estimate(SHAPES_MODEL)
    folded = [layer for layer in report.layers if layer.mapping.startswith("in the stores of")]
    text = shown(report, 160)
    assert len(re.findall(r"activation +0 +- +- +- ", text)) == len(folded) > 0
    assert "of 0 cycles: the work is done as an earlier layer stores" in text


@pytest.fixture(scope="module")
def resnet(data):
    return gridbeat.load_model(data / "models/resnet18_no_weights.onnx")


def test_a_smaller_buffer_costs_resnet_cycles_and_dram_traffic(resnet):
    large, small = (
        gridbeat.estimate(resnet, gridbeat.load_chip("edge", {"memory.buffer_kib": kib})) for kib in (4096, 64)
    )
    assert small.cycles > large.cycles
    assert small.energy_by_part_uj["dram"] > large.energy_by_part_uj["dram"]


def test_the_speed_up_that_a_larger_array_misses_is_explained(resnet):
    small, large = (
        gridbeat.estimate(resnet, gridbeat.load_chip("edge", {"npu.rows": side, "npu.cols": side})) for side in (16, 64)
    )
    assert small.cycles / large.cycles < 16
    slower = float(re.search(r"It takes ([0-9.]+) times that", text := shown(large, 160))[1])
    assert slower == pytest.approx(1 / large.utilization, rel=0.01)
    assert re.search(r"of the cycles go to (DRAM|buffer port): ", text)
