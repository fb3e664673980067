"""Makes a float model lose less to 8 bits, from what calibration saw of each channel. The chip's work is unchanged."""

from dataclasses import replace

import numpy as np

from gridbeat.npu.graph import Array
from gridbeat.npu.importers.network import Constant
from gridbeat.npu.importers.quantisation import quantise_filters
from gridbeat.npu.importers.scales import Ranges, Scales
from gridbeat.npu.importers.steps import Convolve, Plan, Rearrange, Scale, Step, readers_of

Features = dict[str, tuple[Array, Array]]
"""For some inputs, the gain and the bias that their conversion to int8 includes."""

ENOUGH_VALUES = 256
"""A channel seen fewer times than this says too little about its range and mean."""
SMALLEST_SHARE = 1 / 16


class Channels:
    """The range and the mean of each channel of a channels-first value."""

    def __init__(self) -> None:
        self.low = self.high = self.total = np.zeros(1)
        self.count = 0

    def add(self, value: Array) -> None:
        others = (0, *range(2, value.ndim))
        self.low, self.high = np.minimum(self.low, value.min(others)), np.maximum(self.high, value.max(others))
        self.total = self.total + value.sum(others, np.float64)
        self.count += value.size // value.shape[1]


def _refinable(step: Step | None) -> bool:
    return isinstance(step, Convolve) and not step.transposed and step.weights.scale is None


def channels_to_watch(plan: Plan) -> dict[str, Channels]:
    return {step.inputs[0]: Channels() for step in plan.steps if _refinable(step)}


def refined(plan: Plan, scales: Scales, ranges: Ranges, seen: dict[str, Channels]) -> tuple[Plan, dict[str, Array]]:
    """A new plan, and the shares: for some values, what each stored channel is multiplied by to give the model's."""
    seen = {name: channels for name, channels in seen.items() if channels.count >= ENOUGH_VALUES}
    readers = readers_of(plan.steps)
    shares: dict[str, Array] = {}
    steps = []
    for step in plan.steps:
        if isinstance(step, Convolve) and _refinable(step):
            if (name := step.inputs[0]) in seen:
                step = _with_corrected_bias(step, seen[name], shares.get(name))
            name = step.output
            while isinstance(reader := plan.only_reader(name, readers), Rearrange) and plan.changes_nothing(reader):
                name = reader.output
            commutes = step.low in (0, -np.inf) and step.high == np.inf
            if commutes and _refinable(reader) and name in seen and name in scales.to_measure:
                share = shares[name] = _shares(seen[name], *ranges[name])
                step = replace(step, gain=step.gain / share, bias=step.bias / share)
        steps.append(step)
    return replace(plan, steps=steps), shares


def with_scales_for_features(plan: Plan, scales: Scales, ranges: Ranges) -> tuple[Plan, Ranges, Features]:
    """A model that starts by standardising its input has features of unlike sizes, which one scale cannot hold.

    So each is quantised by its own mean and spread, and the step that follows has a gain of 1 left to apply.
    """
    readers, steps, ranges = readers_of(plan.steps), list(plan.steps), dict(ranges)
    features: Features = {}
    for name in set(plan.network.inputs) & set(scales.to_measure):
        step = plan.only_reader(name, readers)
        if isinstance(step, Scale) and step.axis is not None and (result := scales.of(step.output, ranges)):
            along = -1, *[1] * (len(plan.shapes[name]) - 1 - step.axis)
            features[name], ranges[name] = (step.gain.reshape(along), step.bias.reshape(along)), result.range
            steps[steps.index(step)] = replace(step, gain=np.ones_like(step.gain), bias=np.zeros_like(step.bias))
    return replace(plan, steps=steps), ranges, features


def _shares(channels: Channels, low: float, high: float) -> Array:
    """Between two convolutions, a narrow channel is stretched by the first and shrunk again by the second's weights.

    It goes halfway to the tensor's range, on a log scale: that leaves it headroom, and the weights their precision.
    """
    used = np.maximum(channels.low / (low or -np.inf), channels.high / (high or np.inf))
    return np.sqrt(np.clip(used, SMALLEST_SHARE**2, 1))


def _with_corrected_bias(step: Convolve, channels: Channels, share: Array | None) -> Convolve:
    """Rounding the weights shifts each output's mean, and the bias takes that back."""
    weights = step.weights.values(np.float32)

    def beside_weights(values: Array) -> Array:
        grouped = np.repeat(values.reshape(step.groups, -1), len(weights) // step.groups, axis=0)
        return grouped.reshape(*weights.shape[:2], *[1] * (weights.ndim - 2)).astype(np.float32)

    means = channels.total / channels.count
    if share is not None:
        weights, means = weights * beside_weights(share), means / share
    codes, steps, _ = quantise_filters(Constant(weights))
    scale = np.broadcast_to(steps.reshape(-1, *[1] * (codes.ndim - 1)), codes.shape)
    shift = ((codes * scale - weights) * beside_weights(means)).reshape(len(codes), -1).sum(axis=1)
    quantised = Constant(codes, scale, np.broadcast_to(np.int8(0), codes.shape))
    return replace(step, weights=quantised, bias=step.bias - step.gain * shift)
