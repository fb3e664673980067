"""The simulator's chain against a model that steps every register of a column."""

import itertools

import numpy as np
import pytest
from support.assembly import GEOMETRIES, Bench, geometry, second_member, share

from gridbeat.npu import machine
from gridbeat.npu.machine import Operand


def near_end(weights, sent):
    """What the near end shows in each cycle. PE 0 is the nearest, and each PE has one register on each link."""
    length, zero = len(weights), np.zeros_like(weights[0], np.int64)
    held = [zero] * length
    for weight in weights:
        held = [weight, *held[:-1]]
    inputs, sums, shown = [zero] * length, [zero] * length, []
    for value in [*sent, zero]:
        shown.append(sums[0])
        inputs = [value, *inputs[:-1]]
        sums = [farther + x * weight for farther, x, weight in zip([*sums[1:], zero], inputs, held, strict=True)]
    return shown


def test_the_register_model_gives_the_worked_example():
    sent = [1, 10, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60]
    assert near_end([1, 2, 3, 4], sent) == [0, 4, 40, 11, 110, 20, 200, 30, 300, 40, 400, 50, 500]


def test_the_simulator_gives_the_worked_example():
    chain = machine.Chain(
        **{"rows": 2, "columns": 2, "width": 4, "height": 3, "kernel_rows": 2, "kernel_columns": 2, "pitch": 4},
        **{"weights": Operand(20), "length": 4, "strip_rows": 3, "strip_width": 2, "interleaved": True},
        **{"twin_columns": 1, "twin_x": 2, "twin_source": 2, "twin_accumulator": 1},
    )
    bench = Bench(geometry(), *share(), chain)
    bench.columns[0, :12, 0] = [1, 2, 10, 20, 3, 4, 30, 40, 5, 6, 50, 60]
    bench.columns[0, 20:24, 0] = [1, 2, 3, 4]
    assert bench.run().sums[0, :4, 0].tolist() == [30, 300, 50, 500]


def stepped(i, g, columns, share_y):
    """The instruction's outputs by accumulator entry, with all strips sent through the chain without a break."""
    places = list(itertools.product(range(i.strips), range(i.strip_rows), range(i.strip_width), (0, 1)))
    outputs = {}
    for group in range(i.groups):
        sent = []
        for strip, row, column, twin in places:
            across = strip * i.strip_inputs + column
            x, y = i.x.offset + across + twin * i.twin_x, i.y.offset + share_y + row + twin * i.twin_y
            byte = i.source.offset + group + row * i.pitch + across * g.tiles_per_slot + twin * i.twin_source
            real = twin <= i.interleaved and 0 <= x < i.width and 0 <= y < i.height
            sent.append(columns[byte] - i.zero_point if real else 0)
        shown = near_end(columns[i.weights.offset + group * i.length :][: i.length] - i.weight_zero, sent)
        for cycle, (strip, row, column, twin) in enumerate(places):
            in_strip = row + i.kernel_rows <= i.strip_rows and column + i.kernel_columns <= i.strip_width
            if twin <= i.interleaved and in_strip and row % i.stride_y == column % i.stride_x == 0:
                r, c = row // i.stride_y, strip * i.strip_outputs + column // i.stride_x
                if r + twin * i.twin_rows < i.rows and c + twin * i.twin_columns < i.columns:
                    entry = i.accumulator.offset + (group * i.rows + r) * i.columns + c + twin * i.twin_accumulator
                    assert entry not in outputs
                    outputs[entry] = shown[cycle + 2 * i.length - 1]
    return outputs


@pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)
@pytest.mark.parametrize("twins", ["spaced", "bands", "strips"])
@pytest.mark.parametrize(
    ("kernel", "stride", "strip_width"),
    [((3, 3), (1, 1), 3), ((3, 3), (1, 1), 6), ((3, 3), (2, 2), 5), ((2, 3), (1, 3), 10), ((1, 5), (2, 1), 9)],
)
def test_a_chain_gives_what_its_registers_would(g, twins, kernel, stride, strip_width):
    rows, columns, groups = 5, 7, min(g.tiles_per_slot, 2)
    height, width = (rows - 1) * stride[0] + kernel[0] - 2, (columns - 1) * stride[1] + kernel[1] - 2
    strip_outputs = (strip_width - kernel[1]) // stride[1] + 1
    strips, band, pitch = -(-columns // strip_outputs), rows, width * g.tiles_per_slot
    twin_rows = twin_columns = 0
    if twins == "bands":
        band = twin_rows = -(-rows // 2)
    if twins == "strips":
        strips = -(-strips // 2)
        twin_columns = strips * strip_outputs
    twin_y, twin_x, length = twin_rows * stride[0], twin_columns * stride[1], (kernel[0] - 1) * strip_width + kernel[1]
    chain = machine.Chain(
        source=Operand(40 - pitch - g.tiles_per_slot),
        groups=groups,
        rows=rows,
        columns=columns,
        accumulator=Operand(9),
        keep=Operand(stride[0] - 1),
        zero_point=-100,
        x=Operand(-1),
        y=Operand(-4),
        width=width,
        height=height,
        kernel_rows=kernel[0],
        kernel_columns=kernel[1],
        stride_y=stride[0],
        stride_x=stride[1],
        pitch=pitch,
        weights=Operand(3),
        weight_zero=90,
        length=length,
        strips=strips,
        strip_rows=(band - 1) * stride[0] + kernel[0],
        strip_width=strip_width,
        strip_outputs=strip_outputs,
        strip_inputs=strip_outputs * stride[1],
        interleaved=twins != "spaced",
        twin_rows=twin_rows,
        twin_columns=twin_columns,
        twin_y=twin_y,
        twin_x=twin_x,
        twin_source=twin_y * pitch + twin_x * g.tiles_per_slot,
        twin_accumulator=twin_rows * columns + twin_columns,
    )
    bench = Bench(g, *second_member(y=3), chain)
    # The weights that pad a kernel row are noise too, so the simulator must multiply by them as the PEs do.
    outputs = stepped(chain, g, bench.columns[1].astype(np.int64), share_y=3)
    assert len(outputs) == groups * rows * columns
    expected = bench.sums[1].copy()
    for entry, value in outputs.items():
        expected[entry] = value + chain.keep.offset * expected[entry]
    np.testing.assert_array_equal(bench.run().sums[1], expected)


def test_a_strip_larger_than_the_hosts_working_space_goes_in_bands():
    chain = machine.Chain(rows=5, width=1, height=9, pitch=2, strip_rows=9, strip_width=30000, stride_y=2)
    bench = Bench(geometry(), *share(), chain).run()
    np.testing.assert_array_equal(bench.sums[0, :5], bench.columns[0, :17:4] * bench.columns[0, 0].astype(int))
