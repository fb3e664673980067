"""Takes samples through a graph's segments, a batch at a time."""

from collections.abc import Callable

import numpy as np

from gridbeat.npu.conversion import from_tensor, to_tensor
from gridbeat.npu.graph import Array, ChipSegment, Graph

Values = dict[str, Array]
SegmentRunner = Callable[[ChipSegment, Values], Values]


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


def noise(graph: Graph) -> Values:
    """One seeded batch."""
    random, batch = np.random.default_rng(0), {}
    for each in graph.inputs:
        shape = (graph.batch, *each.shape)
        values = random.random(shape) if np.dtype(each.dtype).kind == "f" else random.integers(0, 128, shape)
        batch[each.name] = values.astype(each.dtype)
    return batch
