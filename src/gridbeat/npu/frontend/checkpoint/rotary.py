"""A config's rotary embedding, with each kind of scaling as transformers defines it."""

import math

import numpy as np

from gridbeat.npu.frontend.checkpoint.decoder import Limit, Rotary
from gridbeat.npu.frontend.checkpoint.settings import Settings
from gridbeat.npu.graph.arithmetic import Array

KINDS = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")
ORIGINAL = "original_max_position_embeddings"


def read_rotary(config: Settings, head_size: int, positions: int) -> tuple[Rotary, tuple[Limit, ...]]:
    """Two kinds change their frequencies as a sequence grows. They are taken up to where they would."""
    old, new = config.section("rope_scaling"), config.section("rope_parameters")
    rope = old if old.values else new
    kind = rope.choice("rope_type", KINDS, rope.choice("type", KINDS, "default"))
    base = rope.number("rope_theta", config.number("rope_theta", 10_000))
    original = config.size(ORIGINAL, rope.size(ORIGINAL, positions))
    if rope.number("partial_rotary_factor", 1) != 1:
        raise rope.refusal("partial_rotary_factor")
    if base <= 1:
        raise (rope if "rope_theta" in rope.values else config).refusal("rope_theta", "it should be above 1")
    factor = rope.number("factor", None if kind in ("linear", "llama3") else positions / original)

    frequencies, gain = base ** -(np.arange(0, head_size, 2) / head_size), 1.0
    turns = frequencies * original / (2 * math.pi)
    kept: Array | float = 1.0  # the share of each frequency that is not slowed by `factor`
    limits: tuple[Limit, ...] = ()
    if kind == "linear":
        kept = 0.0
    elif kind == "llama3":
        kept = _ramp(turns, rope.number("low_freq_factor"), rope.number("high_freq_factor"))
    elif kind == "yarn":
        kept, gain = _yarn_kept(rope, turns[0], base, head_size), _yarn_gain(rope, factor)
    elif kind == "dynamic":
        limits = (Limit(positions, "max_position_embeddings, past which rope_type dynamic rescales"),)
    elif kind == "longrope":
        frequencies = frequencies / _short_factors(rope, len(frequencies))
        gain = rope.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), max(original, 2))))
        limits = (Limit(original, f"{ORIGINAL}, past which rope_type longrope rescales"),)
    if unknown := [key for key in rope.unread if key not in ("finetuned", "long_factor")]:
        raise rope.refusal(unknown[0], f"gridbeat does not handle that with rope_type {kind}")
    return Rotary(tuple((frequencies * (kept + (1 - kept) / factor)).tolist()), gain), limits


def turning(rotary: Rotary, positions: int) -> tuple[Array, Array]:
    """Cosines and sines, (positions, half a head)."""
    angles = np.outer(np.arange(positions), rotary.frequencies)
    return (np.cos(angles) * rotary.gain).astype(np.float32), (np.sin(angles) * rotary.gain).astype(np.float32)


def _ramp(values: Array, start: float, end: float) -> Array:
    return np.clip((values - start) / (end - start or 0.001), 0, 1)


def _yarn_kept(rope: Settings, most_turns: float, base: float, head_size: int) -> Array:
    fast, slow = (
        head_size / 2 * math.log(most_turns / turns, base)
        for turns in (rope.number("beta_fast", 32), rope.number("beta_slow", 1))
    )
    if rope.flag("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    return 1 - _ramp(np.arange(head_size // 2), max(fast, 0), min(slow, head_size - 1))


def _yarn_gain(rope: Settings, factor: float) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    weights = [rope.number(key) for key in ("mscale", "mscale_all_dim") if rope.get(key)]
    return rope.number("attention_factor", gain(weights[0]) / gain(weights[1]) if len(weights) == 2 else gain(1))


def _short_factors(rope: Settings, count: int) -> Array:
    factors = rope.get("short_factor")
    if not (isinstance(factors, list) and len(factors) == count) or not all(
        type(each) in (int, float) and each > 0 for each in factors
    ):
        raise rope.refusal("short_factor", f"it should be {count} numbers above zero")
    return np.array(factors, float)
