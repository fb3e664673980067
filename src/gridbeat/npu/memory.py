"""What to blame when this computer's memory runs out while a chip is compiled for or simulated."""

import math

from gridbeat.chip import Chip
from gridbeat.npu.graph import ChipSegment, Graph


def largest_need(graph: Graph, chip: Chip) -> str:
    npu, memory = chip.npu, chip.memory
    arrays = npu.processors * (npu.rows * memory.row_kib + npu.cols * (memory.column_kib + memory.accumulator_kib))
    on_chip = (arrays + memory.buffer_kib) << 10
    tensors = sum(
        math.prod(operation.output.shape)
        for segment in graph.segments
        if isinstance(segment, ChipSegment)
        for layer in segment.layers
        for operation in layer.operations
    )
    if on_chip > tensors:
        keys = "memory.buffer_kib" if memory.buffer_kib > arrays else "npu.processors, npu.rows or npu.cols"
        return f"for the simulated chip, whose memories hold {on_chip / 2**20:,.0f} MiB; lower {keys}"
    cure = "lower --batch" if graph.batch > 1 else "give it a smaller input, or cut it with --until"
    return f"for the model, whose tensors hold {tensors / 2**20:,.0f} MiB a batch; {cure}"
