"""Presets and overrides."""

from collections.abc import Mapping
from typing import Any

from gridbeat.chip import npu, spiking
from gridbeat.chip.description import Chip

PRESETS: dict[str, dict[str, object]] = {
    "tiny": {"clock_mhz": 50, **npu.PRESETS["tiny"], **spiking.PRESETS["tiny"]},
    "edge": {},
    "server": {**npu.PRESETS["server"], **spiking.PRESETS["server"]},
}


def load_chip(source: str = "edge", overrides: Mapping[str, object] | None = None) -> Chip:
    """A preset, with `overrides` such as `{"npu.rows": 32}`."""
    tables: dict[str, Any] = {}
    for key, value in {**PRESETS[source], **(overrides or {})}.items():
        table, _, name = key.rpartition(".")
        (tables.setdefault(table, {}) if table else tables)[name] = value
    return Chip.model_validate(tables)
