"""Small random language models, saved as Hugging Face saves them.

`python tests/support/checkpoints.py` records what transformers gives for each. Nothing else needs that library.
"""

import json
import tempfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).parents[1] / "fixtures" / "transformers_logits.npz"
VOCABULARY, END, START = 260, 256, 257
IDS = np.random.default_rng(0).integers(VOCABULARY, size=24)
RECORDED_LOGITS = np.s_[:, ::13]
TEMPLATE = "{% for each in messages %}\n{{ bos_token }}{{ each.role }}: {{ each.content }}\n{% endfor %}\nbot:"

SIZES = {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "vocab_size": VOCABULARY,
    "eos_token_id": END,
}
GPT2 = {"model_type": "gpt2", "n_embd": 36, "n_head": 4, "n_layer": 2, "n_positions": 64, "vocab_size": VOCABULARY}


def family(name, **settings):
    return {"model_type": name, **SIZES, **settings}


def scaled(**rope):
    return family("llama", rope_parameters={"rope_theta": 50.0, "original_max_position_embeddings": 32, **rope})


FAMILIES = {
    "llama": family("llama", attention_bias=True, mlp_bias=True, hidden_act="gelu", rope_theta=500),
    "mistral": family("mistral", head_dim=16, sliding_window=32, num_key_value_heads=1),
    "qwen2": family("qwen2", tie_word_embeddings=True, sliding_window=4, use_sliding_window=False),
    "qwen3": family("qwen3", head_dim=12, rms_norm_eps=0.01),
    "gpt2": GPT2,
    "gpt2 by layer": GPT2 | {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu", "n_inner": 50},
}
CONFIGS = FAMILIES | {
    "gpt2 unscaled": GPT2 | {"scale_attn_weights": False, "tie_word_embeddings": False},
    "old linear": family("llama", rope_theta=50.0, rope_scaling={"type": "linear", "factor": 2.0}),
    "old dynamic": family("llama", rope_scaling={"type": "dynamic", "factor": 2.0}),
    "llama3": scaled(rope_type="llama3", factor=2.0, low_freq_factor=1.0, high_freq_factor=4.0),
    "yarn": scaled(rope_type="yarn", factor=2.0),
    "tuned yarn": scaled(
        rope_type="yarn", factor=2.0, beta_fast=3.0, beta_slow=0.5, truncate=False, mscale=2.0, mscale_all_dim=0.5
    ),
    "longrope": scaled(rope_type="longrope", short_factor=[1.0, 1.1, 1.5, 2.0, 3.0], long_factor=[4.0] * 5),
}


def _gpt2_shapes(config):
    width = config["n_embd"]
    inner = config.get("n_inner", 4 * width)
    shapes = {"wte.weight": (VOCABULARY, width), "wpe.weight": (config["n_positions"], width)}
    shapes |= {"ln_f.weight": (width,), "ln_f.bias": (width,)}
    layer = {"ln_1": (width,), "ln_2": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    for name, shape in (layer | {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}).items():
        for index in range(config["n_layer"]):
            shapes |= {f"h.{index}.{name}.weight": shape, f"h.{index}.{name}.bias": shape[-1:]}
    head = {} if config.get("tie_word_embeddings", True) else {"lm_head.weight": (VOCABULARY, width)}
    return {f"transformer.{name}": shape for name, shape in shapes.items()} | head


def _llama_shapes(config):
    width, inner, kind = config["hidden_size"], config["intermediate_size"], config["model_type"]
    size = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    layer = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    for part, matrices, key in ("self_attn", attention, "attention_bias"), ("mlp", mlp, "mlp_bias"):
        for name, shape in matrices.items():
            layer[f"{part}.{name}_proj.weight"] = shape
            if config.get(key) or (kind == "qwen2" and name in ("q", "k", "v")):
                layer[f"{part}.{name}_proj.bias"] = shape[:1]
    if kind == "qwen3":
        layer |= {"self_attn.q_norm.weight": (size,), "self_attn.k_norm.weight": (size,)}
    table = config["vocab_size"], width
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (width,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes | ({} if config.get("tie_word_embeddings") else {"lm_head.weight": table})


def tensors_of(config):
    tensors = {}
    for name, shape in (_gpt2_shapes if config["model_type"] == "gpt2" else _llama_shapes)(config).items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(is_gain, 0.16, shape)
        tensors[name] = values.astype(np.float32).astype(ml_dtypes.bfloat16)
    return tensors


def write_config(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_checkpoint(folder, config, tensors=None, shards=1):
    """With a tokenizer whose tokens are bytes, and a chat template."""
    write_config(folder, config)
    tensors = tensors or tensors_of(config)
    files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    homes = {name: files[index % shards] if shards > 1 else "model.safetensors" for index, name in enumerate(tensors)}
    for file in set(homes.values()):
        save_file({name: tensors[name] for name in homes if homes[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "bos_token": "<s>"}))
    return folder


def _tokenizer():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    special = {"</s>": END, "<s>": START}
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | special
    return {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [{"id": token, "content": text, **flags} for text, token in special.items()],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }


def _record():
    import torch
    from transformers import AutoModelForCausalLM

    logits = {}
    for name, config in CONFIGS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            write_checkpoint(Path(folder), config)
            model, found = AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32, use_kernels=False, output_loading_info=True
            )
            assert not any(found.values()), found
            logits[name] = model(torch.tensor(IDS)[None]).logits[0].numpy()[RECORDED_LOGITS]
    np.savez_compressed(RECORDED, **logits)


if __name__ == "__main__":
    _record()
