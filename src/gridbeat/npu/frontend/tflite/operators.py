"""Each TFLite operator as ONNX nodes. The transposes to channels-first and back cost nothing: they are arrangements."""

from collections.abc import Callable

import numpy as np
import onnx
import tflite

from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.network import Node, Unsupported, phases_of
from gridbeat.npu.frontend.onnx.rewrites import swapped
from gridbeat.npu.frontend.tflite import kernels
from gridbeat.npu.frontend.tflite.call import CLAMPS, Call
from gridbeat.npu.frontend.tflite.registry import translates
from gridbeat.npu.frontend.windows import sliding_of

WINDOW = "Padding StrideH StrideW FusedActivationFunction"


def _planes(call: Call, value: str) -> str:
    return call.emit("Transpose", value, perm=[0, 3, 1, 2])


def _pixels(call: Call, value: str) -> str:
    return call.emit("Transpose", value, perm=[0, 2, 3, 1])


def _reshaped(call: Call, value: str, shape: object) -> str:
    return call.emit("Reshape", value, call.integers(shape))


def _window(call: Call) -> dict[str, object]:
    call.require(min(call.option("StrideH"), call.option("StrideW")) > 0, "strides above zero")
    same = call.option("Padding") == tflite.Padding.SAME
    return {"strides": [call.option("StrideH"), call.option("StrideW")], "auto_pad": "SAME_UPPER" if same else "VALID"}


@translates(
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    options=f"{WINDOW} DilationHFactor DilationWFactor DepthMultiplier QuantizedBiasType",
)
def _convolution(call: Call) -> None:
    channels, depth = call.shape(0, rank=4)[3], call.shape(1, rank=4)[3]
    depthwise = call.kind == "DEPTHWISE_CONV_2D"
    weights = call.emit("Transpose", call.weights(1), perm=[3, 0, 1, 2] if depthwise else [0, 3, 1, 2])
    dilations = [call.option("DilationHFactor") or 1, call.option("DilationWFactor") or 1]
    groups = channels if depthwise else channels // depth
    operands = [_planes(call, call.real()), weights, *([call.bias(2)] if call.has(2) else [])]
    result = call.emit("Conv", *operands, group=groups, dilations=dilations, **_window(call))
    call.store(_pixels(call, call.activated(result)))


@translates("TRANSPOSE_CONV", options=f"{WINDOW} QuantizedBiasType")
def _transposed_convolution(call: Call) -> None:
    window, kernel, sizes = _window(call), call.shape(1, rank=4)[1:3], tuple(call.numbers(0)[1:3].tolist())
    call.require(len(sizes) == 2, "an output shape")
    forward = sliding_of(window, sizes, kernel)
    full = (np.array(call.shape(2, rank=4)[1:3]) - 1) * forward.stride + kernel
    after = (full - forward.before - sizes).tolist()
    weights = call.emit("Transpose", call.weights(1, operand=2), perm=[3, 0, 1, 2])
    operands = [_planes(call, call.real(2)), weights, *([call.bias(3, operand=2)] if call.has(3) else [])]
    pads, extra = [*forward.before, *(max(crop, 0) for crop in after)], [max(-crop, 0) for crop in after]
    result = call.emit("ConvTranspose", *operands, strides=forward.stride, pads=pads, output_padding=extra)
    call.store(_pixels(call, call.activated(result)))


@translates("FULLY_CONNECTED", options="FusedActivationFunction KeepNumDims AsymmetricQuantizeInputs QuantizedBiasType")
def _dense(call: Call) -> None:
    keep = call.option("KeepNumDims")
    rows = call.real() if keep else _reshaped(call, call.real(), [-1, call.shape(1, rank=2)[1]])
    result = call.emit("MatMul", rows, call.emit("Transpose", call.weights(1), perm=[1, 0]))
    call.store(call.activated(call.emit("Add", result, call.bias(2)) if call.has(2) else result))


