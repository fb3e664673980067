"""Quantised language models on the reference interpreter."""

import numpy as np
import pytest
from support.checkpoints import FAMILIES, IDS, RECORDED, RECORDED_LOGITS, family, tensors_of, write_checkpoint

import gridbeat
from gridbeat.errors import InputError
from gridbeat.npu.graph.floats import MOST_GROUP_SCALE
from gridbeat.npu.quantise import matrices
from gridbeat.npu.quantise.decoder.layers import Quantiser


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("precision", "most"), [("w8a16", 0.035), ("w8a8", 0.05), ("w4a16", 0.4)])
def test_each_precision_is_near_transformers(tmp_path, name, precision, most):
    program = gridbeat.compile(write_checkpoint(tmp_path, FAMILIES[name]), precision=precision)
    assert error(program.logits(IDS, "reference")[RECORDED_LOGITS], np.load(RECORDED)[name]) < most


@pytest.mark.parametrize(("name", "key", "query"), [("qwen2", "k_proj", "q_proj"), ("qwen3", "k_norm", "q_norm")])
def test_a_huge_channel_of_the_keys_does_not_spoil_the_8_bit_cache(tmp_path, name, key, query):
    tensors = {each: values.astype(np.float32) for each, values in tensors_of(FAMILIES[name]).items()}
    for each, values in tensors.items():
        values[:: {"qwen2": 5, "qwen3": 6}[name]] *= 256 if key in each else 1 / 256 if query in each else 1
    program = gridbeat.compile(write_checkpoint(tmp_path, FAMILIES[name], tensors))
    assert error(program.logits(IDS, "reference")[RECORDED_LOGITS], np.load(RECORDED)[name]) < 0.035


def test_gptq_beats_rounding_on_inputs_that_it_has_not_seen():
    random, parts = np.random.default_rng(0), (40, 40, 70)
    mixing = random.normal(size=(150, 150)) * np.geomspace(1, 0.02, 150)[:, None]
    seen, unseen = (random.normal(size=(2, 1000, 150)) @ mixing).astype(np.float32)
    weights = random.normal(size=(150, 24)).astype(np.float32)
    weights[:, 0] = seen[:, 3] = 0
    chosen, rounded = (matrices.in_4_bits(weights, None, x, parts) for x in (seen, np.eye(150, dtype=np.float32)))
    errors = [error(unseen @ matrices.real_weights(each, parts), unseen @ weights) for each in (chosen, rounded)]
    assert errors[0] < 0.7 * errors[1] < 0.07
    assert (chosen.codes.min(), chosen.codes.max()) == (-8, 7)
    assert chosen.group_scales.shape == (7, 24) and chosen.group_scales.max() == MOST_GROUP_SCALE


def test_a_4_bit_matrix_makes_up_for_inputs_that_earlier_rounding_has_moved():
    random = np.random.default_rng(0)
    exact, weights = (random.normal(size=shape).astype(np.float32) for shape in ((500, 32), (32, 16)))
    moved, wanted = exact + np.roll(exact, 1, 1) / 2, exact @ weights
    plain, aimed = (matrices.in_4_bits(weights, None, moved, (32,), aim) for aim in (None, wanted))
    errors = [error(moved @ matrices.real_weights(each, (32,)), wanted) for each in (plain, aimed)]
    assert errors[1] < 0.85 * errors[0]


def test_a_model_is_quantised_again_only_when_something_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDBEAT_CACHE", str(tmp_path / "cache"))
    made, layers, config = [], Quantiser.layers, family("llama")
    monkeypatch.setattr(Quantiser, "layers", lambda self: made.append(1) or layers(self))

    def quantises(tensors=None, settings=None, **options):
        made.clear()
        folder = write_checkpoint(tmp_path / "model", config | (settings or {}), tensors)
        gridbeat.compile(folder, **options).logits(IDS[:2], "reference")
        return bool(made)

    assert quantises()
    assert not quantises(precision="w8a8", context=8)
    assert quantises(precision="w4a16") and quantises(calibration=["other text"])
    assert quantises(settings={"rope_theta": 99})
    assert quantises(tensors_of(config) | {"model.norm.weight": np.ones(40, np.float32)})


def test_calibration_is_the_same_as_a_file_a_text_or_ids(tmp_path):
    folder, text = write_checkpoint(tmp_path, family("llama")), "Some text."
    (file := tmp_path / "own.txt").write_text(text, encoding="utf-8-sig")
    ids = np.array(list(text.encode()))
    first, *same, other = (
        gridbeat.compile(folder, calibration=each).logits(IDS[:3], "reference")
        for each in (file, str(file), text, [text, ""], ids, ids[None], None)
    )
    assert all(np.array_equal(first, each) for each in same) and not np.array_equal(first, other)
    for bad, cause in ([], "no text"), ([[999]], "no token 999"), (np.ones((2, 3)), "whole numbers"):
        with pytest.raises(InputError, match=cause):
            gridbeat.compile(folder, calibration=bad)
