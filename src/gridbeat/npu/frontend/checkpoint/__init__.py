"""A language model as Hugging Face stores it: config.json, safetensors files and a tokenizer."""

from functools import cached_property
from typing import Any

import numpy as np

from gridbeat.errors import InputError
from gridbeat.npu.frontend.checkpoint.config import read_config, stop_tokens
from gridbeat.npu.frontend.checkpoint.folder import Folder
from gridbeat.npu.frontend.checkpoint.text import Tokenizer
from gridbeat.npu.frontend.checkpoint.weights import Weights


class Checkpoint:
    """Opening one reads config.json alone. The other files are read, or downloaded, when first needed."""

    def __init__(self, source: str) -> None:
        self._folder = Folder(source)
        self.name = self._folder.name
        self.config_file = self._folder.config_file
        self.decoder, self.warnings = read_config(self._folder)

    @cached_property
    def weights(self) -> Weights:
        return Weights(self._folder, self.decoder)

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        path = self._folder.find("tokenizer.json")
        return Tokenizer(path, self._folder) if path else None

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        return stop_tokens(self._folder)

    def tokens(self, text: Any, chat: bool = False) -> list[int]:
        """From a string, or from a row of token ids."""
        if isinstance(text, str):
            if self.tokenizer is None:
                _ = self.weights  # a fault of theirs would matter more
                raise InputError(f"{self._folder.place}: it has no tokenizer.json; add that file, or give token ids")
            text = self.tokenizer.encode(text, chat)
        elif chat:
            raise InputError("--chat puts a text in the chat template; give a text, not token ids")
        ids, count = np.asarray(text, object), self.decoder.vocabulary
        if ids.ndim != 1 or not all(isinstance(token, int | np.integer) for token in ids):
            raise InputError("give a text, or token ids as one row of whole numbers")
        if outside := [token for token in ids if not 0 <= token < count]:
            raise InputError(f"{self._folder.place}: it has no token {outside[0]}; its ids are 0 to {count - 1:,}")
        return [int(token) for token in ids]