@translates("BATCH_MATMUL", options="AdjX AdjY AsymmetricQuantizeInputs")
def _product(call: Call) -> None:
    flips = enumerate((call.option("AdjX"), call.option("AdjY")))
    operands = [swapped(call.builder, call.real(at), call.name) if flip else call.real(at) for at, flip in flips]
    call.store(call.emit("MatMul", *operands))


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D", options=f"{WINDOW} FilterHeight FilterWidth")
def _pooling(call: Call) -> None:
    _require_one_scale(call, 0)
    op = "MaxPool" if call.kind == "MAX_POOL_2D" else "AveragePool"
    window, kernel = _window(call), [call.option("FilterHeight"), call.option("FilterWidth")]
    sliding = sliding_of(window, call.shape(rank=4)[1:3], kernel)
    pads = [*sliding.before, *sliding.after]
    result = call.emit(op, _planes(call, call.real()), kernel_shape=kernel, strides=sliding.stride, pads=pads)
    call.store(_pixels(call, call.activated(result)))


REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax"}
ARITHMETIC = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "NEG": "Neg", "ADD_N": "Sum"}


@translates(*REDUCTIONS, options="KeepDims")
def _reduction(call: Call) -> None:
    axes = call.integers(np.unique(call.numbers(1) % max(len(call.shape()), 1)))
    keep = int(call.option("KeepDims"))
    call.store(call.emit(REDUCTIONS[call.kind], call.real(), axes, keepdims=keep, noop_with_empty_axes=1))


@translates(*ARITHMETIC, options="FusedActivationFunction PotScaleInt16")
def _arithmetic(call: Call) -> None:
    if call.kind == "DIV" and call.is_quantised():
        raise Unsupported("it divides integers")
    call.store(call.activated(call.emit(ARITHMETIC[call.kind], *map(call.real, range(len(call.inputs))))))


@translates("MAXIMUM", "MINIMUM")
def _extreme(call: Call) -> None:
    _require_one_scale(call, 0, 1)
    call.store(call.emit("Max" if call.kind == "MAXIMUM" else "Min", call.real(0), call.real(1)))


def _require_one_scale(call: Call, *indices: int) -> None:
    """For kernels that work on the codes alone, or have a rounding of their own for the case."""
    ends = call.outputs[0], *map(call.stored, indices)
    if call.is_quantised() and len({call.quantisation(end) for end in ends if end.tensor.scale is not None}) > 1:
        raise Unsupported("its inputs and output differ in scale")


@translates(*CLAMPS)
def _clamp(call: Call) -> None:
    call.store(call.clamped(call.real(), *CLAMPS[call.kind]))


FUNCTIONS = {
    "LOGISTIC": ("Sigmoid", kernels.logistic),
    "TANH": ("Tanh", kernels.tanh),
    "ELU": ("Elu", kernels.elu),
    "HARD_SWISH": ("HardSwish", kernels.hard_swish),
    "ABS": ("Abs", kernels.absolute),
}


def _function(call: Call, result: str, table: kernels.Table) -> None:
    if call.is_quantised():
        call.builder.network.tables[result] = table(*map(call.quantisation, (call.stored(0), call.outputs[0])))
    call.store(result)


@translates(*FUNCTIONS)
def _plain_function(call: Call) -> None:
    op, table = FUNCTIONS[call.kind]
    _function(call, call.emit(op, call.real()), table)


@translates("LEAKY_RELU", options="Alpha")
def _leaky(call: Call) -> None:
    alpha = float(call.option("Alpha"))
    _function(call, call.emit("LeakyRelu", call.real(), alpha=alpha), kernels.leaky(alpha))


@translates("GELU", options="Approximate")
def _gelu(call: Call) -> None:
    approximate, table = ("tanh", kernels.gelu_by_tanh) if call.option("Approximate") else ("none", kernels.gelu)
    _function(call, call.emit("Gelu", call.real(), approximate=approximate), table)


