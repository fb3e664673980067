"""A layer as the arrays see it, and the rewrites that give the same values from another shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

import numpy as np

from gridbeat.npu.graph import Array, Conv, MatMul, Pair, Window
from gridbeat.npu.layout import Fold
from gridbeat.npu.machine.geometry import Geometry, ceil_div


@dataclass(frozen=True)
class Shape:
    images: int
    input_size: Pair
    output_size: Pair
    window: Window
    channels: int
    filters: int
    """Both for one of `sets`."""
    sets: int = 1
    """Independent convolutions, each from its own planes to its own planes."""
    spread: int = 1
    """Neighbouring output pixels that share a row, each on `filters / spread` columns."""
    two_activations: bool = False

    @cached_property
    def pixels(self) -> int:
        return self.output_size[0] * self.output_size[1]

    @cached_property
    def products(self) -> int:
        return self.channels * self.window.kernel[0] * self.window.kernel[1]

    @cached_property
    def wrap_step(self) -> int:
        """Slots from the window of an output row's last pixel to that of the next row's first."""
        return self.window.stride[0] * self.input_size[1] - (self.output_size[1] - 1) * self.window.stride[1]

    def wraps(self, pixels: int, grain: int) -> Pair:
        """The fewest and most ends of rows inside a run of `pixels` that starts at a multiple of `grain`."""
        height, width = self.output_size
        most = min((width - gcd(grain, width) + pixels - 1) // width, height - 1)
        return min((pixels - 1) // width, most), most


def conv_shape(conv: Conv) -> Shape:
    """As one set, with all channels: the kernel of a grouped convolution is then block-diagonal."""
    images, height, width, channels = conv.input.shape
    input_size, output_size, window = (height, width), conv.output.shape[1:3], conv.window
    return Shape(images, input_size, output_size, window, channels, conv.output.channels)


def matmul_shape(product: MatMul) -> Shape:
    images, _, rows, channels = product.left.shape
    return Shape(images, (1, rows), (1, rows), Window(), channels, product.output.channels, two_activations=True)


def joined(shape: Shape) -> Shape:
    """The whole batch as one image where windows allow it, so that samples share tiles."""
    window = shape.window
    if shape.two_activations:
        return shape
    if (window.kernel, window.stride, window.before) == (
        (1, 1),
        (1, 1),
        (0, 0),
    ) and shape.input_size == shape.output_size:
        size = (1, shape.images * shape.pixels)
        return replace(shape, images=1, input_size=size, output_size=size, window=Window())
    height = shape.input_size[0]
    if shape.images > 1 and shape.output_size[0] == 1 and window.before[0] == 0 and window.extent[0] <= height < 4096:
        return replace(
            shape,
            images=1,
            input_size=(shape.images * height, shape.input_size[1]),
            output_size=(shape.images, shape.output_size[1]),
            window=replace(window, stride=(height, window.stride[1])),
        )
    return shape


def spreads(shape: Shape, geometry: Geometry) -> list[int]:
    """How many copies of the filters may stand side by side."""
    most = geometry.cols // shape.filters
    fitting = [copies for copies in range(2, most + 1) if shape.output_size[1] % copies == 0]
    return [1, *fitting[:1], *fitting[1:][-3:]]


def spread_shape(shape: Shape, copies: int) -> Shape:
    """Spare columns take shifted copies of the kernel: a wider kernel, a larger stride and more filters."""
    if copies == 1:
        return shape
    window = shape.window
    wider = Window(
        (window.kernel[0], window.extent[1] + (copies - 1) * window.stride[1]),
        (window.stride[0], window.stride[1] * copies),
        (window.dilation[0], 1),
        window.before,
    )
    output_size = (shape.output_size[0], shape.output_size[1] // copies)
    return replace(shape, output_size=output_size, window=wider, filters=shape.filters * copies, spread=copies)


def spread_kernel(kernel: Array, window: Window, copies: int, zero: int) -> Array:
    if copies == 1:
        return kernel
    filters, height, _, channels = kernel.shape
    stride, extent = window.stride[1], window.extent[1]
    wider = np.full((copies, filters, height, extent + (copies - 1) * stride, channels), zero, np.int8)
    for copy in range(copies):
        wider[copy, :, :, copy * stride : copy * stride + extent : window.dilation[1]] = kernel
    return wider.reshape(copies * filters, *wider.shape[2:])


def fold_for(shape: Shape, size: Pair, zero_point: int) -> Fold:
    """The fold whose blocks start where windows do."""
    return Fold(size, (shape.window.before[0] % size[0], shape.window.before[1] % size[1]), zero_point)


def can_fold(shape: Shape, size: Pair) -> bool:
    """Every window must start where a block does. An axis with one output has only one window."""
    axes = zip(size, shape.window.stride, shape.window.dilation, shape.output_size, strict=True)
    return all(
        block == 1 or (dilation == 1 and (stride % block == 0 or outputs == 1))
        for block, stride, dilation, outputs in axes
    )


def folded_shape(shape: Shape, fold: Fold | None) -> Shape:
    if fold is None:
        return shape
    window, (down, across) = shape.window, fold.size
    _, height, width, channels = fold.shape((1, *shape.input_size, shape.channels))
    smaller = Window(
        (ceil_div(window.kernel[0], down), ceil_div(window.kernel[1], across)),
        (ceil_div(window.stride[0], down), ceil_div(window.stride[1], across)),
        window.dilation,
        (window.before[0] // down, window.before[1] // across),
    )
    return replace(shape, input_size=(height, width), window=smaller, channels=channels)


def folded_kernel(kernel: Array, fold: Fold | None, zero: int) -> Array:
    if fold is None:
        return kernel
    blocks = Fold(fold.size, (0, 0), zero)
    return blocks.apply(kernel).reshape(blocks.shape(kernel.shape))


def groups_per_set(conv: Conv, geometry: Geometry) -> int:
    """The fewest groups whose inputs and outputs both fill whole planes."""
    both = gcd(conv.input.channels // conv.groups, conv.output.channels // conv.groups)
    return geometry.slot_channels // gcd(both, geometry.slot_channels)


def block_diagonal(weights: Array, groups: int, zero: int) -> Array:
    """The kernel of `groups` groups as that of one."""
    if groups == 1:
        return weights
    filters, height, width, channels = weights.shape
    kernel = np.full((groups, filters // groups, height, width, groups, channels), zero, np.int8)
    every = np.arange(groups)
    kernel[every, :, :, :, every] = weights.reshape(groups, -1, height, width, channels)
    return kernel.reshape(filters, height, width, groups * channels)
