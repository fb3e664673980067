"""Published models from the Hugging Face Hub, against recordings of transformers."""

import numpy as np
import pytest
from scipy.special import log_softmax

import gridbeat

pytestmark = pytest.mark.slow

MODELS = {"smollm2": "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "hf:distilbert/distilgpt2"}


@pytest.mark.parametrize(
    ("name", "precision", "backend", "most_perplexity", "least_agreement"),
    [
        ("smollm2", "w8a16", "float", 1.0001, 0.999),
        ("distilgpt2", "w8a16", "float", 1.0001, 0.999),
        ("smollm2", "w8a16", "sim", 1.02, 0.92),
        ("distilgpt2", "w8a16", "sim", 1.02, 0.92),
        ("smollm2", "w4a16", "sim", 1.12, 0.78),
    ],
)
def test_predictions_are_near_those_of_transformers(data, name, precision, backend, most_perplexity, least_agreement):
    recorded = np.load(data / "language" / f"{name}.npz")
    program, losses, likeliest = gridbeat.compile(MODELS[name], precision=precision), [], []
    for ids in recorded["ids"]:
        logits = program.logits(ids[:-1], backend)
        losses.append(-log_softmax(logits, -1)[range(len(logits)), ids[1:]])
        likeliest.append(logits.argmax(-1))
    assert np.exp(np.mean(losses) - recorded["nll"].mean()) <= most_perplexity
    assert np.mean(likeliest == recorded["top1"]) >= least_agreement


def test_smollm2_answers_a_question():
    result = gridbeat.compile(MODELS["smollm2"]).generate("What is the capital of France?", 24, chat=True)
    assert result.text.startswith("The capital of France is Paris")


def test_a_token_of_smollm2_is_the_same_on_the_verilog(verilator):
    assert gridbeat.compile(MODELS["smollm2"], "edge").verify("Paris").mismatch is None
