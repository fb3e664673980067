"""Arrays of event counts, checked, as lists of input spikes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbeat.errors import InputError
from gridbeat.samples.shapes import spike_axes, squeezed
from gridbeat.spiking.frontend.values import as_array
from gridbeat.spiking.network import Array, Group, Network, run_starts

MAX_COUNT = 65535
MAX_SAMPLE_EVENTS = 1 << 27


@dataclass(frozen=True)
class Stimulus:
    """One sample. Step `t` has the events `addresses[starts[t] : starts[t + 1]]`; a count of three is three events."""

    starts: Array
    addresses: Array

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    @property
    def event_steps(self) -> Array:
        return np.repeat(np.arange(self.steps), np.diff(self.starts))


class Stimuli:
    """Samples, read and checked one at a time."""

    def __init__(self, x: Any, network: Network, most_count: int = MAX_COUNT) -> None:
        self.network = network
        self.most_count = min(most_count, MAX_COUNT)
        self.arrays = {name: (group, _as_samples(name, values, group)) for name, group, values in _match(x, network)}
        sizes = {name: tuple(values.shape[:2]) for name, (_, values) in self.arrays.items()}
        if len(set(sizes.values())) > 1:
            raise InputError(f"the inputs' arrays differ in (samples, steps): {sizes}; make them agree")
        self.count, self.steps = next(iter(sizes.values()))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Stimulus]:
        return map(self._sample, range(self.count))

    def _sample(self, index: int) -> Stimulus:
        parts = [self._events(name, group, values[index], index) for name, (group, values) in self.arrays.items()]
        if self.network.clock is not None:
            parts.append((np.arange(self.steps), np.full(self.steps, self.network.clock)))
        steps, addresses = map(np.concatenate, zip(*parts, strict=True))
        starts = run_starts(np.bincount(steps, minlength=self.steps))
        return Stimulus(starts, addresses[np.argsort(steps, kind="stable")])

    def _events(self, name: str, group: Group, sample: Array, index: int) -> tuple[Array, Array]:
        flat = sample.reshape(-1)
        where = np.flatnonzero(flat != 0)
        counts = flat[where].astype(np.float64)
        for wrong, cause in (
            (counts < 0, "negative; give on and off events their own inputs"),
            (counts != np.floor(counts), "not a whole number; encode real values as spikes first"),
            (counts > self.most_count, f"past this network's limit of {self.most_count}; use shorter steps"),
        ):
            if wrong.any():
                at = where[wrong.argmax()]
                raise InputError(
                    f"array '{name}' holds {flat[at]:g} in sample {index}, step {at // group.size}. "
                    f"Inputs are spike counts, and that is {cause}"
                )
        if counts.sum() > MAX_SAMPLE_EVENTS:
            raise InputError(
                f"array '{name}' has {counts.sum():,.0f} events in sample {index}, and the limit is "
                f"{MAX_SAMPLE_EVENTS:,}; cut it into shorter samples"
            )
        steps, elements = np.divmod(np.repeat(where, counts.astype(np.int64)), group.size)
        return steps, elements + group.first


def _match(x: Any, network: Network) -> list[tuple[str, Group, Any]]:
    """Each input with its array and that array's name."""
    inputs = network.inputs
    arrays = x if isinstance(x, Mapping) else {"x": x}
    if all(group.name in arrays for group in inputs):
        return [(group.name, group, arrays[group.name]) for group in inputs]
    if len(inputs) == 1 and "x" in arrays:
        return [("x", inputs[0], arrays["x"])]
    wanted = ", ".join(f"'{group.name}'" for group in inputs)
    raise InputError(
        f"{network.name} needs an array for each of its inputs, named {wanted}; it was given {list(arrays)}"
    )


def _as_samples(name: str, values: Any, group: Group) -> Any:
    try:
        values = values if hasattr(values, "read") else as_array(values)
    except ValueError:
        raise InputError(f"array '{name}' is ragged; pad its samples to one number of steps") from None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"array '{name}' cannot be read ({error}); give a NumPy array") from None
    shape = tuple(values.shape)
    if values.dtype.kind not in "biuf":
        raise InputError(f"array '{name}' holds {values.dtype} values; give spike counts as numbers")
    if 0 in shape:
        raise InputError(f"array '{name}' has shape {shape}, so it is empty; give at least one sample of one step")
    if axes := spike_axes(shape, group.shape):
        return values if axes == 2 else np.asarray(values)[None]
    wanted = ", ".join(map(str, squeezed(group.shape) or (1,)))
    raise InputError(f"array '{name}' has shape {shape}, but input '{group.name}' takes [sample, step, {wanted}]")
