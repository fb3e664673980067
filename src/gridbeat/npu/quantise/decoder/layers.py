"""Takes the calibration text through the model, quantising each matrix on what the ones before it really give."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridbeat.npu.frontend.checkpoint.decoder import Decoder, Dense, DenseRole, Norm, NormRole
from gridbeat.npu.frontend.checkpoint.forward import FloatModel, project
from gridbeat.npu.frontend.checkpoint.weights import Weights
from gridbeat.npu.graph.floats import NIBBLE, Floats
from gridbeat.npu.graph.wide import Matrix
from gridbeat.npu.quantise.decoder.balancing import balanced, key_factors
from gridbeat.npu.quantise.matrices import in_4_bits, in_8_bits, real_weights

Parts = dict[str, Matrix | Norm]
"""By role."""


class Both(NamedTuple):
    """A value in the float model, and in the model as quantised so far."""

    exact: Floats
    rounded: Floats


class Quantiser:
    def __init__(self, decoder: Decoder, weights: Weights, bits: int, sequences: Sequence[Sequence[int]]) -> None:
        self._decoder, self._weights, self._bits = decoder, weights, bits
        self._model = FloatModel(decoder, weights, sequences)

    def layers(self) -> Iterator[Parts]:
        """Each layer's parts, and then the final norm and the head as one more."""
        model, weights = self._model, self._weights
        x = Both(*[model.embedded()] * 2)
        for layer in range(self._decoder.layers):
            parts: Parts = {}
            heads = [model.heads(qkv, layer) for qkv in self._normed(parts, "attention_norm", "qkv", layer, x)]
            self._balance_keys(parts, layer, *heads[0][:2])
            x = self._added(parts, "out", layer, Both(*(model.attended(*each, layer) for each in heads)), x)
            hidden = Both(*map(model.activated, self._normed(parts, "mlp_norm", "up", layer, x)))
            x = self._added(parts, "down", layer, hidden, x)
            yield parts
        norm = weights.norm("final_norm")
        norm, head, _ = balanced(norm, weights.head(), model.normalised(x.rounded, norm))
        yield {"final_norm": norm, "head": in_8_bits(*head)}

    def _normed(self, parts: Parts, norm_role: NormRole, role: DenseRole, layer: int, x: Both) -> Both:
        norm, dense = self._weights.norm(norm_role, layer), self._weights.dense(role, layer)
        exact = project(self._model.normalised(x.exact, norm), dense)
        parts[norm_role], dense, inputs = balanced(norm, dense, self._model.normalised(x.rounded, norm))
        return Both(exact, self._rounded(parts, role, dense, inputs, exact))

    def _added(self, parts: Parts, role: DenseRole, layer: int, inputs: Both, residual: Both) -> Both:
        dense = self._weights.dense(role, layer)
        exact = residual.exact + project(inputs.exact, dense)
        return Both(
            exact, residual.rounded + self._rounded(parts, role, dense, inputs.rounded, exact - residual.rounded)
        )

    def _rounded(self, parts: Parts, role: DenseRole, dense: Dense, inputs: Floats, wanted: Floats) -> Floats:
        sizes, is_packed = self._decoder.input_parts(role), self._bits == NIBBLE.bits
        parts[role] = matrix = in_4_bits(*dense, inputs, sizes, wanted) if is_packed else in_8_bits(*dense)
        return project(inputs, Dense(real_weights(matrix, sizes), matrix.bias))

    def _balance_keys(self, parts: Parts, layer: int, queries: Floats, keys: Floats) -> None:
        decoder, qkv = self._decoder, parts["qkv"]
        assert isinstance(qkv, Matrix)
        mean = np.zeros_like(keys[0]) if decoder.rotary else keys.mean(0)  # it adds the same to all of a query's scores
        factors = key_factors(decoder, queries, keys - mean)
        if decoder.head_norms:
            parts["query_norm"] = Norm(self._weights.norm("query_norm", layer).gain * factors[0])
            parts["key_norm"] = Norm(self._weights.norm("key_norm", layer).gain / factors[0])
            return
        for_queries = factors.repeat(decoder.heads // decoder.cache_heads, 0)
        gains = np.concatenate([for_queries, 1 / factors, np.ones_like(factors)]).ravel()
        offsets = np.concatenate([np.zeros_like(for_queries), mean, np.zeros_like(mean)]).ravel()
        bias = None if qkv.bias is None else (qkv.bias - offsets) * gains
        parts["qkv"] = qkv._replace(scales=qkv.scales * gains, bias=bias)
