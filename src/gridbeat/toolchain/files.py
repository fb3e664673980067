"""Writing what a user takes away: Verilog, headers and memory images."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from gridbeat.errors import InputError
from gridbeat.files import replacing, write_text


def require_folder(out: Path) -> None:
    """Refuses a folder that cannot be made or written, without making it, so that no slow work is wasted."""
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: this is not a folder; name a folder that can be written")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot write there; name a folder that can be written")


def write_files(out: Path, texts: Mapping[str, str]) -> list[Path]:
    """No file takes its place until all are written, so a failure leaves no mix of two circuits."""
    require_folder(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for name, text in texts.items():
                if (out / name).is_dir():
                    raise InputError(f"{out / name}: a folder has this file's name; move it, or write elsewhere")
                write_text(stack.enter_context(replacing(out / name)), text)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}; name a folder that can be written") from None
    return [out / name for name in texts]


def hex_lines(values: Iterable[int], bits: int) -> str:
    """Two's complement words, one a line, for `$readmemh`."""
    digits, mask = -(-bits // 4), (1 << bits) - 1
    return "".join(f"{int(value) & mask:0{digits}x}\n" for value in values)
