"""Reads the keys of a config with their types checked, and remembers which were read."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from gridbeat.errors import ModelError

LARGEST = 1 << 24
"""Of any size in a config."""


class Settings:
    """A key that is null is one left out. A key with no default must be there."""

    def __init__(self, values: Mapping[str, Any], place: str, prefix: str = "") -> None:
        self.values, self._place, self._prefix = values, place, prefix
        self._read: set[str] = set()

    @property
    def unread(self) -> list[str]:
        return [key for key, value in self.values.items() if key not in self._read and value is not None]

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return default if self.values.get(key) is None else self.values[key]

    def section(self, key: str) -> "Settings":
        if not isinstance(values := self.get(key, {}), dict):
            raise self.refusal(key, "it should be an object")
        return Settings(values, self._place, f"{key}.")

    def size(self, key: str, default: int | None = None, least: int = 1, most: int = LARGEST) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self.refusal(key, f"it should be a whole number from {least} to {most:,}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < 1e30:
            raise self.refusal(key, "it should be a number above zero")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if type(value := self.get(key, default)) is not bool:
            raise self.refusal(key, "it should be true or false")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        if not isinstance(value := self.get(key, default), str) or value not in choices:
            raise self.refusal(key, f"gridbeat handles {', '.join(choices)}")
        return value

    def refusal(self, key: str, reason: str = "gridbeat does not handle that") -> ModelError:
        value = "missing" if self.values.get(key) is None else json.dumps(self.values[key])
        shown = value if len(value) <= 60 else f"{value[:57]}..."
        return ModelError(f"{self._place}: {self._prefix}{key} is {shown}; {reason}")
