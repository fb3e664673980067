"""Writing C: literals, and the files of a runtime."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from jinja2 import Environment, StrictUndefined

COMMON_HEADER = Path(__file__).with_name("gridbeat_runtime.h")
ITEMS_A_LINE = 24


def runtime_files(folder: Path, **values: object) -> dict[str, str]:
    """The C in `folder` as it is, its templates filled in, and the header that all runtimes share."""
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"string_literal": string_literal, "initialiser": initialiser}
    files = {path.name: path.read_text() for path in (COMMON_HEADER, *sorted(folder.glob("*.[hcv]")))}
    for path in sorted(folder.glob("*.jinja")):
        files[path.stem] = environment.from_string(path.read_text()).render(values)
    return files


def initialiser(items: Iterable[object]) -> str:
    """C has no empty arrays, so no items give one zero."""
    rest = map(str, items)
    lines = iter(lambda: ",".join(islice(rest, ITEMS_A_LINE)), "")
    return "{" + (",\n    ".join(lines) or "0") + "}"


def string_literal(text: str) -> str:
    """Names come from the model's file, so they may hold quotes, trigraphs or anything else."""
    plain = {*range(32, 127)} - {*b'"\\?'}
    return (
        '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
    )
