"""Buffer allocation, prefetch and tiling through DRAM."""

from dataclasses import replace

import numpy as np
import pytest
from support.layers import checked, convolution, cost, depthwise, instructions
from support.networks import Builder, chip

from gridbeat.chip import load_chip
from gridbeat.errors import FitError
from gridbeat.npu import graph, machine, timing
from gridbeat.npu.accounting import account
from gridbeat.npu.compiler import Options, compile_segment
from gridbeat.npu.sim import Simulator

EDGE = load_chip("edge")


def stack(size, widths):
    builder = Builder(1)
    x = builder.input((1, *size, widths[0]))
    for filters in widths[1:]:
        x = builder.convolve(x, filters, 1, graph.Window(), size)
    return builder.finish(x)


def test_dead_tensors_give_their_room_to_later_ones():
    small = load_chip("edge", {"memory.buffer_kib": 64})
    compiled = checked(stack((32, 32), [16] * 12), small)
    assert len(instructions(compiled, machine.Save)) == 1


def test_weights_arrive_while_earlier_layers_compute():
    first, *later = account(checked(stack((28, 28), [64] * 6), EDGE))
    assert first.lost_cycles["dram"] > 0
    assert [layer.lost_cycles["dram"] for layer in later[:-1]] == [0, 0, 0]
    assert all(layer.events["dram_read_bytes"] >= 64 * 64 for layer in later)


def test_a_program_longer_than_its_memory_is_fetched_as_it_goes():
    tiny = load_chip("tiny")
    compiled = checked(stack((3, 3), [5] * 200), tiny)
    assert len(compiled.binary.instructions) > 3 * compiled.binary.geometry.program_entries


@pytest.mark.parametrize("layer", [convolution((40, 40), 48, 80, kernel=3), depthwise((64, 64), 48, stride=2)])
def test_what_does_not_fit_goes_through_dram(layer):
    roomy, cramped = cost(layer, EDGE), cost(layer, load_chip("edge", {"memory.buffer_kib": 16}))
    assert "through DRAM" in cramped.mapping
    assert "through DRAM" not in roomy.mapping
    assert cramped.events["dram_read_bytes"] >= roomy.events["dram_read_bytes"]


def test_samples_of_a_batch_share_one_load_of_the_weights():
    one, eight = (cost(convolution((1, 1), 512, 512, images=images), EDGE) for images in (1, 8))
    assert eight.cycles < 1.2 * one.cycles


def test_the_program_does_not_grow_with_the_number_of_tiles():
    small_buffer = load_chip("edge", {"memory.buffer_kib": 64})
    (layer,) = convolution((1, 1), 1, 1)[0].layers
    sizes = []
    for scale in (1, 8):
        x, y = (
            graph.Tensor("x", (1, 1, 512 * scale, 1024 * scale)),
            graph.Tensor("y", (1, 1, 512 * scale, 2048 * scale)),
        )
        product = graph.Conv(x, y, graph.Window(), None, graph.Requantise())
        ports = [(graph.Port(t.name, t.shape, "int8", t, t.shape, (0, 1, 2, 3)),) for t in (x, y)]
        binary = compile_segment(
            graph.ChipSegment(*ports, (replace(layer, operations=(product,)),)), small_buffer
        ).binary
        sizes.append(len(binary.instructions))
        assert timing.schedule(binary).cycles > 512 * 1024 * 2048 * scale**3 / 1024
    assert max(sizes) < 60


def test_a_chip_with_no_room_for_one_tile_says_what_to_raise():
    with pytest.raises(FitError, match=r"layer 'conv0'.*memory\.buffer_kib"):
        compile_segment(convolution((8, 8), 64, 64)[0], chip(4, 8, 64, 128, 16, buffer_kib=1))


def test_an_input_that_is_an_output_needs_no_layer():
    builder = Builder(0)
    checked(builder.finish(builder.input((1, 3, 3, 5))), EDGE)


@pytest.mark.parametrize(
    ("window", "size"), [(graph.Window((3, 3), (2, 2), before=(1, 1)), (32, 32)), (graph.Window((1, 64)), (64, 1))]
)
def test_an_input_of_few_channels_fills_its_slots(window, size):
    builder = Builder(0)
    network = builder.finish(builder.convolve(builder.input((1, 64, 64, 3)), 32, 1, window, size))
    report = cost(network, EDGE)
    assert report.events["buffer_write_words"] * 16 < 1.6 * 64 * 64 * 3 + np.prod(size) * 32 + 8000


@pytest.mark.parametrize("channels", [3, 16, 40])
def test_inputs_and_outputs_are_plain_arrays(channels):
    segment, inputs = convolution((9, 10), channels, channels + 1, kernel=3, images=2)
    binary = checked((segment, inputs), EDGE).binary
    ((name, source),), (target,) = binary.inputs.items(), binary.outputs.values()
    simulator = Simulator(binary)
    (output,) = simulator.run(inputs).values()
    assert simulator.dram[source.address :][: inputs[name].size].tobytes() == inputs[name].tobytes()
    assert simulator.dram[target.address :][: output.size].tobytes() == output.tobytes()


@pytest.mark.parametrize("fusion", ["on", "off"])
def test_few_filters_on_a_wide_array_write_only_their_own_bytes(fusion):
    wide = load_chip("edge", {"npu.processors": 1, "npu.cols": 128, "memory.port_bytes": 128, "memory.buffer_kib": 512})
    report = cost(convolution((64, 96), 4, 8, kernel=3), wide, fusion=fusion)
    assert report.events["dram_write_bytes"] <= 1.1 * 64 * 96 * 8


def test_a_narrow_tensor_that_spills_is_dense_in_dram():
    first, _ = account(
        checked(stack((64, 64), [4, 4, 4]), load_chip("edge", {"memory.buffer_kib": 32}), Options(fusion="off"))
    )
    assert 64 * 64 * 4 <= first.events["dram_write_bytes"] <= 1.1 * 64 * 64 * 4
