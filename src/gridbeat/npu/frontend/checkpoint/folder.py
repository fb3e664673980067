"""A checkpoint's files, from a folder or from the Hugging Face Hub."""

import json
import os
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from gridbeat.errors import ModelError, ToolError
from gridbeat.files import read_text
from gridbeat.options import HUB


def library(name: str) -> ModuleType:
    """One of the extra's."""
    try:
        return import_module(name)
    except ImportError:
        raise ToolError(f"language models need {name}; install it with `pip install 'gridbeat[language]'`") from None


class Folder:
    def __init__(self, source: str) -> None:
        """`source` is `hf:OWNER/NAME`, a folder, or its config.json."""
        self._repository = source.removeprefix(HUB) if source.startswith(HUB) else None
        self._path = Path(source).parent if os.path.isfile(source) else Path(source)
        self._config = Path(source).name if os.path.isfile(source) else "config.json"
        self.place = source if self._repository is not None else str(self._path)
        self.name = self._repository or self._path.resolve().name
        if self._config != "config.json":
            self.name = Path(source).stem
        self.config_place = f"{self.place}/{self._config}"
        self._downloads: dict[str, Path | None] = {}

    def find(self, name: str) -> Path | None:
        if self._repository is not None:
            if name not in self._downloads:
                self._downloads[name] = self._download(self._repository, name)
            return self._downloads[name]
        return self._path / name if (self._path / name).is_file() else None

    @property
    def config_file(self) -> Path:
        if (path := self.find(self._config)) is None:
            raise ModelError(f"{self.place}: found no config.json there; check the name of the checkpoint")
        return path

    def config(self) -> dict[str, Any]:
        return self.json(self.config_file.name) or {}

    def json(self, name: str) -> dict[str, Any] | None:
        if (path := self.find(name)) is None:
            return None
        try:
            content = json.loads(read_text(path, ModelError))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{self.place}/{name}: this is not JSON ({error}); get the file again") from None
        if not isinstance(content, dict):
            raise ModelError(f"{self.place}/{name}: it should hold one JSON object; get the file again")
        return content

    def _download(self, repository: str, name: str) -> Path | None:
        hub, errors = library("huggingface_hub"), library("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(repository, name))
        except errors.HFValidationError:
            cause = f"that is not a model's name; write {HUB}OWNER/NAME"
        except errors.GatedRepoError:
            cause = "the model is gated; accept its terms on the Hub, and run `hf auth login`"
        except errors.RepositoryNotFoundError:
            cause = "the Hub has no such model; check the name, or run `hf auth login` if it is private"
        except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
            # A mirror's 404 is not the library's "no such entry". Offline, the cache knows what did not exist.
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            missing = any(each is not None and each.status_code == HTTPStatus.NOT_FOUND for each in responses)
            if missing or hub.try_to_load_from_cache(repository, name) is not None:
                return None
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            cause = f"cannot download {name} ({reason}); check the name and the connection, or give a folder"
        raise ModelError(f"{self.place}: {cause}")
