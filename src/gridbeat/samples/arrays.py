"""`.npy` and `.npz` files as streams. `np.load` would read a whole array of an archive, compressed or not."""

import math
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from gridbeat.errors import InputError
from gridbeat.samples.stream import Array, Stream

MAX_READ_BYTES = 1 << 30
"""Of one sample, or of an array that cannot be read in parts."""

DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def open_arrays(path: Path) -> dict[str, Stream | Array]:
    """The file's arrays by name; an `.npy` file's is `x`. Messages leave the file's name to the caller."""
    with _reading():
        if path.suffix.lower() == ".npy":
            return {"x": _open_array(path.open("rb"), path.stat().st_size, "x")}
        with zipfile.ZipFile(path) as archive:  # its open members outlive it
            members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
            return {name: _open_array(archive.open(each), each.file_size, name) for name, each in members.items()}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error}); check the path") from None
    except DAMAGE as error:
        raise InputError(f"is cut short or is not a NumPy file ({error}); write it with np.save or np.savez") from None


def _open_array(file: IO[bytes], size: int, name: str) -> Stream | Array:
    def read(start: int, stop: int) -> Array:
        with _reading():
            file.seek(offset + start * sample_bytes)
            values = np.frombuffer(bytearray(file.read((stop - start) * sample_bytes)), dtype)
            return values.reshape(stop - start, *shape[1:])

    weakref.finalize(read, file.close)
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"array {name!r} holds pickled objects, which are never loaded; save an array of numbers")
    offset, sample_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize
    total = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or offset + total > size:
        raise ValueError(f"array {name!r} of shape {shape} needs {total:,} bytes and has {size - offset:,}")
    whole = column_major or not shape
    if (total if whole else sample_bytes) > MAX_READ_BYTES:
        raise InputError(f"array {name!r} must be read over 1 GiB at a time; save it in C order, with samples first")
    if whole:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    return Stream(shape, dtype, read)
