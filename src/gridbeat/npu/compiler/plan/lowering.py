"""Each task as jobs."""

from dataclasses import replace

from gridbeat.npu.compiler.nest import Job
from gridbeat.npu.compiler.plan.columns import lower as columns
from gridbeat.npu.compiler.plan.columns.nest import column_job
from gridbeat.npu.compiler.plan.columns.tiling import Tiled
from gridbeat.npu.compiler.plan.context import Context
from gridbeat.npu.compiler.plan.depthwise import may_chain
from gridbeat.npu.compiler.plan.product import lower as products
from gridbeat.npu.compiler.plan.softmax import softmax_job
from gridbeat.npu.compiler.plan.tasks import Addition
from gridbeat.npu.compiler.plan.transpose import transpose_job
from gridbeat.npu.graph import Conv, Copy, MatMul, Operation, Pointwise, Pool, Softmax, Swap


def _column_jobs(parts: list[Tiled], context: Context) -> list[Job]:
    return [column_job(part, context) for part in parts]


def _conv_jobs(conv: Conv, context: Context) -> list[Job]:
    mode, g = context.options.depthwise, context.geometry
    if not may_chain(conv, g, context.options):
        return products.conv_jobs(conv, context, products.map_conv(conv, context))
    chains = columns.tile_chains(conv, context, interleaved=mode != "spaced")
    cycles = sum(part.cycles for part in chains)
    products_each = conv.window.kernel[0] * conv.window.kernel[1] * min(conv.groups, g.slot_channels)
    least_dense = conv.output.pixels * conv.groups * products_each // (g.processors * g.rows * g.cols)
    if mode is None and least_dense < cycles:
        dense = products.map_conv(conv, context)
        if dense and sum(mapped.plan.cycles for mapped in dense) < cycles:
            return products.conv_jobs(conv, context, dense)
    return _column_jobs(chains, context)


def _conv_and_add_jobs(conv: Conv, addition: Addition, context: Context) -> list[Job]:
    """The add runs in the store engine, beside the array, where that is quicker than a job of its own."""
    add = addition.operation
    if conv.groups == 1 and (folded := products.map_conv_with_add(conv, add, context)):
        return products.conv_jobs(conv, context, folded, addition)
    in_place = {**context.layouts, add.terms[0].input.name: context.target}
    adding = replace(context, layer=addition.layer, layouts=in_place)
    return [*_conv_jobs(conv, replace(context, table=None)), *lower(add, None, adding)]


def lower(operation: Operation, addition: Addition | None, context: Context) -> list[Job]:
    match operation:
        case Conv():
            return _conv_and_add_jobs(operation, addition, context) if addition else _conv_jobs(operation, context)
        case MatMul():
            return products.matmul_jobs(operation, context)
        case Pool():
            return _column_jobs(columns.tile_pool(operation, context), context)
        case Pointwise():
            return _column_jobs(columns.tile_pointwise(operation, context), context)
        case Copy():
            return _column_jobs(columns.tile_copy(operation, context), context)
        case Softmax():
            return [softmax_job(operation, context)]
        case Swap():
            return [transpose_job(operation, context)]
    raise TypeError(f"no job runs {type(operation).__name__}")
