"""The sequences that a language model is calibrated on."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from gridbeat.npu.frontend.checkpoint import Checkpoint
from gridbeat.npu.graph.floats import NIBBLE

WINDOW = 256
"""Tokens of a sequence. A longer text is cut into such."""
MOST_TOKENS = {8: 1024, NIBBLE.bits: 32_768}
"""For weights of each size. 8 bits need only each channel's spread."""
RANDOM_TOKENS = 2048


def bundled(checkpoint: Checkpoint) -> list[list[int]]:
    """Passages of many kinds. With no tokenizer to read them, seeded random tokens."""
    if checkpoint.tokenizer is None:
        return [np.random.default_rng(0).integers(checkpoint.decoder.vocabulary, size=RANDOM_TOKENS).tolist()]
    passages = files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8").split("\n\n\n")
    return [checkpoint.tokens(passage) for passage in passages]


def windows(checkpoint: Checkpoint, texts: Sequence[list[int]], bits: int) -> list[list[int]]:
    """If there are too many, some from all through the texts."""
    size = min(WINDOW, checkpoint.decoder.longest.tokens)
    pieces = [ids[start : start + size] for ids in texts for start in range(0, len(ids), size)]
    return pieces[:: -(-sum(map(len, pieces)) // MOST_TOKENS[bits])]
