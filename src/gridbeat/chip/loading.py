"""Presets, chip files and overrides."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

from gridbeat.chip import npu, spiking
from gridbeat.chip.description import Chip
from gridbeat.chip.keys import chip_from, flatten
from gridbeat.errors import ChipError
from gridbeat.files import read_text

PRESETS: dict[str, dict[str, object]] = {
    "tiny": {"clock_mhz": 50, **npu.PRESETS["tiny"], **spiking.PRESETS["tiny"]},
    "edge": {},
    "server": {**npu.PRESETS["server"], **spiking.PRESETS["server"]},
    "fpga": {"clock_mhz": 50, **npu.PRESETS["fpga"], **spiking.PRESETS["tiny"]},
}


def load_chip(source: str | os.PathLike[str] | Chip = "edge", overrides: Mapping[str, object] | None = None) -> Chip:
    """A preset, a TOML file or another chip, with `overrides` such as `{"npu.rows": 32}`."""
    if not isinstance(source, str | os.PathLike | Chip) or not isinstance(overrides or {}, Mapping):
        raise ChipError('a chip is a preset or a file, with a dict of changes: load_chip("edge", {"npu.rows": 32})')
    if isinstance(source, Chip):
        values, place = flatten(source.model_dump()), "the chip"
    elif isinstance(source, str) and source in PRESETS:
        values, place = PRESETS[source], f"preset {source}"
    else:
        values, place = _read_file(Path(source)), str(source)
    changes = flatten(overrides or {})
    return chip_from(values | changes, dict.fromkeys(values, place) | dict.fromkeys(changes, "chip setting"))


def _read_file(path: Path) -> dict[str, object]:
    if not os.path.exists(path):
        raise ChipError(f"{path}: no such chip file or preset; give a TOML file or one of {', '.join(PRESETS)}")
    # Text pasted from a web page brings non-breaking spaces, which TOML forbids.
    text = read_text(path, ChipError).replace("\N{NO-BREAK SPACE}", " ")
    if not text.strip():  # as a failed `gridbeat chip ... > FILE` leaves it
        raise ChipError(f"{path}: the file is empty; `gridbeat chip edge` prints a file to start from")
    try:
        return flatten(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise ChipError(f"{path}: not valid TOML: {error}; `gridbeat chip edge` prints a file to start from") from None
