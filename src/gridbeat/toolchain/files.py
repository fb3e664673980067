"""Writing what a user takes away: Verilog, headers and memory images."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gridbeat.errors import InputError


def write_files(out: Path, texts: Mapping[str, str]) -> list[Path]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (out / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}; name a folder that can be written") from None
    return [out / name for name in texts]


def hex_lines(values: Iterable[int], bits: int) -> str:
    """Two's complement words, one a line, for `$readmemh`."""
    digits, mask = -(-bits // 4), (1 << bits) - 1
    return "".join(f"{int(value) & mask:0{digits}x}\n" for value in values)
