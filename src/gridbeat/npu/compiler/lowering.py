"""Each operation of the graph as jobs."""

from dataclasses import replace

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.compiler.columns import lower as columns
from gridbeat.npu.compiler.columns.nest import ColumnNest
from gridbeat.npu.compiler.columns.plan import Planned
from gridbeat.npu.compiler.columns.softmax import softmax_job
from gridbeat.npu.compiler.columns.swap import swap_job
from gridbeat.npu.compiler.context import Context
from gridbeat.npu.compiler.job import Job
from gridbeat.npu.compiler.options import Options
from gridbeat.npu.compiler.product import lower as products
from gridbeat.npu.graph import Conv, Copy, MatMul, Operation, Pointwise, Pool, Requantise, Softmax, Swap, Window
from gridbeat.npu.machine.geometry import Geometry


def is_depthwise(operation: Operation) -> bool:
    return isinstance(operation, Conv) and operation.groups == operation.input.channels > 1


def expand(operation: Operation, geometry: Geometry, options: Options) -> tuple[Operation, ...]:
    """A column's chain has one filter, so a depth multiplier first gives each filter its own copy of its channel."""
    if not (isinstance(operation, Conv) and is_depthwise(operation)):
        return (operation,)
    if not geometry.chains and options.depthwise in ("interleaved", "spaced"):
        raise InputError(f"depthwise is {options.depthwise}, which needs chains, but the chip has npu.chains = false")
    conv, filters = operation, operation.output.channels
    if filters == conv.groups or options.depthwise == "dense" or not geometry.chains:
        return (conv,)
    taps = conv.window.kernel[0] * conv.window.kernel[1]
    product_cycles = min(conv.groups, geometry.slot_channels) / geometry.rows
    # For each filter: a copy, and then a chain, take a cycle or more for every input pixel.
    chained = conv.input.pixels * (max(product_cycles, 1) + 1.5)
    if options.depthwise is None and conv.output.pixels * max(taps * product_cycles, 1) < chained:
        return (conv,)
    copies = replace(conv.input, name=f"{conv.output.name}/copies", shape=(*conv.input.shape[:3], filters))
    unchanged = Requantise(zero_point=conv.input.zero_point)
    repeat = Conv(conv.input, copies, Window(), np.ones((filters, 1, 1, 1), np.int8), unchanged, conv.groups)
    return repeat, replace(conv, input=copies, groups=filters)


def _written(planned: list[Planned]) -> list[Job]:
    return [ColumnNest(each).write() for each in planned]


def _conv_jobs(conv: Conv, context: Context) -> list[Job]:
    mode = context.options.depthwise
    if not (is_depthwise(conv) and conv.groups == conv.output.channels and context.geometry.chains) or mode == "dense":
        return products.conv_jobs(conv, context, products.map_conv(conv, context))
    chains = columns.plan_chains(conv, context, interleaved=mode != "spaced")
    cycles, g = sum(planned.cycles for planned in chains), context.geometry
    products_each = conv.window.kernel[0] * conv.window.kernel[1] * min(conv.groups, g.slot_channels)
    least_dense = conv.output.pixels * conv.groups * products_each // (g.processors * g.rows * g.cols)
    if mode is None and least_dense < cycles:
        dense = products.map_conv(conv, context)
        if dense and sum(mapped.plan.cycles for mapped in dense) < cycles:
            return products.conv_jobs(conv, context, dense)
    return _written(chains)


def lower(operation: Operation, context: Context) -> list[Job]:
    match operation:
        case Conv():
            return _conv_jobs(operation, context)
        case MatMul():
            return products.matmul_jobs(operation, context)
        case Pool():
            return _written(columns.plan_pool(operation, context))
        case Pointwise():
            return _written(columns.plan_pointwise(operation, context))
        case Copy():
            return _written(columns.plan_copy(operation, context))
        case Softmax():
            return [softmax_job(operation, context)]
        case Swap():
            return [swap_job(operation, context)]
    raise TypeError(f"the chip has no instruction for {type(operation).__name__}")
