"""Reading checkpoints, against what transformers gives for the same files."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from support.checkpoints import (
    CONFIGS,
    GPT2,
    IDS,
    RECORDED,
    RECORDED_LOGITS,
    START,
    family,
    tensors_of,
    write_checkpoint,
    write_config,
)
from support.commands import refusal, reported

import gridbeat
from gridbeat.npu.frontend.checkpoint import Checkpoint

LLAMA = family("llama")


def float_logits(folder, ids=IDS):
    return gridbeat.compile(folder).logits(ids, "float")


@pytest.mark.parametrize("name", CONFIGS)
def test_the_float_model_gives_the_logits_of_transformers(tmp_path, name):
    found = float_logits(write_checkpoint(tmp_path, CONFIGS[name], shards=1 + len(name) % 3))
    np.testing.assert_allclose(found[RECORDED_LOGITS], np.load(RECORDED)[name], atol=5e-5)


@pytest.mark.parametrize("name", ["small_llama", "small_gpt2"])
def test_checkpoints_that_transformers_saved_give_its_logits(data, name):
    expected = np.load(data / "language" / name / "expected.npz")
    np.testing.assert_allclose(float_logits(data / "language" / name, expected["ids"]), expected["logits"], atol=5e-5)


def test_old_files_with_no_prefix_and_with_saved_masks_are_the_same_model(tmp_path):
    tensors = {name.removeprefix("transformer."): each.astype(np.float32) for name, each in tensors_of(GPT2).items()}
    tensors |= {"h.0.attn.bias": np.ones((1, 1, 4, 4), np.uint8), "lm_head.weight": tensors["wte.weight"]}
    found = float_logits(write_checkpoint(tmp_path, GPT2, tensors))
    np.testing.assert_allclose(found[RECORDED_LOGITS], np.load(RECORDED)["gpt2"], atol=5e-5)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "mamba"}, 'model_type is "mamba"'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "40"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"head_dim": 7}, "head_dim"),
        ({"rope_scaling": {"rope_type": "su"}}, "rope_scaling.rope_type"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"rope_parameters": {"mrope_section": [2, 3]}}, "rope_parameters.mrope_section"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ({"num_local_experts": 8}, "num_local_experts"),
        ({"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ({"model_type": "mistral", "attention_bias": True}, "attention_bias"),
        ({"model_type": "mistral", "sliding_window": 16}, "sliding_window"),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}, "sliding_"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}, "max_position_embeddings": 16}, "dynamic"),
        ({"model_type": "gpt2", "max_position_embeddings": 16}, "n_positions"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_a_setting_that_is_not_handled_is_refused_by_name(tmp_path, settings, named):
    assert named in refusal("estimate", write_config(tmp_path, LLAMA | settings), "--context", 32)


def test_a_key_that_means_nothing_to_the_family_is_named_in_a_warning(tmp_path):
    folder = write_config(tmp_path, LLAMA | {"torch_dtype": "float16", "use_cache": True, "tuned_by": "a tool"})
    [warning] = reported("estimate", folder)["warnings"]
    assert warning.endswith("ignored: tuned_by.")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "no tensor norm.weight"),
        (lambda tensors: tensors.update({"model.norm.weight": np.ones(3)}), "is (3,), and the config says (40,)"),
        (lambda tensors: tensors.update({"model.norm.weight": np.ones(40, np.int8)}), "is I8"),
        (lambda tensors: tensors.update({"model.norm.weight": np.full(40, np.nan)}), "NaN"),
        (lambda tensors: tensors.update({"model.norm.bias": np.ones(40)}), "no use for the tensor norm.bias"),
    ],
)
def test_weights_that_are_not_the_configs_are_refused(tmp_path, change, cause):
    change(tensors := tensors_of(LLAMA))
    assert cause in refusal("generate", write_checkpoint(tmp_path, LLAMA, tensors), "--prompt", "a")


def test_a_missing_or_broken_file_is_named(tmp_path):
    def cause():
        return refusal("generate", tmp_path, "--prompt", "a")

    shard = write_checkpoint(tmp_path, LLAMA, shards=2) / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-9])
    assert f"{shard.name}: cannot read it" in cause()
    shard.unlink()
    assert f"the shard {shard.name} is missing" in cause()
    (tmp_path / "model.safetensors.index.json").unlink()
    assert "can only be estimated" in cause()
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "tokenizer.json: cannot read it" in cause()
    (tmp_path / "config.json").write_text("{")
    assert "config.json: this is not JSON" in cause()
    (tmp_path / "config.json").unlink()
    assert "no config.json" in cause()


def test_a_chat_template_is_taken_from_either_file(tmp_path):
    checkpoint = Checkpoint(str(write_checkpoint(tmp_path, LLAMA)))
    assert checkpoint.tokens("{{ é }}", chat=True) == [START, *"user: {{ é }}\nbot:".encode()]
    (tmp_path / "chat_template.jinja").write_text("{{ messages | tojson }}")
    assert json.loads(bytes(checkpoint.tokens("<é>", chat=True))) == [{"role": "user", "content": "<é>"}]
    (tmp_path / "chat_template.jinja").write_text("{{ raise_exception('no system message') }}")
    assert "no system message" in refusal("generate", tmp_path, "--prompt", "a", "--chat")
    for name in "chat_template.jinja", "tokenizer_config.json":
        (tmp_path / name).unlink()
    assert "no chat template" in refusal("generate", tmp_path, "--prompt", "a", "--chat")


def test_an_estimate_from_the_hub_downloads_only_the_config(tmp_path, monkeypatch):
    asked = []

    def download(repository, name):
        asked.append((repository, name))
        return write_config(tmp_path, LLAMA) / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert reported("estimate", "hf:owner/model")["model"] == "owner/model"
    assert asked == [("owner/model", "config.json")]


@pytest.mark.parametrize("status", [404, 503])
def test_a_mirrors_404_is_a_file_that_is_not_there_and_its_other_failures_are_named(tmp_path, monkeypatch, status):
    def download(repository, name):
        if (tmp_path / name).exists():
            return tmp_path / name
        cause = OSError(f"status {status}")
        cause.response = SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("not in the cache") from cause

    write_checkpoint(tmp_path, LLAMA, shards=2)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    arguments = "generate", "hf:owner/model", "--prompt", "a", "--chat", "--tokens", 1
    if status == 404:
        assert reported(*arguments)["generation"]["tokens"] == 1
    else:
        assert "cannot download chat_template.jinja (status 503)" in refusal(*arguments)
