"""A decoder-only transformer, in words that belong to no one family."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gridbeat.npu.graph.floats import Floats

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]
DenseRole = Literal["qkv", "out", "up", "down"]
"""`qkv` gives the queries, keys and values, in that order. In a gated MLP, `up` gives the gate and then the rest."""
NormRole = Literal["attention_norm", "query_norm", "key_norm", "mlp_norm"]


class Dense(NamedTuple):
    weights: Floats
    """(inputs, outputs)."""
    bias: Floats | None = None


class Norm(NamedTuple):
    gain: Floats
    shift: Floats | None = None


class Limit(NamedTuple):
    """A longest sequence, and the setting that gives it."""

    tokens: int
    setting: str


@dataclass(frozen=True)
class Rotary:
    """Channel i of a head's low half turns with channel i of its high half, by `frequencies[i]` a position."""

    frequencies: tuple[float, ...]
    gain: float = 1.0


@dataclass(frozen=True)
class Decoder:
    """Each layer adds attention and then an MLP to the residual, and each of those starts with a norm."""

    family: str
    layers: int
    width: int
    heads: int
    cache_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int
    activation: Activation
    gated: bool
    centred: bool
    """Layer norms, with a shift, in place of RMS norms."""
    epsilon: float
    biased: frozenset[DenseRole]
    tied: bool
    """The head is the embedding."""
    rotary: Rotary | None
    """Without it, there is a learnt embedding of each position."""
    score_scales: tuple[float, ...]
    """What each layer multiplies query . key by."""
    trained: Limit
    limits: tuple[Limit, ...] = ()
    """Past these, the model does something that this description does not say."""
    head_norms: bool = False
    """An RMS norm on each head of the queries and keys."""

    @property
    def longest(self) -> Limit:
        return min((*self.limits, self.trained))

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        return self.heads * self.head_size, self.cache_heads * self.head_size, self.cache_heads * self.head_size

    def input_parts(self, role: DenseRole) -> tuple[int, ...]:
        """The inputs of a matrix. Attention gives them a head at a time."""
        if role == "out":
            return (self.head_size,) * self.heads
        return (self.mlp_width if role == "down" else self.width,)
