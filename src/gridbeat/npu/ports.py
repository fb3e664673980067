"""Takes samples through a graph: batches, host segments, and the conversions where values meet the chip."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridbeat.npu.graph import Array, ChipSegment, Graph, Port

Values = dict[str, Array]
SegmentRunner = Callable[[ChipSegment, Values], Values]


@dataclass(frozen=True)
class TflitePort(Port):
    """Rounds a real value's halves away from zero, where ONNX rounds them to even."""


@dataclass(frozen=True, eq=False)
class FeaturePort(Port):
    """Gives each feature of a real input its own scale and offset: the tensor stands for value * gain + bias."""

    gain: Array
    bias: Array


def to_tensor(port: Port, value: Array) -> Array:
    """A value in the model's own type and layout as the port's int8 tensor."""
    if isinstance(port, FeaturePort):
        value = value.reshape(port.shape) * port.gain + port.bias
    if port.dtype == "int8":
        codes = value
    elif port.dtype == "uint8":
        codes = value.view(np.int8) ^ np.int8(-128)
    else:
        with np.errstate(over="ignore"):
            steps = value.astype(np.float32, copy=False) / np.float32(port.tensor.scale)
        steps = np.trunc(steps + np.copysign(0.5, steps, dtype=float)) if type(port) is TflitePort else np.rint(steps)
        codes = np.clip(np.nan_to_num(steps) + port.tensor.zero_point, -128, 127).astype(np.int8)
    return np.ascontiguousarray(codes.reshape(port.split).transpose(port.order)).reshape(port.tensor.shape)


def from_tensor(port: Port, tensor: Array) -> Array:
    """The reverse of `to_tensor`."""
    stored = tensor.reshape([port.split[axis] for axis in port.order])
    codes = stored.transpose(np.argsort(port.order)).reshape(port.shape)
    if port.dtype == "int8":
        return codes
    if port.dtype == "uint8":
        return (codes ^ np.int8(-128)).view(np.uint8)
    return ((codes.astype(np.float32) - port.tensor.zero_point) * np.float32(port.tensor.scale)).astype(port.dtype)


def take_batch(graph: Graph, samples: Values, start: int) -> Values:
    """`graph.batch` samples from `start` on. Copies of the last sample fill a short batch."""
    batch = {}
    for signature in graph.inputs:
        taken = np.asarray(samples[signature.name][start : start + graph.batch], signature.dtype)
        missing = graph.batch - len(taken)
        batch[signature.name] = np.concatenate([taken, *[taken[-1:]] * missing]) if missing else taken
    return batch


def run_batch(graph: Graph, inputs: Values, run_segment: SegmentRunner) -> Values:
    """The inputs, and every value that a segment hands on."""
    values = dict(inputs)
    for segment in graph.segments:
        if isinstance(segment, ChipSegment):
            tensors = {port.tensor.name: to_tensor(port, values[port.name]) for port in segment.inputs}
            results = run_segment(segment, tensors)
            values |= {port.name: from_tensor(port, results[port.tensor.name]) for port in segment.outputs}
        else:
            values |= segment.run(values)
    return values


def run_graph(
    graph: Graph, samples: Values, run_segment: SegmentRunner, progress: Callable[[int, int], None] | None = None
) -> Values:
    """The model's outputs, samples first.

    An output whose size depends on the data is as large as the largest sample's, and zeros fill the others.
    """
    count = len(samples[graph.inputs[0].name])
    outputs = {out.name: np.zeros((count, *(max(size, 0) for size in out.shape)), out.dtype) for out in graph.outputs}
    for start in range(0, count, graph.batch):
        values = run_batch(graph, take_batch(graph, samples, start), run_segment)
        stop = min(start + graph.batch, count)
        for output in graph.outputs:
            value = values[output.name]
            if -1 in output.shape:
                value = value.reshape(graph.batch, *value.shape[-len(output.shape) :])
                outputs[output.name] = grown(outputs[output.name], (count, *value.shape[1:]))
                value = grown(value, (graph.batch, *outputs[output.name].shape[1:]))
            else:
                value = value.reshape(graph.batch, *output.shape)
            outputs[output.name][start:stop] = value[: stop - start]
        if progress:
            progress(stop, count)
    return outputs


def grown(array: Array, shape: tuple[int, ...]) -> Array:
    """The array with zeros after it on each axis that is shorter than `shape`."""
    widths = [(0, max(wanted - size, 0)) for wanted, size in zip(shape, array.shape, strict=True)]
    return np.pad(array, widths) if any(after for _, after in widths) else array
