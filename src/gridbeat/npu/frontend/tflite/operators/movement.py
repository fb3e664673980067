"""Operators that reshape, reorder, repeat or pad one tensor."""

import numpy as np
import tflite

from gridbeat.npu.frontend.tflite.call import Call
from gridbeat.npu.frontend.tflite.registry import translates


@translates("RESHAPE", options="NewShape")
def _reshape(call: Call) -> None:
    shape = call.numbers(1) if call.has(1) and len(call.shape(1)) == 1 else call.option("NewShape")
    call.keep(call.reshaped(call.stored(0).name, shape))


@translates("SQUEEZE", options="SqueezeDims")
def _squeeze(call: Call) -> None:
    named = call.option("SqueezeDims")
    axes = [call.integers(call.option("SqueezeDims"))] if named else []
    call.keep(call.emit("Squeeze", call.stored(0).name, *axes))


@translates("EXPAND_DIMS")
def _expand_dims(call: Call) -> None:
    call.keep(call.emit("Unsqueeze", call.stored(0).name, call.integers(call.numbers(1).reshape(1))))


@translates("TRANSPOSE")
def _transpose(call: Call) -> None:
    call.keep(call.emit("Transpose", call.stored(0).name, perm=(call.numbers(1) % len(call.shape())).tolist()))


@translates("REVERSE_V2")
def _reverse(call: Call) -> None:
    result = call.stored(0).name
    for axis in call.numbers(1).ravel().tolist():
        call.require(-len(call.shape()) <= axis < len(call.shape()), "axes that its input has")
        result = call.emit("Gather", result, call.integers(np.arange(call.shape()[axis])[::-1]), axis=axis)
    call.keep(result)


@translates("TILE")
def _tile(call: Call) -> None:
    call.keep(call.emit("Tile", call.stored(0).name, call.integers(call.numbers(1))))


@translates("BROADCAST_TO", "FILL")
def _broadcast(call: Call) -> None:
    value, shape = (1, 0) if call.kind == "FILL" else (0, 1)
    call.keep(call.emit("Expand", call.stored(value).name, call.integers(call.numbers(shape))))


@translates("PAD", "PADV2")
def _pad(call: Call) -> None:
    call.require_one_scale(0, *[2] * call.has(2))
    fill = [call.reshaped(call.real(2), [])] if call.has(2) else []
    call.store(call.emit("Pad", call.real(), call.integers(call.numbers(1).T.ravel()), *fill))


@translates("MIRROR_PAD", options="Mode")
def _mirror_pad(call: Call) -> None:
    reflect = call.option("Mode") == tflite.MirrorPadMode.REFLECT
    result = call.stored(0).name
    for axis, (size, widths) in enumerate(zip(call.shape(), call.numbers(1), strict=True)):
        taken = np.pad(np.arange(size), widths, "reflect") if reflect else np.pad(np.arange(size), widths, "symmetric")
        result = call.emit("Gather", result, call.integers(taken), axis=axis)
    call.keep(result)


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", options="BlockSize")
def _blocks(call: Call) -> None:
    op = "DepthToSpace" if call.kind == "DEPTH_TO_SPACE" else "SpaceToDepth"
    call.keep(call.pixels(call.emit(op, call.planes(call.stored(0).name), blocksize=call.option("BlockSize"))))


@translates("SPACE_TO_BATCH_ND")
def _space_to_batch(call: Call) -> None:
    """With the reverse after it, this is how the converter writes a dilated convolution when the batch is open."""
    blocks, count = call.numbers(1), len(call.numbers(1))
    widths = np.pad(call.numbers(2), [(1, len(call.shape()) - 1 - count), (0, 0)])
    batch, *sizes = call.shape() + widths.sum(axis=1)
    coarse, rest = sizes[:count] // blocks, sizes[count:]
    padded = call.emit("Pad", call.real(), call.integers(widths.T.ravel()))
    split = call.reshaped(padded, [batch, *np.ravel([coarse, blocks], "F"), -1])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    call.store(call.reshaped(call.emit("Transpose", split, perm=order), [-1, *coarse, *rest]))


@translates("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> None:
    blocks, crops, count = call.numbers(1), call.numbers(2), len(call.numbers(1))
    coarse, rest = call.shape()[1 : count + 1], call.shape()[count + 1 :]
    split = call.reshaped(call.stored(0).name, [*blocks, call.shape()[0] // blocks.prod(), *coarse, -1])
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), 2 * count + 1]
    whole = call.reshaped(call.emit("Transpose", split, perm=order), [-1, *(blocks * coarse), *rest])
    bounds = crops[:, 0], blocks * coarse - crops[:, 1], range(1, count + 1)
    call.keep(call.emit("Slice", whole, *map(call.integers, bounds)))
