"""Takes samples through a graph's segments, a batch at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from gridbeat.npu.conversion import from_tensor, to_tensor
from gridbeat.npu.graph import Array, ChipSegment, Graph, OnChip, Signature, WideSegment
from gridbeat.npu.outputs import InMemory

Values = dict[str, Array]
SegmentRunner = Callable[[OnChip, Values], Values]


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
        elif isinstance(segment, WideSegment):
            values |= segment.leave(run_segment(segment, segment.enter(values)))
        else:
            values |= segment.run(values)
    return values


def run_graph(graph: Graph, samples: Values, run_segment: SegmentRunner) -> Values:
    """The model's outputs, samples first."""
    count, outputs = count_of(samples), InMemory()
    for start in range(0, count, graph.batch):
        values = run_batch(graph, take_batch(graph, samples, start), run_segment)
        by_sample = {each.name: _by_sample(values[each.name], each, graph.batch) for each in graph.outputs}
        outputs.add({name: value[: count - start] for name, value in by_sample.items()}, start, count)
    return outputs.arrays()


def _by_sample(value: Array, signature: Signature, batch: int) -> Array:
    """A model with an output whose size depends on the data takes one sample at a time."""
    if -1 not in signature.shape:
        return value.reshape(batch, *signature.shape)
    while value.ndim > len(signature.shape) and len(value) == 1:
        value = value[0]
    return value[None]


def count_of(samples: Values) -> int:
    return len(next(iter(samples.values())))


def in_batches(samples: Values, size: int) -> Iterator[tuple[int, Values]]:
    """Each batch as real arrays, with the index of its first sample."""
    for start in range(0, count_of(samples), size):
        yield start, {name: np.asarray(values[start : start + size]) for name, values in samples.items()}


def noise(graph: Graph) -> Values:
    """One seeded batch."""
    random, batch = np.random.default_rng(0), {}
    for each in graph.inputs:
        shape = (graph.batch, *each.shape)
        values = random.random(shape) if np.dtype(each.dtype).kind == "f" else random.integers(0, 128, shape)
        batch[each.name] = values.astype(each.dtype)
    return batch
