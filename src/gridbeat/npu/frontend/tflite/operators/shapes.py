"""Arithmetic on shapes, which is worked out as the file is read."""

from collections.abc import Callable

import numpy as np

from gridbeat.npu.frontend.network import Unsupported
from gridbeat.npu.frontend.tflite.call import Call
from gridbeat.npu.frontend.tflite.registry import translates

SHAPE_ARITHMETIC: dict[str, Callable[..., object]] = {
    "REDUCE_PROD": lambda call, x, axes: np.prod(x, tuple(axes.flat), keepdims=bool(call.option("KeepDims"))),
    "BROADCAST_ARGS": lambda call, *shapes: np.broadcast_shapes(*map(tuple, shapes)),
    "FLOOR_DIV": lambda call, a, b: a // b,
    "FLOOR_MOD": lambda call, a, b: a % b,
    "LESS": lambda call, a, b: a < b,
    "LOGICAL_AND": lambda call, a, b: a & b,
}
"""The converter leaves these in a loop, or in a model whose batch is open. They are worked out as it is read."""


@translates("SHAPE", options="OutType")
def _shape(call: Call) -> None:
    call.builder.constant(call.shape(), call.outputs[0].tensor.dtype, call.name)


@translates(*SHAPE_ARITHMETIC, options="KeepDims")
def _shape_arithmetic(call: Call) -> None:
    if not all(stored and call.builder.array(stored.name) is not None for stored in call.inputs):
        raise Unsupported("the chip has no such operator")
    if any(stored and stored.tensor.scale is not None for stored in call.inputs):
        raise Unsupported("it works on quantised constants")
    result = SHAPE_ARITHMETIC[call.kind](call, *map(call.numbers, range(len(call.inputs))))
    call.builder.constant(result, call.outputs[0].tensor.dtype, call.name)
