"""Channel shuffles, which come as 1x1 convolutions whose weights pick one channel for each output."""

from dataclasses import replace
from math import gcd

import numpy as np

from gridbeat.npu.graph import Conv, Operation


def in_groups(operation: Operation) -> Operation:
    """A shuffle that keeps neighbouring channels together as a grouped convolution, whose tiles read only their own."""
    if not isinstance(operation, Conv) or operation.weights is None or operation.groups > 1:
        return operation
    filters, height, width, channels = operation.weights.shape
    outputs, inputs = np.nonzero((operation.weights != operation.weight_zero_point).any(axis=(1, 2)))
    most = gcd(filters, channels)
    for groups in (count for count in range(min(most, channels - 1), 1, -1) if most % count == 0):
        if (outputs * groups // filters == inputs * groups // channels).all():
            blocks, every = (
                operation.weights.reshape(groups, -1, height, width, groups, channels // groups),
                np.arange(groups),
            )
            weights = blocks[every, :, :, :, every].reshape(filters, height, width, -1)
            return replace(operation, weights=weights, groups=groups)
    return operation
