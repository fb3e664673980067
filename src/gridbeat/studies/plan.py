"""The points of a sweep. Everything that would fail at every point is refused here, before any work."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridbeat import api
from gridbeat.chip import Chip
from gridbeat.chip.keys import DEFAULTS, flatten, require_known
from gridbeat.errors import InputError
from gridbeat.options import OPTIONS, Kind, checked, kind_of

MAX_POINTS = 100_000
VARIABLE_OPTIONS = ("allocation", "depthwise", "fusion", "batch", "placement", "reset", "dt")
AUTOMATIC = "auto"
"""The value of `depthwise` that leaves the choice to the compiler."""


@dataclass(frozen=True)
class Subject:
    """A model, with the samples that a spiking network needs."""

    name: str
    kind: Kind
    path: Path
    samples: Path | None
    digest: str


@dataclass(frozen=True)
class Point:
    key: str
    """Changes with anything that the row's figures depend on, so that a stale row is never taken for finished."""
    subject: Subject
    varied: Mapping[str, Any]
    chip: Chip
    overrides: Mapping[str, Any]
    options: Mapping[str, Any]


def plan(
    models: Sequence[Path],
    vary: Mapping[str, Iterable[Any]],
    chip: api.ChipLike,
    overrides: Mapping[str, Any],
    samples: Path | None,
    options: Mapping[str, Any],
) -> list[Point]:
    axes = {key: _values(key, values) for key, values in vary.items()}
    count = len(models) * math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_POINTS:
        raise InputError(f"a sweep has from 1 to {MAX_POINTS:,} points, and this one has {count:,}; vary fewer values")
    subjects = _subjects(models, samples)
    allowed = list(dict.fromkeys(name for each in subjects for name in OPTIONS[each.kind] if name != "calibration"))
    fixed = checked(options, allowed, "these models")
    for key, values in axes.items():
        if key in fixed or key in overrides:
            raise InputError(f"{key} is both varied and set; leave one out")
        for value in values if key in VARIABLE_OPTIONS else ():
            checked({key: "dense" if (key, value) == ("depthwise", AUTOMATIC) else value}, allowed, "these models")

    bases = {source: api.configured(source, overrides) for source in axes.get("chip", [chip])}
    texts = {source: _text(_changed_keys(base.chip)) for source, base in bases.items()}
    points = []
    for subject, values in itertools.product(subjects, itertools.product(*axes.values())):
        varied = dict(zip(axes, values, strict=True))
        source = varied.get("chip", chip)
        wanted = {"baseline": bases[source].dataflow, **fixed, **varied}
        own = {name: wanted[name] for name in OPTIONS[subject.kind] if wanted.get(name) not in (None, AUTOMATIC)}
        key = hashlib.sha256(_text([subject.name, subject.digest, texts[source], varied, own]).encode()).hexdigest()
        changes = {name: value for name, value in varied.items() if name in DEFAULTS}
        # The letter keeps a spreadsheet from reading the key as a number.
        points.append(Point(f"p{key[:15]}", subject, varied, bases[source].chip, changes, own))
    return points


def _changed_keys(chip: Chip) -> dict[str, Any]:
    """Without the defaults, so that a key added to the chip file leaves old sweep files valid."""
    return {key: value for key, value in flatten(chip.model_dump()).items() if value != DEFAULTS[key]}


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _values(key: str, values: Iterable[Any]) -> list[Any]:
    require_known(key, "--vary", (*VARIABLE_OPTIONS, "chip"))
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{key} is varied over {values!r}; give a list of values")
    listed = [getattr(value, "tolist", lambda v=value: v)() for value in itertools.islice(values, MAX_POINTS + 1)]
    if not listed:
        raise InputError(f"{key} is varied over no values; give at least one")
    if key in DEFAULTS:
        kinds = (int, float) if isinstance(DEFAULTS[key], float) else (type(DEFAULTS[key]),)
        if wrong := [value for value in listed if type(value) not in kinds]:
            raise InputError(f"--vary {key}: {wrong[0]!r} is not a value like {_text(DEFAULTS[key])}; correct it")
    return list(dict.fromkeys(listed))


def _subjects(models: Sequence[Path], samples: Path | None) -> list[Subject]:
    kinds = {path: kind_of(path) for path in models}
    if (Kind.SPIKING in kinds.values()) != (samples is not None):
        raise InputError(
            "a sweep takes --input for spiking networks alone: their cycles depend on it, and the NPU's do not"
        )
    names = [path.name for path in kinds]
    subjects = []
    for path, kind in kinds.items():
        own = samples if kind is Kind.SPIKING else None
        name = path.name if names.count(path.name) == 1 else str(path)
        subjects.append(Subject(name, kind, path, own, _digest(path) + (_digest(own) if own else "")))
    return subjects


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
