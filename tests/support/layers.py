"""Single layers of a given shape, and what they cost on a chip."""

import numpy as np
from support.networks import Builder

from gridbeat.npu import graph
from gridbeat.npu.accounting import account
from gridbeat.npu.compiler import Options, compile_segment
from gridbeat.npu.graph import reference
from gridbeat.npu.sim import Simulator


def convolution(size, channels, filters, kernel=1, stride=1, groups=1, dilation=1, images=1):
    """(segment, inputs) of one convolution, padded to keep its size at stride 1."""
    builder = Builder(0)
    window = graph.Window((kernel,) * 2, (stride,) * 2, (dilation,) * 2, ((kernel - 1) * dilation // 2,) * 2)
    x = builder.input((images, *size, channels))
    return builder.finish(builder.convolve(x, filters, groups, window, tuple(-(-side // stride) for side in size)))


def depthwise(size, channels, kernel=3, multiplier=1, **more):
    return convolution(size, channels, channels * multiplier, kernel, groups=channels, **more)


def pooling(size, channels, kernel, stride, maximum):
    """(segment, inputs) of one padded pool."""
    builder = Builder(0)
    x, output = (
        builder.input((1, *size, channels)),
        builder.tensor((1, *(-(-side // stride) for side in size), channels)),
    )
    window = graph.Window((kernel,) * 2, (stride,) * 2, (1, 1), ((kernel - 1) // 2,) * 2)
    pool = graph.Pool(x, output, window, maximum, x.zero_point, builder.requantise(output, 200, False))
    return builder.finish(builder.add("pool", pool))


def checked(network, chip, options=None):
    """Compiles, and requires the simulator to give the reference's outputs from memories full of noise."""
    segment, inputs = network
    compiled = compile_segment(segment, chip, options)
    outputs = Simulator(compiled.binary, scramble=1).run(inputs)
    expected = reference.run_segment(segment, inputs)
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(outputs[name], values, err_msg=name)
    return compiled


def cost(network, chip, **options):
    """The report of the last layer, whose outputs are checked too. Unless told, it runs whole."""
    options.setdefault("fusion", "off")
    return account(checked(network, chip, Options(**options)))[-1]


def instructions(compiled, kind):
    return [instruction for instruction in compiled.binary.instructions if isinstance(instruction, kind)]
