"""Operators that join tensors, or take parts of one."""

import numpy as np
import onnx

from gridbeat.npu.frontend.network import Node, Unsupported
from gridbeat.npu.frontend.tflite.call import Call
from gridbeat.npu.frontend.tflite.registry import translates


@translates("CONCATENATION", options="Axis")
def _concatenation(call: Call) -> None:
    call.require_one_scale(*range(len(call.inputs)))
    parts = [call.real(index) for index in range(len(call.inputs))]
    if call.option("Axis") == 0:
        return _stack(call, [inner for part in parts for inner in call.stacks.get(part, [part])])
    call.store(call.emit("Concat", *parts, axis=call.option("Axis")))


def _stack(call: Call, parts: list[str]) -> None:
    """A loop stores each result by slicing the earlier ones and joining them again. Knowing the parts saves that."""
    call.store(call.emit("Concat", *parts, axis=0))
    if call.outputs[0].tensor.dtype == "float32":
        call.stacks[call.name] = parts


def _parts_between(call: Call, start: int, stop: int) -> list[str] | None:
    """Of a stack, if no part but a constant has to be cut."""
    found = []
    for part in call.stacks[call.stored(0).name]:
        size, known = call.builder.values[part].shape[0], call.builder.array(part)
        if start < size and stop > 0 and size:
            whole = start <= 0 and stop >= size
            if not whole and known is None:
                return None
            found.append(part if whole or known is None else call.builder.constant(known[max(start, 0) : stop]))
        start, stop = start - size, stop - size
    return found


@translates("PACK", options="Axis ValuesCount")
def _pack(call: Call) -> None:
    call.require_one_scale(*range(len(call.inputs)))
    axis = call.option("Axis")
    parts = [call.emit("Unsqueeze", call.real(index), call.integers([axis])) for index in range(len(call.inputs))]
    call.store(call.emit("Concat", *parts, axis=axis))


@translates("UNPACK", options="Axis Num")
def _unpack(call: Call) -> None:
    for index in range(len(call.outputs)):
        call.keep(call.emit("Gather", call.stored(0).name, call.integers(index), axis=call.option("Axis")), index)


@translates("SPLIT", "SPLIT_V", options="NumSplits")
def _split(call: Call) -> None:
    data, axis = (1, call.numbers(0).item()) if call.kind == "SPLIT" else (0, call.numbers(2).item())
    total, count = call.shape(data)[axis], len(call.outputs)
    sizes = np.full(count, total // count) if call.kind == "SPLIT" else call.numbers(1)
    sizes = np.where(sizes < 0, total - sizes.sum() - 1, sizes)
    inputs, outputs = [call.stored(data).name, call.integers(sizes)], [output.name for output in call.outputs]
    call.builder.add(Node(onnx.helper.make_node("Split", inputs, outputs, call.name, axis=axis)))


@translates("SLICE")
def _slice(call: Call) -> None:
    starts, sizes = call.numbers(1), call.numbers(2)
    call.require(starts.shape == sizes.shape == (len(call.shape()),), "a start and a size for each axis")
    ends = np.where(sizes < 0, call.shape(), starts + sizes)
    if (ends <= starts).any():
        call.builder.constant(np.empty(np.maximum(ends - starts, 0)), call.outputs[0].tensor.dtype, call.name)
        return None
    rows_only = call.stored(0).name in call.stacks and not starts[1:].any() and tuple(ends[1:]) == call.shape()[1:]
    if rows_only and (parts := _parts_between(call, starts[0], ends[0])):
        return _stack(call, parts)
    call.keep(call.emit("Slice", call.stored(0).name, call.integers(starts), call.integers(ends)))


@translates("STRIDED_SLICE", options="BeginMask EndMask EllipsisMask NewAxisMask ShrinkAxisMask Offset")
def _strided_slice(call: Call) -> None:
    entries = zip(*(call.numbers(index).tolist() for index in (1, 2, 3)), strict=True)
    specified = len(call.numbers(1)) - call.option("NewAxisMask").bit_count()
    result, axis = call.stored(0).name, 0
    for bit, (start, stop, step) in enumerate(entries):
        if call.option("EllipsisMask") >> bit & 1:
            axis += len(call.shape()) - specified + 1
        elif call.option("NewAxisMask") >> bit & 1:
            result, axis = call.emit("Unsqueeze", result, call.integers([axis])), axis + 1
        elif call.option("ShrinkAxisMask") >> bit & 1:
            if step < 0:
                raise Unsupported("it removes an axis that it reads backwards")
            index = 0 if call.option("BeginMask") >> bit & 1 else start
            result = call.emit("Gather", result, call.integers(index), axis=axis)
        else:
            stop += start if call.option("Offset") else 0
            first = None if call.option("BeginMask") >> bit & 1 else start
            last = None if call.option("EndMask") >> bit & 1 else stop
            taken = np.arange(call.builder.values[result].shape[axis])[first:last:step]
            result, axis = call.emit("Gather", result, call.integers(taken), axis=axis), axis + 1
    call.keep(result)


@translates("GATHER", options="Axis")
def _gather(call: Call) -> None:
    call.keep(call.emit("Gather", call.stored(0).name, call.integers(call.numbers(1)), axis=call.option("Axis")))
