"""config.json to a `Decoder`. A key that is left out has the default that transformers gives it."""

from fnmatch import fnmatch
from typing import NamedTuple

from gridbeat.npu.frontend.checkpoint.decoder import Activation, Decoder, DenseRole, Limit
from gridbeat.npu.frontend.checkpoint.folder import Folder
from gridbeat.npu.frontend.checkpoint.rotary import read_rotary
from gridbeat.npu.frontend.checkpoint.settings import Settings

MOST_LAYERS = 1024
MOST_HEAD_SIZE = 4096


class Family(NamedTuple):
    architecture: str
    positions: int
    cache_heads: int | None = None
    head_size: int | None = None


FAMILIES = {
    "llama": Family("LlamaForCausalLM", 2048),
    "mistral": Family("MistralForCausalLM", 131_072, cache_heads=8),
    "qwen2": Family("Qwen2ForCausalLM", 32_768, cache_heads=32),
    "qwen3": Family("Qwen3ForCausalLM", 32_768, cache_heads=32, head_size=128),
    "gpt2": Family("GPT2LMHeadModel", 1024),
}
ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
NEUTRAL: dict[str, object] = {
    "*quantization_config": None,
    "add_cross_attention": False,
    "is_encoder_decoder": False,
    "is_causal": True,
    "use_bidirectional_attention": False,
    "*_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "*_multiplier": 1,
    "use_mrope": False,
    "use_qk_norm": False,
    "*alibi*": False,
    "*softcap*": None,
    "*experts*": None,
    "clip_qkv": None,
    "pruned_heads": {},
    "per_layer_config": {},
    "attention_chunk_size": None,
    "dual_chunk_attention_config": None,
    "auto_map": {},
}
"""Keys that ask for arithmetic which a `Decoder` lacks, unless they have this value or their family reads them."""
HARMLESS = (
    "_*", "*_token_id", "*dropout", "*_pdrop", "*dtype", "*version", "summary_*", "output_*", "initializer_range",
    "use_cache", "pretraining_tp", "task_specific_params", "id2label", "label2id", "n_ctx", "n_special", "return_dict",
    "reorder_and_upcast_attn", "is_llama_config", "transformers.js_config", "gradient_checkpointing", "is_decoder",
    "tokenizer_class", "chunk_size_feed_forward",
)  # fmt: skip
"""Keys for training, for tools, or for the order of float operations."""


def read_config(folder: Folder) -> tuple[Decoder, list[str]]:
    """With warnings."""
    config = Settings(folder.config(), folder.config_place)
    family = _family(config)
    decoder = _gpt2(config) if family == "gpt2" else _llama_like(config, family)
    unknown = []
    for key in config.unread:
        neutral = [value for pattern, value in NEUTRAL.items() if fnmatch(key, pattern)]
        if neutral and config.values[key] != neutral[0]:
            raise config.refusal(key)
        if not neutral and not any(fnmatch(key, pattern) for pattern in HARMLESS):
            unknown.append(key)
    listed = ", ".join(unknown[:5]) + (f" and {len(unknown) - 5} more" if len(unknown) > 5 else "")
    return decoder, [f"These keys of the config are no part of {family}, and were ignored: {listed}."] * bool(unknown)


def stop_tokens(folder: Folder) -> frozenset[int]:
    """Those that end a text."""
    ends = (folder.json("generation_config.json") or {}).get("eos_token_id", folder.config().get("eos_token_id"))
    return frozenset(each for each in (ends if isinstance(ends, list) else [ends]) if isinstance(each, int))


def _family(config: Settings) -> str:
    named = config.get("architectures", [])
    implied = next((name for name, family in FAMILIES.items() if named == [family.architecture]), None)
    if named and not implied:
        handled = ", ".join(family.architecture for family in FAMILIES.values())
        kind = config.get("model_type")
        raise config.refusal("architectures", f"gridbeat handles {handled}, and not this model_type {kind}")
    return config.choice("model_type", FAMILIES, implied)


