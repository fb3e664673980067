"""The decoder in float32. Values are (tokens, channels), with sequences of `lengths` one after another."""

import math
from collections.abc import Sequence

import numpy as np

from gridbeat.npu.frontend.checkpoint.decoder import Decoder, Dense, Norm
from gridbeat.npu.frontend.checkpoint.rotary import turning
from gridbeat.npu.frontend.checkpoint.weights import Weights
from gridbeat.npu.graph.arithmetic import Array
from gridbeat.npu.graph.floats import Floats


class FloatModel:
    """It goes a layer at a time through all the sequences, so that only one matrix is ever in memory."""

    def __init__(self, decoder: Decoder, weights: Weights, sequences: Sequence[Sequence[int]]) -> None:
        self._decoder, self._weights, self._sequences = decoder, weights, sequences
        self.positions = np.concatenate([np.arange(len(ids)) for ids in sequences])
        self._longest = max(map(len, sequences))

    def final(self) -> Floats:
        """What the head takes."""
        weights, x = self._weights, self.embedded()
        for layer in range(self._decoder.layers):
            qkv = project(self.normalised(x, weights.norm("attention_norm", layer)), weights.dense("qkv", layer))
            x = x + project(self.attended(*self.heads(qkv, layer), layer), weights.dense("out", layer))
            up = project(self.normalised(x, weights.norm("mlp_norm", layer)), weights.dense("up", layer))
            x = x + project(self.activated(up), weights.dense("down", layer))
        return self.normalised(x, weights.norm("final_norm"))

    def embedded(self) -> Floats:
        x = self._weights.embedded([token for ids in self._sequences for token in ids])
        return x if self._decoder.rotary else x + self._weights.positions(self._longest)[self.positions]

    def normalised(self, x: Floats, norm: Norm) -> Floats:
        if self._decoder.centred:
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + self._decoder.epsilon) * norm.gain
        return x if norm.shift is None else x + norm.shift

    def heads(self, qkv: Floats, layer: int) -> tuple[Floats, Floats, Floats]:
        """Queries, keys and values as attention takes them: (tokens, heads, channels)."""
        decoder = self._decoder
        by_head = qkv.reshape(len(qkv), -1, decoder.head_size)
        queries, keys, values = np.split(by_head, [decoder.heads, decoder.heads + decoder.cache_heads], 1)
        if decoder.head_norms:
            queries = self.normalised(queries, self._weights.norm("query_norm", layer))
            keys = self.normalised(keys, self._weights.norm("key_norm", layer))
        return self._turned(queries), self._turned(keys), values

    def attended(self, queries: Floats, keys: Floats, values: Floats, layer: int) -> Floats:
        decoder, means = self._decoder, np.empty_like(queries)
        start = 0
        for ids in self._sequences:
            own, start = slice(start, start + len(ids)), start + len(ids)
            mask = np.where(np.tri(len(ids), dtype=bool), np.float32(0), np.float32(-np.inf))
            for head in range(decoder.heads):
                shared = head * decoder.cache_heads // decoder.heads
                scores = queries[own, head] @ keys[own, shared].T * decoder.score_scales[layer] + mask
                powers = np.exp(scores - scores.max(-1, keepdims=True))
                means[own, head] = powers @ values[own, shared] / powers.sum(-1, keepdims=True)
        return means.reshape(len(means), -1)

    def activated(self, up: Floats) -> Floats:
        x: Array = up[:, : self._decoder.mlp_width]
        match self._decoder.activation:
            case "silu":
                x = x * (0.5 + 0.5 * np.tanh(0.5 * x))
            case "gelu":
                from scipy.special import ndtr  # slow to import

                x = x * ndtr(x)
            case "gelu_tanh":
                x = x * (0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
            case "relu":
                x = np.maximum(x, 0)
        return x * up[:, self._decoder.mlp_width :] if self._decoder.gated else x

    def _turned(self, x: Floats) -> Floats:
        if not self._decoder.rotary:
            return x
        cos, sin = (table[self.positions, None] for table in turning(self._decoder.rotary, self._longest))
        low, high = np.split(x, 2, -1)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def project(x: Floats, dense: Dense) -> Floats:
    return x @ dense.weights if dense.bias is None else x @ dense.weights + dense.bias
