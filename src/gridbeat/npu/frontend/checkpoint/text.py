"""Text to tokens and back, and the chat template."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from gridbeat.errors import InputError, ModelError
from gridbeat.files import read_text
from gridbeat.npu.frontend.checkpoint.folder import Folder, library


class Tokenizer:
    def __init__(self, path: Path, folder: Folder) -> None:
        self._folder, tokenizers = folder, library("tokenizers")
        try:
            whole_texts = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
            loaded = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
            # Version 1 added this step, and transformers holds many users at the version before.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # the library raises plain ones
            raise ModelError(f"{folder.place}/{path.name}: cannot read it ({error}); get the file again") from None

    def encode(self, text: str, chat: bool = False) -> list[int]:
        """With `chat`, the text is a user's message, and the tokens end where the answer starts."""
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the text has bytes that are not UTF-8; convert it") from None
        return list(self._tokenizer.encode(self._as_chat(text) if chat else text, add_special_tokens=not chat).ids)

    def pieces(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text of `tokens` as they come. A character that spans tokens waits for the last of them."""
        before, waiting = list(prompt), []
        for token in tokens:
            waiting.append(token)
            if (piece := self._added(before, waiting)) and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
                yield piece
                before, waiting = waiting, []
        if piece := self._added(before, waiting):
            yield piece

    def _added(self, before: list[int], ids: list[int]) -> str:
        """A token's leading space can depend on what comes before it."""
        start, whole = self._tokenizer.decode(before), self._tokenizer.decode(before + ids)
        return str(whole[len(start) :] if whole.startswith(start) else self._tokenizer.decode(ids))

    def _as_chat(self, message: str) -> str:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        config = self._folder.json("tokenizer_config.json") or {}
        special = {
            key: token.get("content") if isinstance(token, dict) else token
            for key, token in config.items()
            if key.endswith("_token") and isinstance(token, str | dict)
        }
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        environment.globals |= {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
        template, messages = self._template(config), [{"role": "user", "content": message}]
        try:
            return environment.from_string(template).render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None, **special
            )
        except Exception as error:  # a template is a program
            raise ModelError(f"{self._folder.place}: its chat template fails ({error}); leave out --chat") from None

    def _template(self, config: dict[str, Any]) -> str:
        path = self._folder.find("chat_template.jinja")
        template = read_text(path, ModelError) if path else config.get("chat_template")
        if isinstance(template, list):
            named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
            template = next(named, {}).get("template")
        if not isinstance(template, str):
            raise InputError(f"{self._folder.place}: it has no chat template; leave out --chat")
        return template


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
