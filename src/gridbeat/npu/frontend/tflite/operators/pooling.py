"""Pools, and reductions over whole axes."""

import numpy as np

from gridbeat.npu.frontend.tflite.call import Call
from gridbeat.npu.frontend.tflite.operators.windows import WINDOW, window_of
from gridbeat.npu.frontend.tflite.registry import translates
from gridbeat.npu.frontend.windows import sliding_of

REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax"}


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D", options=f"{WINDOW} FilterHeight FilterWidth")
def _pooling(call: Call) -> None:
    call.require_one_scale(0)
    op = "MaxPool" if call.kind == "MAX_POOL_2D" else "AveragePool"
    window, kernel = window_of(call), [call.option("FilterHeight"), call.option("FilterWidth")]
    sliding = sliding_of(window, call.shape(rank=4)[1:3], kernel)
    pads = [*sliding.before, *sliding.after]
    result = call.emit(op, call.planes(call.real()), kernel_shape=kernel, strides=sliding.stride, pads=pads)
    call.store(call.pixels(call.activated(result)))


@translates(*REDUCTIONS, options="KeepDims")
def _reduction(call: Call) -> None:
    axes = call.integers(np.unique(call.numbers(1) % max(len(call.shape()), 1)))
    keep = int(call.option("KeepDims"))
    call.store(call.emit(REDUCTIONS[call.kind], call.real(), axes, keepdims=keep, noop_with_empty_axes=1))
