"""Layers that overlap, run band by band, or are folded into another's stores."""

from itertools import pairwise

import numpy as np
import pytest
from support.layers import checked, convolution, instructions
from support.networks import Builder

import gridbeat
from gridbeat.chip import load_chip
from gridbeat.demo import SHAPES_MODEL
from gridbeat.npu import graph, machine, timing
from gridbeat.npu.accounting import account
from gridbeat.npu.compiler import Options

EDGE = load_chip("edge")
SAME = graph.Window((3, 3), before=(1, 1))


def both(network, chip=EDGE):
    """The layers with fusion, and without."""
    return [account(checked(network, chip, Options(fusion=fusion))) for fusion in ("on", "off")]


def cycles(layers):
    return sum(layer.cycles for layer in layers)


def traffic(layers):
    return sum(layer.events["dram_read_bytes"] + layer.events["dram_write_bytes"] for layer in layers)


def runs(compiled, kind, layer):
    binary = compiled.binary
    moments = timing.trace(binary)
    return [
        m for m in moments if isinstance(binary.instructions[m.position], kind) and binary.layer_of[m.position] == layer
    ]


def pointwise_stack(size, widths):
    builder = Builder(0)
    x = builder.input((1, *size, widths[0]))
    for filters in widths[1:]:
        x = builder.convolve(x, filters, 1, graph.Window(), size)
    return builder, x


def test_tensors_between_fused_layers_never_reach_dram():
    builder, x = pointwise_stack((48, 48), [16, 96])
    x = builder.convolve(x, 96, 96, SAME, (48, 48))
    network = builder.finish(builder.convolve(x, 16, 1, graph.Window(), (48, 48)))
    fused, apart = both(network, load_chip("edge", {"memory.buffer_kib": 192}))
    assert all("with its neighbours" in layer.mapping and layer.cycles for layer in fused)
    assert traffic(fused) < 1.4 * 2 * 48 * 48 * 16 < 4 * 48 * 48 * 96 < traffic(apart)
    assert cycles(fused) < 0.7 * cycles(apart)


def test_a_layers_first_fill_runs_under_the_last_ones_stores():
    builder, x = pointwise_stack((32, 32), [32, 32, 32, 32])
    compiled = checked(builder.finish(x), EDGE, Options(fusion="off"))
    assert runs(compiled, machine.Gather, 1)[0].finish < runs(compiled, machine.Store, 0)[-1].start
    assert account(compiled)[1].lost_cycles["fill_drain"] == 0


def test_the_first_load_and_the_last_save_run_under_computing():
    banded, whole = both(convolution((64, 64), 32, 32, kernel=3))
    assert whole[0].lost_cycles["dram"] > 2 * 64 * 64 * 32 / 16
    assert banded[0].lost_cycles["dram"] < whole[0].lost_cycles["dram"] / 4
    assert cycles(banded) < 0.85 * cycles(whole)


@pytest.mark.parametrize("seed", range(4))
def test_a_function_runs_in_the_stores_of_the_layer_before(seed):
    builder = Builder(seed)
    x = builder.function(builder.convolve(builder.input((1, 16, 16, 32)), 32, 1, SAME, (16, 16)))
    folded, apart = both(builder.finish(builder.convolve(x, 8, 1, graph.Window(), (16, 16))))
    assert (folded[1].cycles, folded[1].mapping) == (0, "in the stores of conv0")
    assert folded[0].events["table_read_bytes"] >= 16 * 16 * 32
    assert cycles(folded) < cycles(apart)


def residual_network(kernel, size=(16, 16)):
    builder, x = pointwise_stack(size, [16, 32])
    y = builder.convolve(x, 32, 1, graph.Window((kernel,) * 2, before=(kernel // 2,) * 2), size)
    terms = tuple(graph.Term(tensor, 3, multiplier=1 << 30, shift=32) for tensor in (x, y))
    output = builder.tensor(x.shape)
    builder.add("elementwise", graph.Pointwise(terms, output, builder.requantise(output, 2e7, False)))
    return builder.finish(builder.convolve(output, 8, 1, graph.Window(), size))


def test_an_add_runs_beside_the_array_where_that_pays():
    compiled = checked(residual_network(3), EDGE)
    multiplies, adds = runs(compiled, machine.Multiply, 1), runs(compiled, machine.Add, 2)
    assert sum(any(m.start <= add.start < m.finish for m in multiplies) for add in adds) >= len(adds) - 1 > 0
    assert account(compiled)[2].cycles == 0
    assert not instructions(checked(residual_network(1, (32, 32)), EDGE), machine.Add)


def test_a_concatenation_of_whole_planes_moves_nothing():
    builder, x = pointwise_stack((12, 12), [8, 16])
    parts = [builder.convolve(x, filters, 1, graph.Window(), (12, 12)) for filters in (32, 16, 5)]
    output, whole = builder.tensor((1, 12, 12, 53)), (graph.Axis(144, 1, 1),)
    pieces = [
        graph.Piece(part, whole, part.channels, builder.requantise(output, 60, False), target_channel=first)
        for part, first in zip(parts, (0, 32, 48), strict=True)
    ]
    compiled = checked(builder.finish(builder.add("move", graph.Copy(tuple(pieces), output))), EDGE)
    assert not instructions(compiled, machine.Vector)


def test_a_transpose_moves_a_tile_a_cycle():
    builder, x = pointwise_stack((16, 16), [8, 128])
    x = builder.swap(x)
    transposing = both(builder.finish(builder.convolve(x, 1, 1, graph.Window(), (1, 128))))[0][1]
    assert transposing.cycles < 3 * 256 * 128 / (4 * 16)


def test_a_shuffle_reads_only_the_planes_that_it_needs():
    builder, x = pointwise_stack((16, 16), [8, 192])
    output, picks = builder.tensor((1, 16, 16, 96)), np.eye(192, dtype=np.int8)[1::2].reshape(96, 1, 1, 192)
    builder.add("move", graph.Conv(x, output, graph.Window(), picks, graph.Requantise()))
    shuffle = both(builder.finish(builder.convolve(output, 1, 1, graph.Window(), (16, 16))))[0][1]
    assert shuffle.events["macs"] == 256 * 96 * 32


def test_transfers_share_one_latency():
    builder, x = pointwise_stack((2, 2), [64] * 24)
    network = builder.finish(x)
    near, far = (cycles(account(checked(network, load_chip("edge", {"memory.dram_latency": n})))) for n in (40, 540))
    assert far - near < 7 * 500


def test_marks_end_every_layer_in_order():
    compiled = checked(residual_network(3), EDGE)
    timed = timing.schedule(compiled.binary)
    assert len(timed.marks) == 4
    assert all(earlier <= later for earlier, later in pairwise(timed.marks))


def test_a_function_stays_on_the_activation_unit_when_that_is_asked_for():
    folded, on_unit = (gridbeat.estimate(SHAPES_MODEL, activation=choice).layers for choice in (None, "unit"))
    (index,) = (index for index, layer in enumerate(folded) if layer.name == "elu")
    assert (folded[index].cycles, folded[index].events["activation_exponential"]) == (0, 0)
    assert on_unit[index].cycles > 0 < on_unit[index].events["activation_exponential"]
