"""A chip as a commented TOML file that loads back."""

import json

from gridbeat.chip.description import Chip
from gridbeat.chip.section import Section


def chip_toml(chip: Chip) -> str:
    lines = ["# A gridbeat chip. Use it with --chip FILE. A key left out takes the edge preset's value.", *_keys(chip)]
    for name, table in chip:
        if isinstance(table, Section):
            lines += ["", f"# {(table.__doc__ or name).splitlines()[0]}", f"[{name}]", *_keys(table)]
    return "\n".join(lines) + "\n"


def _keys(table: Section) -> list[str]:
    settings = {name: f"{name} = {json.dumps(value)}" for name, value in table if not isinstance(value, Section)}
    width = max(map(len, settings.values()))
    return [f"{text:{width}}  # {type(table).model_fields[name].description}" for name, text in settings.items()]
