"""Each TFLite operator as ONNX nodes. The transposes to channels-first and back cost nothing: they are arrangements."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import tflite

from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.network import Node
from gridbeat.npu.frontend.onnx.rewrites import swapped
from gridbeat.npu.frontend.tflite.call import CLAMPS, Call
from gridbeat.npu.frontend.windows import sliding_of

OPERATORS: dict[str, Callable[[Call], None]] = {}


def _translates(*kinds: str) -> Callable[[Callable[[Call], None]], Callable[[Call], None]]:
    def register(translate: Callable[[Call], None]) -> Callable[[Call], None]:
        OPERATORS.update(dict.fromkeys(kinds, translate))
        return translate

    return register


def _planes(call: Call, value: str) -> str:
    return call.emit("Transpose", value, perm=[0, 3, 1, 2])


def _pixels(call: Call, value: str) -> str:
    return call.emit("Transpose", value, perm=[0, 2, 3, 1])


def _reshaped(call: Call, value: str, shape: object) -> str:
    return call.emit("Reshape", value, call.integers(shape))


def _window(call: Call) -> dict[str, object]:
    same = call.options.Padding() == tflite.Padding.SAME
    return {"strides": [call.options.StrideH(), call.options.StrideW()], "auto_pad": "SAME_UPPER" if same else "VALID"}


@_translates("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(call: Call) -> None:
    depthwise = call.kind == "DEPTHWISE_CONV_2D"
    weights = call.emit("Transpose", call.real(1), perm=[3, 0, 1, 2] if depthwise else [0, 3, 1, 2])
    dilations = [call.options.DilationHFactor(), call.options.DilationWFactor()]
    groups = call.shape()[3] // (1 if depthwise else call.shape(1)[3])
    operands = [_planes(call, call.real()), weights, *([call.bias(2)] if call.has(2) else [])]
    result = call.emit("Conv", *operands, group=groups, dilations=dilations, **_window(call))
    call.store(_pixels(call, call.activated(result)))


@_translates("TRANSPOSE_CONV")
def _transposed_convolution(call: Call) -> None:
    window, kernel, sizes = _window(call), call.shape(1)[1:3], tuple(call.numbers(0)[1:3].tolist())
    forward = sliding_of(window, sizes, kernel)
    full = (np.array(call.shape(2)[1:3]) - 1) * forward.stride + kernel
    after = (full - forward.before - sizes).tolist()
    weights = call.emit("Transpose", call.real(1), perm=[3, 0, 1, 2])
    operands = [_planes(call, call.real(2)), weights, *([call.bias(3, operand=2)] if call.has(3) else [])]
    pads, extra = [*forward.before, *(max(crop, 0) for crop in after)], [max(-crop, 0) for crop in after]
    result = call.emit("ConvTranspose", *operands, strides=forward.stride, pads=pads, output_padding=extra)
    call.store(_pixels(call, call.activated(result)))


@_translates("FULLY_CONNECTED")
def _dense(call: Call) -> None:
    keep = call.options and call.options.KeepNumDims()
    rows = call.real() if keep else _reshaped(call, call.real(), [-1, call.shape(1)[1]])
    result = call.emit("MatMul", rows, call.emit("Transpose", call.real(1), perm=[1, 0]))
    call.store(call.activated(call.emit("Add", result, call.bias(2)) if call.has(2) else result))


@_translates("BATCH_MATMUL")
def _product(call: Call) -> None:
    flips = enumerate((call.options.AdjX(), call.options.AdjY()))
    operands = [swapped(call.builder, call.real(at), call.name) if flip else call.real(at) for at, flip in flips]
    call.store(call.emit("MatMul", *operands))


@_translates("MAX_POOL_2D", "AVERAGE_POOL_2D")
def _pooling(call: Call) -> None:
    op = "MaxPool" if call.kind == "MAX_POOL_2D" else "AveragePool"
    window, kernel = _window(call), [call.options.FilterHeight(), call.options.FilterWidth()]
    sliding = sliding_of(window, call.shape()[1:3], kernel)
    pads = [*sliding.before, *sliding.after]
    result = call.emit(op, _planes(call, call.real()), kernel_shape=kernel, strides=sliding.stride, pads=pads)
    call.store(_pixels(call, call.activated(result)))


def _reduction(op: str, call: Call) -> None:
    axes = call.integers(np.unique(call.numbers(1) % len(call.shape())))
    call.store(call.emit(op, call.real(), axes, keepdims=int(bool(call.options and call.options.KeepDims()))))


def _arithmetic(op: str, call: Call) -> None:
    call.store(call.activated(call.emit(op, call.real(0), call.real(1))))


def _plain(op: str, call: Call) -> None:
    call.store(call.emit(op, *(call.real(index) for index in range(len(call.inputs)))))


@_translates(*CLAMPS)
def _clamp(call: Call) -> None:
    call.store(call.clamped(call.real(), *CLAMPS[call.kind]))


@_translates("LEAKY_RELU")
def _leaky(call: Call) -> None:
    call.store(call.emit("LeakyRelu", call.real(), alpha=call.options.Alpha()))


@_translates("GELU")
def _gelu(call: Call) -> None:
    approximate = "tanh" if call.options and call.options.Approximate() else "none"
    call.store(call.emit("Gelu", call.real(), approximate=approximate))


@_translates("SOFTMAX")
def _softmax(call: Call) -> None:
    beta = call.options.Beta()
    logits = call.real() if beta == 1 else call.emit("Mul", call.real(), call.builder.constant(beta, np.float32))
    call.store(call.emit("Softmax", logits, axis=-1))


@_translates("QUANTIZE", "DEQUANTIZE", "CAST")
def _conversion(call: Call) -> None:
    output = call.outputs[0]
    if call.kind == "CAST" or call.stored(0).dtype == "float16":
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(output.dtype))
        call.keep(call.emit("Cast", call.stored(0).name, to=element))
    else:
        call.store(call.real())


@_translates("SHAPE")
def _shape(call: Call) -> None:
    call.builder.constant(call.shape(), call.outputs[0].dtype, call.name)


@_translates("RESHAPE")
def _reshape(call: Call) -> None:
    shape = call.numbers(1) if call.has(1) and len(call.shape(1)) == 1 else call.options.NewShapeAsNumpy()
    call.keep(_reshaped(call, call.stored(0).name, shape))


@_translates("SQUEEZE")
def _squeeze(call: Call) -> None:
    named = call.options and call.options.SqueezeDimsLength()
    axes = [call.integers(call.options.SqueezeDimsAsNumpy())] if named else []
    call.keep(call.emit("Squeeze", call.stored(0).name, *axes))


@_translates("EXPAND_DIMS")
def _expand_dims(call: Call) -> None:
    call.keep(call.emit("Unsqueeze", call.stored(0).name, call.integers(call.numbers(1).reshape(1))))


@_translates("TRANSPOSE")
def _transpose(call: Call) -> None:
    call.keep(call.emit("Transpose", call.stored(0).name, perm=(call.numbers(1) % len(call.shape())).tolist()))


@_translates("CONCATENATION")
def _concatenation(call: Call) -> None:
    parts = [call.real(index) for index in range(len(call.inputs))]
    call.store(call.activated(call.emit("Concat", *parts, axis=call.options.Axis())))


@_translates("PACK")
def _pack(call: Call) -> None:
    axis = call.options.Axis() if call.options else 0
    parts = [call.emit("Unsqueeze", call.real(index), call.integers([axis])) for index in range(len(call.inputs))]
    call.store(call.emit("Concat", *parts, axis=axis))


@_translates("UNPACK")
def _unpack(call: Call) -> None:
    for index in range(len(call.outputs)):
        call.keep(call.emit("Gather", call.stored(0).name, call.integers(index), axis=call.options.Axis()), index)


@_translates("SPLIT", "SPLIT_V")
def _split(call: Call) -> None:
    data, axis = (1, call.numbers(0).item()) if call.kind == "SPLIT" else (0, call.numbers(2).item())
    total, count = call.shape(data)[axis], len(call.outputs)
    sizes = np.full(count, total // count) if call.kind == "SPLIT" else call.numbers(1)
    sizes = np.where(sizes < 0, total - sizes.sum() - 1, sizes)
    inputs, outputs = [call.stored(data).name, call.integers(sizes)], [output.name for output in call.outputs]
    call.builder.add(Node(onnx.helper.make_node("Split", inputs, outputs, call.name, axis=axis)))


@_translates("SLICE")
def _slice(call: Call) -> None:
    starts, sizes = call.numbers(1), call.numbers(2)
    ends = np.where(sizes < 0, call.shape(), starts + sizes)
    call.keep(call.emit("Slice", call.stored(0).name, call.integers(starts), call.integers(ends)))


@_translates("STRIDED_SLICE")
def _strided_slice(call: Call) -> None:
    options, entries = call.options, zip(*(call.numbers(index).tolist() for index in (1, 2, 3)), strict=True)
    specified = len(call.numbers(1)) - options.NewAxisMask().bit_count()
    result, axis = call.stored(0).name, 0
    for bit, (start, stop, step) in enumerate(entries):
        if options.EllipsisMask() >> bit & 1:
            axis += len(call.shape()) - specified + 1
        elif options.NewAxisMask() >> bit & 1:
            result, axis = call.emit("Unsqueeze", result, call.integers([axis])), axis + 1
        elif options.ShrinkAxisMask() >> bit & 1:
            index = 0 if options.BeginMask() >> bit & 1 else start
            result = call.emit("Gather", result, call.integers(index), axis=axis)
        else:
            stop += start if options.Offset() else 0
            first = None if options.BeginMask() >> bit & 1 else start
            last = None if options.EndMask() >> bit & 1 else stop
            taken = np.arange(call.builder.values[result].shape[axis])[first:last:step]
            result, axis = call.emit("Gather", result, call.integers(taken), axis=axis), axis + 1
    call.keep(result)


@_translates("GATHER")
def _gather(call: Call) -> None:
    if call.options.BatchDims():
        call.refuse("has batch dimensions")
    call.keep(call.emit("Gather", call.stored(0).name, call.integers(call.numbers(1)), axis=call.options.Axis()))


@_translates("TILE")
def _tile(call: Call) -> None:
    call.keep(call.emit("Tile", call.stored(0).name, call.integers(call.numbers(1))))


@_translates("PAD", "PADV2")
def _pad(call: Call) -> None:
    fill = [_reshaped(call, call.real(2), [])] if call.has(2) else []
    call.store(call.emit("Pad", call.real(), call.integers(call.numbers(1).T.ravel()), *fill))


@_translates("MIRROR_PAD")
def _mirror_pad(call: Call) -> None:
    reflect = not call.options or call.options.Mode() == tflite.MirrorPadMode.REFLECT
    result = call.stored(0).name
    for axis, (size, widths) in enumerate(zip(call.shape(), call.numbers(1), strict=True)):
        taken = np.pad(np.arange(size), widths, "reflect") if reflect else np.pad(np.arange(size), widths, "symmetric")
        result = call.emit("Gather", result, call.integers(taken), axis=axis)
    call.keep(result)


@_translates("RESIZE_NEAREST_NEIGHBOR")
def _resize(call: Call) -> None:
    corners, centres = (call.options.AlignCorners(), call.options.HalfPixelCenters()) if call.options else (0, 0)
    result, sizes = call.stored(0).name, call.numbers(1).tolist()
    limits.check_shape(call.name, (call.shape()[0], *sizes, call.shape()[3]), limits.ACTIVATION_VALUES)
    for axis, (old, new) in enumerate(zip(call.shape()[1:3], sizes, strict=True), 1):
        step = np.float32(old - 1) / np.float32(new - 1) if corners and new > 1 else np.float32(old) / np.float32(new)
        taken = np.floor((np.arange(new, dtype=np.float32) + 0.5 * centres) * step + 0.5 * corners)
        result = call.emit("Gather", result, call.integers(np.minimum(taken, old - 1)), axis=axis)
    call.keep(result)


@_translates("SPACE_TO_BATCH_ND")
def _space_to_batch(call: Call) -> None:
    """With the reverse after it, this is how the converter writes a dilated convolution when the batch is open."""
    blocks, count = call.numbers(1), len(call.numbers(1))
    widths = np.pad(call.numbers(2), [(1, len(call.shape()) - 1 - count), (0, 0)])
    batch, *sizes = call.shape() + widths.sum(axis=1)
    coarse, rest = sizes[:count] // blocks, sizes[count:]
    padded = call.emit("Pad", call.real(), call.integers(widths.T.ravel()))
    split = _reshaped(call, padded, [batch, *np.ravel([coarse, blocks], "F"), -1])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    call.store(_reshaped(call, call.emit("Transpose", split, perm=order), [-1, *coarse, *rest]))


@_translates("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> None:
    blocks, crops, count = call.numbers(1), call.numbers(2), len(call.numbers(1))
    coarse, rest = call.shape()[1 : count + 1], call.shape()[count + 1 :]
    split = _reshaped(call, call.stored(0).name, [*blocks, call.shape()[0] // blocks.prod(), *coarse, -1])
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), 2 * count + 1]
    whole = _reshaped(call, call.emit("Transpose", split, perm=order), [-1, *(blocks * coarse), *rest])
    bounds = crops[:, 0], blocks * coarse - crops[:, 1], range(1, count + 1)
    call.keep(call.emit("Slice", whole, *map(call.integers, bounds)))


@_translates("BROADCAST_TO", "FILL")
def _broadcast(call: Call) -> None:
    value, shape = (1, 0) if call.kind == "FILL" else (0, 1)
    call.keep(call.emit("Expand", call.stored(value).name, call.integers(call.numbers(shape))))


def _blocks(op: str, call: Call) -> None:
    call.keep(_pixels(call, call.emit(op, _planes(call, call.stored(0).name), blocksize=call.options.BlockSize())))


_FAMILIES: dict[Callable[[str, Call], None], dict[str, str]] = {
    _reduction: {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax"},
    _arithmetic: {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"},
    _blocks: {"DEPTH_TO_SPACE": "DepthToSpace", "SPACE_TO_DEPTH": "SpaceToDepth"},
    _plain: {
        "LOGISTIC": "Sigmoid",
        "TANH": "Tanh",
        "ELU": "Elu",
        "HARD_SWISH": "HardSwish",
        "PRELU": "PRelu",
        "MAXIMUM": "Max",
        "MINIMUM": "Min",
        "ABS": "Abs",
        "NEG": "Neg",
        "ADD_N": "Sum",
    },
}
OPERATORS |= {kind: partial(family, op) for family, ops in _FAMILIES.items() for kind, op in ops.items()}


SHAPE_ARITHMETIC: dict[str, Callable[..., object]] = {
    "REDUCE_PROD": lambda call, x, axes: np.prod(x, tuple(axes.flat), keepdims=bool(call.options.KeepDims())),
    "BROADCAST_ARGS": lambda call, *shapes: np.broadcast_shapes(*map(tuple, shapes)),
    "FLOOR_DIV": lambda call, a, b: a // b,
    "FLOOR_MOD": lambda call, a, b: a % b,
}
"""The converter leaves these in a model whose batch is open. They are worked out when the file is read."""


@_translates(*SHAPE_ARITHMETIC)
def _shape_arithmetic(call: Call) -> None:
    result = SHAPE_ARITHMETIC[call.kind](call, *map(call.numbers, range(len(call.inputs))))
    call.builder.constant(result, call.outputs[0].dtype, call.name)