@translates("PRELU")
def _prelu(call: Call) -> None:
    if not call.is_quantised() or call.stored(1).tensor.scale is None:
        return call.store(call.emit("PRelu", call.real(), call.real(1)))
    source, slope, target = map(call.quantisation, (call.stored(0), call.stored(1), call.outputs[0]))
    result = call.emit("PRelu", call.real(), call.real(1))
    if (codes := call.builder.array(call.stored(1).name)) is not None and codes.size == 1:
        steps = codes.item() - 128 * (codes.dtype == np.uint8) - slope.zero_point
        return _function(call, result, kernels.leaky(slope.scale, steps))
    if not 2**-19 < source.scale * slope.scale / target.scale < 1 / 4:
        raise Unsupported("its slopes are too coarse or too fine beside its output")
    call.store(result)


@translates("SOFTMAX", options="Beta")
def _softmax(call: Call) -> None:
    beta = call.option("Beta")
    logits = call.real() if beta == 1 else call.emit("Mul", call.real(), call.builder.constant(beta, np.float32))
    call.store(call.emit("Softmax", logits, axis=-1))


@translates("QUANTIZE", "DEQUANTIZE", "CAST", options="InDataType OutDataType")
def _conversion(call: Call) -> None:
    output = call.outputs[0]
    if call.kind == "CAST" or call.stored(0).tensor.dtype == "float16":
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(output.tensor.dtype))
        call.keep(call.emit("Cast", call.stored(0).name, to=element))
    else:
        call.store(call.real())


@translates("SHAPE", options="OutType")
def _shape(call: Call) -> None:
    call.builder.constant(call.shape(), call.outputs[0].tensor.dtype, call.name)


@translates("RESHAPE", options="NewShape")
def _reshape(call: Call) -> None:
    shape = call.numbers(1) if call.has(1) and len(call.shape(1)) == 1 else call.option("NewShape")
    call.keep(_reshaped(call, call.stored(0).name, shape))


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


@translates("CONCATENATION", options="Axis")
def _concatenation(call: Call) -> None:
    _require_one_scale(call, *range(len(call.inputs)))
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
    _require_one_scale(call, *range(len(call.inputs)))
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


@translates("TILE")
def _tile(call: Call) -> None:
    call.keep(call.emit("Tile", call.stored(0).name, call.integers(call.numbers(1))))


@translates("PAD", "PADV2")
def _pad(call: Call) -> None:
    _require_one_scale(call, 0, *[2] * call.has(2))
    fill = [_reshaped(call, call.real(2), [])] if call.has(2) else []
    call.store(call.emit("Pad", call.real(), call.integers(call.numbers(1).T.ravel()), *fill))


@translates("MIRROR_PAD", options="Mode")
def _mirror_pad(call: Call) -> None:
    reflect = call.option("Mode") == tflite.MirrorPadMode.REFLECT
    result = call.stored(0).name
    for axis, (size, widths) in enumerate(zip(call.shape(), call.numbers(1), strict=True)):
        taken = np.pad(np.arange(size), widths, "reflect") if reflect else np.pad(np.arange(size), widths, "symmetric")
        result = call.emit("Gather", result, call.integers(taken), axis=axis)
    call.keep(result)


@translates("RESIZE_NEAREST_NEIGHBOR", options="AlignCorners HalfPixelCenters")
def _resize(call: Call) -> None:
    corners, centres = (call.option("AlignCorners"), call.option("HalfPixelCenters"))
    result, sizes = call.stored(0).name, call.numbers(1).tolist()
    limits.check_shape(call.name, (call.shape()[0], *sizes, call.shape()[3]), limits.ACTIVATION_VALUES)
    for axis, (old, new) in enumerate(zip(call.shape()[1:3], sizes, strict=True), 1):
        step = np.float32(old - 1) / np.float32(new - 1) if corners and new > 1 else np.float32(old) / np.float32(new)
        taken = np.floor((np.arange(new, dtype=np.float32) + 0.5 * centres) * step + 0.5 * corners)
        result = call.emit("Gather", result, call.integers(np.minimum(taken, old - 1)), axis=axis)
    call.keep(result)


