"""Makes a float model lose less to 8 bits, from what calibration saw of each channel. The chip's work is unchanged."""

import itertools
from dataclasses import replace

import numpy as np

from gridbeat.npu.frontend.actions import Action, Arithmetic, Combine, Convolve, Function, Outline, Scale, readers_of
from gridbeat.npu.frontend.network import Constant
from gridbeat.npu.graph import ELEMENT, Array
from gridbeat.npu.quantise.codes import quantise_filters
from gridbeat.npu.quantise.scales import Ranges, Scales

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

    def used(self, low: float, high: float) -> Array:
        """How much of the tensor's range each channel takes."""
        return np.maximum(self.low / (low or -np.inf), self.high / (high or np.inf))


def _refinable(action: Action | None) -> bool:
    return isinstance(action, Convolve) and not action.transposed and action.weights.scale is None


def _chain(outline: Outline, readers: dict[str, list[Action]], first: Action) -> tuple[list[str], list[Action]]:
    """The values that a convolution's result passes through with each channel's gain kept, and the last one's readers.

    ReLU, leaky ReLU and PReLU all commute with a positive gain. There are none if anything else comes between.
    """
    stored: list[str] = []
    action = first
    while isinstance(action, Arithmetic) and action.low in (0, -np.inf) and action.high == np.inf:
        name = action.output
        while (reader := outline.only_reader(name, readers)) and outline.changes_nothing(reader):
            name = reader.output
        stored.append(name)
        if name in outline.network.outputs or not reader or not _is_leaky(outline, reader):
            return stored, [] if name in outline.network.outputs else readers[name]
        action = reader
    return [], []


def _is_leaky(outline: Outline, action: Action) -> bool:
    if isinstance(action, Combine) and action.how == "prelu":
        return outline.network.values[action.inputs[1]].constant is not None
    return isinstance(action, Function) and action.name == "leaky_relu"


def _stretchable(outline: Outline) -> dict[Action, list[str]]:
    """The convolutions whose result reaches only one other convolution, and the values on the way."""
    readers = readers_of(outline.actions)
    chains = {action: _chain(outline, readers, action) for action in outline.actions if _refinable(action)}
    return {
        action: stored for action, (stored, ends) in chains.items() if len(ends) == 1 and all(map(_refinable, ends))
    }


def channels_to_watch(outline: Outline) -> dict[str, Channels]:
    names = [action.inputs[0] for action in outline.actions if _refinable(action)]
    return {name: Channels() for name in (*names, *itertools.chain(*_stretchable(outline).values()))}


def refined(
    outline: Outline, scales: Scales, ranges: Ranges, seen: dict[str, Channels]
) -> tuple[Outline, dict[str, Array]]:
    """A new outline, and the shares: for some values, what each stored channel is multiplied by to give the model's."""
    seen = {name: channels for name, channels in seen.items() if channels.count >= ENOUGH_VALUES}
    stretchable, measured = _stretchable(outline), set(scales.to_measure)
    shares: dict[str, Array] = {}
    actions = []
    for action in outline.actions:
        stored = stretchable.get(action, [])
        if isinstance(action, Convolve) and _refinable(action):
            if (name := action.inputs[0]) in seen:
                action = _with_corrected_bias(action, seen[name], shares.get(name))
            if stored and all(name in seen and name in measured for name in stored):
                share = _shares([seen[name].used(*ranges[name]) for name in stored])
                shares |= dict.fromkeys(stored, share)
                action = replace(action, gain=action.gain / share, bias=action.bias / share)
        actions.append(action)
    return replace(outline, actions=actions), shares


def with_scales_for_features(outline: Outline, scales: Scales, ranges: Ranges) -> tuple[Outline, Ranges, Features]:
    """A model that starts by standardising its input has features of unlike sizes, which one scale cannot hold.

    So each is quantised by its own mean and spread, and the action that follows has a gain of 1 left to apply.
    """
    readers, actions, ranges = readers_of(outline.actions), list(outline.actions), dict(ranges)
    features: Features = {}
    for name in set(outline.network.inputs) & set(scales.to_measure):
        action = outline.only_reader(name, readers)
        if isinstance(action, Scale) and action.axis is not None and (result := scales.of(action.output, ranges)):
            along = -1, *[1] * (len(outline.shapes[name]) - 1 - action.axis)
            features[name], ranges[name] = (action.gain.reshape(along), action.bias.reshape(along)), result.range
            actions[actions.index(action)] = replace(
                action, gain=np.ones_like(action.gain), bias=np.zeros_like(action.bias)
            )
    return replace(outline, actions=actions), ranges, features


def _shares(used: list[Array]) -> Array:
    """Between two convolutions, a narrow channel is stretched by the first and shrunk again by the second's weights.

    It goes halfway to the tensor's range, on a log scale: that leaves it headroom, and the weights their precision.
    Through a leaky ReLU it goes all the way, since it is rounded twice and its negative side takes codes too.
    """
    return np.clip(np.sqrt(used[0]) if len(used) == 1 else np.max(used, axis=0), SMALLEST_SHARE, 1)


def _with_corrected_bias(action: Convolve, channels: Channels, share: Array | None) -> Convolve:
    """Rounding the weights shifts each output's mean, and the bias takes that back."""
    weights = action.weights.values(np.float32)

    def beside_weights(values: Array) -> Array:
        grouped = np.repeat(values.reshape(action.groups, -1), len(weights) // action.groups, axis=0)
        return grouped.reshape(*weights.shape[:2], *[1] * (weights.ndim - 2)).astype(np.float32)

    means = channels.total / channels.count
    if share is not None:
        weights, means = weights * beside_weights(share), means / share
    codes, scales, _ = quantise_filters(Constant(weights))
    scale = np.broadcast_to(scales.reshape(-1, *[1] * (codes.ndim - 1)), codes.shape)
    shift = ((codes * scale - weights) * beside_weights(means)).reshape(len(codes), -1).sum(axis=1)
    quantised = Constant(codes, scale, np.broadcast_to(ELEMENT.dtype.type(0), codes.shape))
    return replace(action, weights=quantised, bias=action.bias - action.gain * shift)
