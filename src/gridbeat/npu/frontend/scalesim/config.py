"""A SCALE-Sim `.cfg` file as the nearest gridbeat chip. Versions 1 to 3 differ only in keys and units' spelling."""

import configparser
from dataclasses import dataclass
from pathlib import Path

from gridbeat.chip import Chip
from gridbeat.chip.keys import chip_from
from gridbeat.errors import ChipError
from gridbeat.files import read_text
from gridbeat.npu.baseline import DATAFLOWS
from gridbeat.npu.frontend.scalesim.numbers import whole_number

MEMORIES = ("IfmapSramSzkB", "FilterSramSzkB", "OfmapSramSzkB")
WIDEST_PORT, WIDEST_DRAM = 512, 128


@dataclass(frozen=True)
class Config:
    chip: Chip
    dataflow: str | None = None
    notes: tuple[str, ...] = ()


class _Settings:
    """The file's keys, whatever their section and case. It remembers which were read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        parser = configparser.ConfigParser(inline_comment_prefixes=("#", ";"), interpolation=None)
        # An indented line would continue the value before it.
        lines = [line.strip() for line in read_text(path, ChipError).split("\n")]
        try:
            parser.read_file(lines, path.name)
        except configparser.Error as error:
            problem = " ".join(str(error).split())[:300]
            raise ChipError(f"{path}: {problem}; a config has [sections] of `Key: value` lines") from None
        self.unread = {key: text for section in parser.values() for key, text in section.items()}

    def take(self, *names: str, default: str | None = None) -> str:
        for name in names:
            if name.lower() in self.unread:
                return self.unread.pop(name.lower()).strip("\"', ")
        if default is None:
            raise ChipError(f"{self.path}: {names[0]} is missing; add it under [architecture_presets]")
        return default

    def number(self, *names: str) -> int:
        text = self.take(*names)
        if not (value := whole_number(text)):
            raise ChipError(f"{self.path}: {names[0]} is {text!r}; give one whole number above zero")
        return value

    def choice(self, name: str, choices: tuple[str, ...], default: str | None = None) -> str:
        text = self.take(name, default=default)
        if text.lower() not in choices:
            raise ChipError(f"{self.path}: {name} is {text!r}; use one of {', '.join(choices)}")
        return text.lower()


def load_config(path: Path) -> Config:
    settings = _Settings(path)
    rows, cols = settings.number("ArrayHeight"), settings.number("ArrayWidth")
    buffer_kib = sum(settings.number(name, name.removesuffix("kB")) for name in MEMORIES)
    dataflow = settings.choice("Dataflow", tuple(DATAFLOWS))
    if settings.choice("InterfaceBandwidth", ("calc", "user"), "calc") == "user":
        bandwidth = settings.number("Bandwidth")
        dram_bytes = min(1 << (len(MEMORIES) * bandwidth).bit_length() - 1, WIDEST_DRAM)
        dram = f"three interfaces of Bandwidth {bandwidth}, rounded down to a power of two"
    else:
        dram_bytes, dram = WIDEST_DRAM, "the widest port, as the file sets no limit"
    port_bytes = min(1 << (max(rows, cols) - 1).bit_length(), WIDEST_PORT)
    sources = {
        "npu.processors": (1, "the array"),
        "npu.rows": (rows, "ArrayHeight"),
        "npu.cols": (cols, "ArrayWidth"),
        "memory.buffer_kib": (buffer_kib, "the three SRAM sizes"),
        "memory.port_bytes": (port_bytes, "the array's size"),
        "memory.dram_bytes": (dram_bytes, "Bandwidth"),
    }
    chip = chip_from(
        {key: value for key, (value, _) in sources.items()},
        {key: f"{path}, {source}" for key, (_, source) in sources.items()},
    )
    notes = [
        f"{path.name} is read as one {rows}x{cols} processor with {port_bytes}-byte ports, a {buffer_kib} KiB buffer "
        f"(the three SRAMs together) and {dram_bytes} DRAM bytes a cycle ({dram}). Other keys are the edge preset's. "
        f"Dataflow {dataflow} sets the baseline alone: gridbeat's own arrays are output-stationary."
    ]
    if settings.unread:
        notes.append(f"Ignored in {path.name}: {_ignored(list(settings.unread))}.")
    return Config(chip, dataflow, tuple(notes))


def _ignored(keys: list[str]) -> str:
    kinds = {
        "sparsity": ("spars", "optimizedmapping", "blocksize", "randomnumber"),
        "address offsets": ("offset",),
        "memory banks and layout": ("bank", "layout"),
        "request buffers": ("requestbuffer",),
    }
    named = (next((kind for kind, marks in kinds.items() if any(m in key for m in marks)), key) for key in keys)
    return ", ".join(dict.fromkeys(named))
