"""The chip's predictions against the float model's."""

from collections.abc import Sequence

import numpy as np

from gridbeat.npu.graph import Array
from gridbeat.report import Quality

POOR_DIVERGENCE = 0.1
"""Nats a token. SmolLM2 then has about a fifth of its likeliest tokens changed."""
LARGEST_LOSS = 700.0
"""Its exponential is still a float."""


class Comparer:
    def __init__(self) -> None:
        self.losses: list[float] = []
        """For each position, minus the log of the probability that the chip gave the token that followed."""
        self._float_losses: list[float] = []
        self._divergence, self._agreed = 0.0, 0

    def add(self, logits: Array, float_logits: Array, following: Sequence[int]) -> None:
        for ours, theirs, token in zip(map(_logs, logits), map(_logs, float_logits), following, strict=True):
            self.losses.append(-ours[token])
            self._float_losses.append(-theirs[token])
            self._divergence += np.exp(theirs) @ (theirs - ours)
            self._agreed += int(ours.argmax() == theirs.argmax())

    def quality(self) -> Quality:
        count = len(self.losses)
        return Quality(
            tokens=count,
            perplexity=_perplexity(self.losses),
            float_perplexity=_perplexity(self._float_losses),
            kl_divergence=max(self._divergence / count, 0),
            top1_agreement=self._agreed / count,
        )


def _perplexity(losses: Sequence[float]) -> float:
    return float(np.exp(np.minimum(np.mean(losses), LARGEST_LOSS)))


def _logs(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def quality_warnings(quality: Quality, precision: str) -> list[str]:
    if quality.kl_divergence < POOR_DIVERGENCE:
        return []
    cure = "Try --calibration with text like this" if precision == "w8a16" else "--precision w8a16 is closer"
    return [f"At {precision} the predictions are {quality.kl_divergence:.2f} nats from the float model's. {cure}."]
