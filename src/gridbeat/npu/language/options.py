"""What a user can choose for a language model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridbeat.errors import InputError
from gridbeat.files import read_text
from gridbeat.npu.frontend.checkpoint import Checkpoint
from gridbeat.options import PRECISIONS, Precision


@dataclass(frozen=True)
class LanguageOptions:
    precision: Precision = "w8a16"
    context: int | None = None
    """None is what each request needs."""
    calibration: Any = None
    chat: bool = False
    batch: int = 1
    prompt_tokens: int | None = None
    tokens: int | None = None

    @property
    def bits(self) -> int:
        return PRECISIONS[self.precision].weight_bits

    @property
    def digits(self) -> int:
        return PRECISIONS[self.precision].digits


def calibration_tokens(checkpoint: Checkpoint, given: Any) -> list[list[int]]:
    """From a text file, a text, a row of ids, or a list of texts or rows."""
    place = "calibration"
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".txt")):
        place, given = os.fspath(given), read_text(Path(given), InputError)
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if texts and not isinstance(texts[0], Iterable):
        texts = [texts]
    rows = [checkpoint.tokens(text) for text in texts if not isinstance(text, str) or text.strip()]
    if not any(rows):
        raise InputError(f"{place}: there is no text in it; give a few thousand words, or leave it out")
    return rows