def _gpt2(config: Settings) -> Decoder:
    def size(key: str, alias: str, default: int, **bounds: int) -> int:
        return config.size(alias, config.size(key, default, **bounds), **bounds)

    width, heads = size("n_embd", "hidden_size", 768), size("n_head", "num_attention_heads", 12)
    layers = size("n_layer", "num_hidden_layers", 12, most=MOST_LAYERS)
    positions = Limit(size("n_positions", "max_position_embeddings", FAMILIES["gpt2"].positions), "n_positions")
    if width % heads:
        raise config.refusal("n_head", f"it should divide the width, {width}")
    scale = (width // heads) ** -0.5 if config.flag("scale_attn_weights", True) else 1.0
    by_layer = config.flag("scale_attn_by_inverse_layer_idx")
    return Decoder(
        family="gpt2",
        layers=layers,
        width=width,
        heads=heads,
        cache_heads=heads,
        head_size=width // heads,
        mlp_width=config.size("n_inner", 4 * width),
        vocabulary=config.size("vocab_size", 50_257),
        activation=ACTIVATIONS[config.choice("activation_function", ACTIVATIONS, "gelu_new")],
        gated=False,
        centred=True,
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        biased=frozenset(("qkv", "out", "up", "down")),
        tied=config.flag("tie_word_embeddings", True),
        rotary=None,
        score_scales=tuple(scale / (layer + 1 if by_layer else 1) for layer in range(layers)),
        trained=positions,
        limits=(positions,),
    )


def _llama_like(config: Settings, name: str) -> Decoder:
    family = FAMILIES[name]
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    layers = config.size("num_hidden_layers", most=MOST_LAYERS)
    left_out = "num_key_value_heads" not in config.values
    cache_heads = config.size("num_key_value_heads", (left_out and family.cache_heads) or heads)
    head_size = config.size("head_dim", family.head_size or width // heads, most=MOST_HEAD_SIZE)
    if heads % cache_heads:
        raise config.refusal("num_key_value_heads", f"it should divide num_attention_heads, {heads}")
    if head_size % 2:
        raise config.refusal("head_dim", f"a rotary embedding needs heads of an even size, and these have {head_size}")
    positions = config.size("max_position_embeddings", family.positions)
    rotary, limits = read_rotary(config, head_size, positions)
    biased: set[DenseRole] = {"qkv"} if name == "qwen2" else set()
    if name in ("llama", "qwen3") and config.flag("attention_bias"):
        biased |= {"qkv", "out"}
    if name == "llama" and config.flag("mlp_bias"):
        biased |= {"up", "down"}
    return Decoder(
        family=name,
        layers=layers,
        width=width,
        heads=heads,
        cache_heads=cache_heads,
        head_size=head_size,
        mlp_width=config.size("intermediate_size"),
        vocabulary=config.size("vocab_size"),
        activation=ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "silu")],
        gated=True,
        centred=False,
        epsilon=config.number("rms_norm_eps", 1e-6),
        biased=frozenset(biased),
        tied=config.flag("tie_word_embeddings"),
        rotary=rotary,
        score_scales=(head_size**-0.5,) * layers,
        trained=Limit(positions, "max_position_embeddings"),
        limits=(*limits, *_window(config, name, layers)),
        head_norms=name == "qwen3",
    )


def _window(config: Settings, family: str, layers: int) -> tuple[Limit, ...]:
    """Attention with a sliding window is plain attention until a sequence outgrows it."""
    kinds = config.get("layer_types", [])
    if not isinstance(kinds, list) or any(kind not in ("full_attention", "sliding_attention") for kind in kinds):
        raise config.refusal("layer_types")
    window = config.get("sliding_window") if "sliding_window" in config.values or family == "llama" else 4096
    if family in ("qwen2", "qwen3"):
        first = config.size("max_window_layers", 28, least=0)
        if not (config.flag("use_sliding_window") and ("sliding_attention" in kinds if kinds else first < layers)):
            return ()
    if window is None:
        return ()
    return (Limit(config.size("sliding_window", window), "sliding_window, past which gridbeat does not follow it"),)
