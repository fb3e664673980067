"""Where the windows of a convolution or a pooling fall, from a node's attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbeat.npu.frontend.network import Shape


@dataclass(frozen=True)
class Sliding:
    """Each field has one entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    output: Shape

    @property
    def extent(self) -> Shape:
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True))

    def past_end(self, sizes: Shape) -> list[int]:
        """How far the last window reaches beyond an input of these sizes."""
        axes = zip(self.output, self.stride, self.extent, self.before, sizes, strict=True)
        return [(count - 1) * stride + extent - before - size for count, stride, extent, before, size in axes]

    def flat(self) -> "Sliding":
        """With a height of 1 if it has one axis."""
        ones, zeros = (1,) * (2 - len(self.kernel)), (0,) * (2 - len(self.kernel))
        kernel, stride, dilation, output = (ones + s for s in (self.kernel, self.stride, self.dilation, self.output))
        return Sliding(kernel, stride, dilation, zeros + self.before, zeros + self.after, output)


def sliding_of(attributes: dict[str, Any], sizes: Shape, kernel: Sequence[int]) -> Sliding:
    rank = len(sizes)
    strides, dilations = (tuple(attributes.get(name) or [1] * rank) for name in ("strides", "dilations"))
    mode = attributes.get("auto_pad", "NOTSET")
    pads = attributes.get("pads") if mode in ("NOTSET", "") else None
    axes = []
    for axis, (size, taps, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations, strict=True)):
        extent = (taps - 1) * dilation + 1
        before, after = (pads[axis], pads[rank + axis]) if pads else (0, 0)
        if mode.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + extent - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        steps, rest = divmod(size + before + after - extent, stride)
        if attributes.get("ceil_mode") and rest and (steps + 1) * stride < size + before:
            steps += 1
        axes.append((before, after, max(steps + 1, 0)))
    befores, afters, outputs = zip(*axes, strict=True)
    return Sliding(tuple(kernel), strides, dilations, befores, afters, outputs)


def transposed_sliding_of(attributes: dict[str, Any], sizes: Shape, kernel: Shape, output: Shape) -> Sliding:
    """`before` and `after` are how much of the full result a transposed convolution crops."""
    rank = len(sizes)
    strides, dilations = (tuple(attributes.get(name) or [1] * rank) for name in ("strides", "dilations"))
    mode = attributes.get("auto_pad", "NOTSET")
    pads = list(attributes.get("pads") or [0] * 2 * rank)
    before, after = pads[:rank], pads[rank:]
    if "output_shape" in attributes or mode.startswith("SAME"):
        extra = attributes.get("output_padding") or [0] * rank
        for axis in range(rank):
            full = (sizes[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
            total = max(full - output[axis], 0)
            before[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after[axis] = total - before[axis]
    return Sliding(kernel, strides, dilations, tuple(before), tuple(after), output)


def landing_taps(sliding: Sliding, sizes: Shape) -> int:
    """The pairs of an input pixel and a tap of a transposed convolution whose product is not cropped away."""
    count = 1
    for axis, size in enumerate(sizes):
        stride, firsts = sliding.stride[axis], np.arange(sliding.kernel[axis]) * sliding.dilation[axis]
        # For each tap, the first input that lands at or past each end of the output.
        ends = sliding.before[axis], sliding.before[axis] + sliding.output[axis]
        start, stop = (np.clip(-((firsts - end) // stride), 0, size) for end in ends)
        count *= int((stop - start).sum())
    return count
