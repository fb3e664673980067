"""A language model as a wide graph: embeddings in, logits out.

A round takes a `residual` and a `delta` that is still to be added to it, so that each add is part of the next norm.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gridbeat.npu.frontend.checkpoint.decoder import Activation, DenseRole
from gridbeat.npu.frontend.checkpoint.rotary import turning
from gridbeat.npu.graph.arithmetic import Array
from gridbeat.npu.graph.wide import (
    Attend,
    Block,
    Cache,
    Coded,
    Codes,
    Formula,
    Linear,
    Matrix,
    Operation,
    Recall,
    Receive,
    Remember,
    Rowwise,
    Send,
    Tensor,
    Vector,
    WideGraph,
    WideLayer,
    recipes,
)
from gridbeat.npu.quantise.decoder import QuantisedDecoder
from gridbeat.npu.quantise.decoder.stored import HEAD_PIECE
from gridbeat.npu.quantise.matrices import columns

EMBEDDINGS = "embeddings"
"""The input. The outputs are the pieces of the logits."""

ACTIVATIONS: dict[Activation, Callable[[Formula], Formula]] = {
    "silu": recipes.silu,
    "gelu": recipes.gelu,
    "gelu_tanh": partial(recipes.gelu, tanh_form=True),
    "relu": lambda x: x.at_least(0),
}


def decoder_graph(model: QuantisedDecoder, digits: int) -> WideGraph:
    return _Builder(model, digits).graph()


def logits_of(outputs: dict[str, Array]) -> Array:
    return np.concatenate([outputs[f"logits {piece}"] for piece in range(len(outputs))], -1)


class _Builder:
    def __init__(self, model: QuantisedDecoder, digits: int) -> None:
        self._model, self._decoder, self._digits = model, model.decoder, digits
        width, size = self._decoder.width, self._decoder.head_size
        self._residual, self._delta = Tensor(EMBEDDINGS, width), Tensor("delta", width)
        self._cos, self._sin = Tensor("cos", size // 2), Tensor("sin", size // 2)
        self._head_parts = (size // 2,) * 2 if self._decoder.rotary else (size,)

    def graph(self) -> WideGraph:
        middle, attended = (Tensor(name, self._decoder.width) for name in ("middle", "attended"))
        layers = *self._attention(middle, attended), *self._mlp(middle + attended)
        return WideGraph((Block((self._entry(),)), Block(layers, self._decoder.layers)), self._head())

    def _entry(self) -> WideLayer:
        operations: list[Operation] = [Receive(self._residual)]
        if rotary := self._decoder.rotary:
            operations += [
                Recall(self._cos, lambda count: turning(rotary, count)[0]),
                Recall(self._sin, lambda count: turning(rotary, count)[1]),
                Rowwise(((self._delta, self._residual * 0),)),
            ]
        else:
            operations.append(Recall(self._delta, self._model.positions))
        return WideLayer("embedding", "move", tuple(operations))

    def _attention(self, middle: Tensor, attended: Tensor) -> list[WideLayer]:
        decoder, digits, parts = self._decoder, self._digits, self._head_parts
        normed, norm = self._norm("attention_norm", self._residual + self._delta, middle)
        queries, keys = (
            tuple(Tensor(f"{name} {index}", part, heads) for index, part in enumerate(parts))
            for name, heads in (("queries", decoder.heads), ("keys", decoder.cache_heads))
        )
        values = Tensor("values", decoder.head_size, decoder.cache_heads)
        query = Codes("query", parts, decoder.heads, digits)
        cache = Cache(Codes("keys", parts, values.heads, 1), Codes("values", (values.width,), values.heads, 1))
        means = Codes("means", decoder.input_parts("out"), digits=digits)
        qkv = Linear(normed, (*queries, *keys, values), self._qkv, self._model.bits, "qkv" in decoder.biased)
        coding = (
            Rowwise(codes=(self._positioned(query, queries, "query_norm"),)),
            Rowwise(codes=(self._positioned(cache.keys, keys, "key_norm"),)),
            Rowwise(codes=(recipes.coded(cache.values, values),)),
        )
        return [
            WideLayer("layers.*.attention.norm", "elementwise", (norm,)),
            WideLayer("layers.*.attention.qkv", "dense", (qkv,)),
            WideLayer("layers.*.attention.cache", "elementwise", (*coding, Remember(cache))),
            WideLayer("layers.*.attention.attend", "softmax", (Attend(query, cache, means),)),
            WideLayer("layers.*.attention.out", "dense", (self._linear("out", means, attended),)),
        ]

    def _mlp(self, x: Formula) -> list[WideLayer]:
        decoder = self._decoder
        normed, norm = self._norm("mlp_norm", x, self._residual)
        ups = [Tensor(name, decoder.mlp_width) for name in (("gate", "up") if decoder.gated else ("up",))]
        hidden, active = Codes("hidden", (decoder.mlp_width,), digits=self._digits), ACTIVATIONS[decoder.activation]
        coded = recipes.coded(hidden, active(ups[0]) * ups[1] if decoder.gated else active(ups[0]))
        return [
            WideLayer("layers.*.mlp.norm", "elementwise", (norm,)),
            WideLayer("layers.*.mlp.up", "dense", (self._linear("up", normed, *ups),)),
            WideLayer("layers.*.mlp.activation", "activation", (Rowwise(codes=(coded,)),)),
            WideLayer("layers.*.mlp.down", "dense", (self._linear("down", hidden, self._delta),)),
        ]

    def _head(self) -> Block:
        decoder, pieces = self._decoder, list[Operation]()
        normed, norm = self._norm("final_norm", self._residual + self._delta, None, first=decoder.layers)
        for piece, start in enumerate(range(0, decoder.vocabulary, HEAD_PIECE)):
            logits = Tensor(f"logits {piece}", min(HEAD_PIECE, decoder.vocabulary - start))
            pieces += (
                Linear(normed, (logits,), partial(self._head_piece, piece), has_bias=decoder.centred),
                Send(logits),
            )
        return Block((WideLayer("head.norm", "elementwise", (norm,)), WideLayer("head", "dense", tuple(pieces))))

    def _head_piece(self, piece: int, round_: int) -> Matrix:
        return self._model.head(piece)

    def _norm(self, role: str, x: Formula, kept: Tensor | None, first: int = 0) -> tuple[Codes, Rowwise]:
        """`kept` gets `x` itself, and `first` is the layer of round 0."""
        model, width, epsilon = self._model, self._decoder.width, self._decoder.epsilon
        gain = Vector(width, lambda round_: model.norm(role, first + round_).gain)
        if self._decoder.centred:
            shift = Vector(width, lambda round_: np.asarray(model.norm(role, first + round_).shift))
            y = recipes.layer_normalised(x, width, epsilon) * gain + shift
        else:
            y = recipes.rms_normalised([x], width, epsilon)[0] * gain
        codes = Codes(role, (width,), digits=self._digits)
        return codes, Rowwise(((kept, x),) if kept else (), (recipes.coded(codes, y),))

    def _linear(self, role: DenseRole, codes: Codes, *outputs: Tensor) -> Linear:
        return Linear(codes, outputs, partial(self._model.matrix, role), self._model.bits, role in self._decoder.biased)

    def _positioned(self, codes: Codes, tensors: tuple[Tensor, ...], norm: str) -> Coded:
        """Queries or keys, through their norm and the rotary embedding."""
        decoder, parts = self._decoder, list[Formula](tensors)
        if decoder.head_norms:
            parts = recipes.rms_normalised(parts, decoder.head_size, decoder.epsilon)
            gains = (Vector(tensors[0].width, partial(self._head_gain, norm, half)) for half in range(len(parts)))
            parts = [part * gain for part, gain in zip(parts, gains, strict=True)]
        return recipes.coded(
            codes, *(recipes.rotated(parts[0], parts[1], self._cos, self._sin) if decoder.rotary else parts)
        )

    def _query_scale(self, layer: int) -> float:
        """Attention weighs by powers of two."""
        return recipes.LOG2_E * self._decoder.score_scales[layer]

    def _head_gain(self, norm: str, half: int, layer: int) -> Array:
        gain = np.split(self._model.norm(norm, layer).gain, len(self._head_parts))[half]
        return gain * self._query_scale(layer) if norm == "query_norm" else gain

    def _qkv(self, layer: int) -> Matrix:
        """With the queries scaled, and every head's low half before any high half."""
        decoder, matrix = self._decoder, self._model.matrix("qkv", layer)
        queries, keys, values = np.split(np.arange(len(matrix.scales)), np.cumsum(decoder.qkv_widths[:2]))
        gains = np.ones_like(matrix.scales)
        gains[queries] = 1 if decoder.head_norms else self._query_scale(layer)
        matrix = matrix._replace(
            scales=matrix.scales * gains, bias=None if matrix.bias is None else matrix.bias * gains
        )
        shape = -1, len(self._head_parts), self._head_parts[0]
        by_part = (outputs.reshape(shape).swapaxes(0, 1).ravel() for outputs in (queries, keys))
        return columns(matrix, np.concatenate([*by_part, values]))
