"""A token-wise part of a network as a wide segment, with what the host does at its ports."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.frontend.actions import Floating
from gridbeat.npu.frontend.names import Names
from gridbeat.npu.frontend.network import Network
from gridbeat.npu.graph import Array, WideSegment
from gridbeat.npu.graph.wide import Block, WideGraph
from gridbeat.npu.graph.wide.operations import KEY_BIAS
from gridbeat.npu.legalise.tokens.expressions import NOTHING, Weighted, all_under
from gridbeat.npu.legalise.tokens.lowering import TokenLowering
from gridbeat.npu.legalise.tokens.masks import as_exponents
from gridbeat.npu.legalise.tokens.rows import in_rows
from gridbeat.npu.legalise.tokens.views import View
from gridbeat.npu.quantise.masks import MASKED
from gridbeat.options import Widths

Values = dict[str, Array]


@dataclass(kw_only=True, eq=False)
class Tokenwise(Floating):
    """All the actions of one wide segment."""

    results: dict[str, View]
    widths: Widths

    @property
    def outputs(self) -> list[str]:
        return list(self.results)

    @property
    def products(self) -> list[Weighted]:
        expressions = all_under(view.expression for view in self.results.values())
        return [each for each in expressions if isinstance(each, Weighted)]

    def lowered(self, samples: Mapping[str, Array]) -> TokenLowering:
        expressions = list(dict.fromkeys(view.expression for view in self.results.values()))
        return TokenLowering(expressions, self.results[self.output].region.tokens, self.widths, samples)

    def segment(self, network: Network, samples: Mapping[str, Array], names: Names) -> WideSegment:
        lowering = self.lowered(samples)
        ports, (sequences, length) = _Ports(network, self, lowering), lowering.order.shape
        layers, rows = in_rows(lowering.layers(), sequences, length, names)
        graph = WideGraph((Block(layers),), causal=False, ordered=ports.ordered)
        return WideSegment(graph, sequences, length, rows, ports.enter, ports.leave)


class _Ports:
    """The values may hold several runs of the network, one after another."""

    def __init__(self, network: Network, action: Tokenwise, lowering: TokenLowering) -> None:
        self._network, self._action = network, action
        self._received, self._sent, self._order = lowering.received, lowering.sent, lowering.order
        self._masks = [attention.mask for attention in lowering.attentions]
        self.ordered = bool(self._masks) and self._masks[0].kind.causal

    def enter(self, values: Values) -> Values:
        sizes = {name: math.prod(self._network.values[name].shape) for name in self._action.inputs}
        runs = {name: values[name].reshape(-1, size) for name, size in sizes.items()}
        tensors = {
            name: np.where(places == NOTHING, 0, runs[value][:, places]).reshape(-1, *places.shape[1:])
            for name, (value, places) in self._received.items()
        }
        if self._masks:
            count = len(runs[self._action.inputs[0]])
            biases = [self._key_bias({name: each[run] for name, each in runs.items()}) for run in range(count)]
            tensors[KEY_BIAS] = np.concatenate(biases)
        return tensors

    def _key_bias(self, values: Values) -> Array:
        first, *others = (mask.key_bias(values) for mask in self._masks)
        for mask, bias in zip(self._masks[1:], others, strict=True):
            if not np.array_equal(np.maximum(bias, -MASKED), np.maximum(first, -MASKED)):
                raise InputError(
                    f"on these inputs, the masks of '{self._masks[0].name}' and '{mask.name}' differ; "
                    "use --precision w8a8 with --set npu.wide=false"
                )
        return as_exponents(first)

    def leave(self, tensors: Values) -> Values:
        values, place_of = {}, np.argsort(self._order, None)
        for name, view in self._action.results.items():
            names, channels = zip(*self._sent[view.expression], strict=True)
            rows = np.concatenate([tensors[each] for each in names], -1)
            rows = rows.reshape(-1, len(place_of), rows.shape[-1])
            token, channel = place_of[view.token], np.argsort(np.concatenate(channels))[view.channel]
            value = np.broadcast_to(rows[:, token, channel], (len(rows), *view.shape))
            values[name] = value.astype(self._network.values[name].dtype)
        return values