@translates("RESIZE_BILINEAR", options="AlignCorners HalfPixelCenters")
def _bilinear(call: Call) -> None:
    corners, centres = call.option("AlignCorners"), call.option("HalfPixelCenters")
    (batch, *old, channels), new = call.shape(rank=4), call.numbers(1).ravel().tolist()
    call.require(len(new) == 2 and min(new) > 0 and not (corners and centres), "two sizes, and one way to align them")
    _require_one_scale(call, 0)
    transform = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    operands = _planes(call, call.real()), "", "", call.integers([batch, channels, *new])
    result = call.emit("Resize", *operands, mode="linear", coordinate_transformation_mode=transform)
    if call.is_quantised():
        dtype = call.stored(0).tensor.dtype
        blends = [kernels.bilinear(2 + at, old[at], new[at], corners, centres, dtype) for at in (0, 1)]
        known = call.builder.network.blends[result] = tuple(filter(None, blends)) if all(blends) else ()
        if not call.strict and not (known and phases_of(known) <= limits.EXACT_PHASES):
            raise Unsupported("at these sizes the chip cannot round as LiteRT does")
    call.store(_pixels(call, result))


@translates("SPACE_TO_BATCH_ND")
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


@translates("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> None:
    blocks, crops, count = call.numbers(1), call.numbers(2), len(call.numbers(1))
    coarse, rest = call.shape()[1 : count + 1], call.shape()[count + 1 :]
    split = _reshaped(call, call.stored(0).name, [*blocks, call.shape()[0] // blocks.prod(), *coarse, -1])
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), 2 * count + 1]
    whole = _reshaped(call, call.emit("Transpose", split, perm=order), [-1, *(blocks * coarse), *rest])
    bounds = crops[:, 0], blocks * coarse - crops[:, 1], range(1, count + 1)
    call.keep(call.emit("Slice", whole, *map(call.integers, bounds)))


@translates("BROADCAST_TO", "FILL")
def _broadcast(call: Call) -> None:
    value, shape = (1, 0) if call.kind == "FILL" else (0, 1)
    call.keep(call.emit("Expand", call.stored(value).name, call.integers(call.numbers(shape))))


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", options="BlockSize")
def _blocks(call: Call) -> None:
    op = "DepthToSpace" if call.kind == "DEPTH_TO_SPACE" else "SpaceToDepth"
    call.keep(_pixels(call, call.emit(op, _planes(call, call.stored(0).name), blocksize=call.option("BlockSize"))))


@translates("REVERSE_V2")
def _reverse(call: Call) -> None:
    result = call.stored(0).name
    for axis in call.numbers(1).ravel().tolist():
        call.require(-len(call.shape()) <= axis < len(call.shape()), "axes that its input has")
        result = call.emit("Gather", result, call.integers(np.arange(call.shape()[axis])[::-1]), axis=axis)
    call.keep(result)


SHAPE_ARITHMETIC: dict[str, Callable[..., object]] = {
    "REDUCE_PROD": lambda call, x, axes: np.prod(x, tuple(axes.flat), keepdims=bool(call.option("KeepDims"))),
    "BROADCAST_ARGS": lambda call, *shapes: np.broadcast_shapes(*map(tuple, shapes)),
    "FLOOR_DIV": lambda call, a, b: a // b,
    "FLOOR_MOD": lambda call, a, b: a % b,
    "LESS": lambda call, a, b: a < b,
    "LOGICAL_AND": lambda call, a, b: a & b,
}
"""The converter leaves these in a loop, or in a model whose batch is open. They are worked out as it is read."""


@translates(*SHAPE_ARITHMETIC, options="KeepDims")
def _shape_arithmetic(call: Call) -> None:
    if not all(stored and call.builder.array(stored.name) is not None for stored in call.inputs):
        raise Unsupported("the chip has no such operator")
    if any(stored and stored.tensor.scale is not None for stored in call.inputs):
        raise Unsupported("it works on quantised constants")
    result = SHAPE_ARITHMETIC[call.kind](call, *map(call.numbers, range(len(call.inputs))))
    call.builder.constant(result, call.outputs[0].tensor.dtype, call.name)
