"""Errors that a user can cause and cure. Each message names the file, the place in it and the cure."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath


class GridbeatError(Exception):
    """Bad input or a missing tool."""


class ChipError(GridbeatError):
    """A chip description with an unknown key or an impossible value."""


class ModelError(GridbeatError):
    """A model file that cannot be read, or that holds something gridbeat cannot run."""


class InputError(GridbeatError):
    """Samples or options that do not suit the model."""


class FitError(GridbeatError):
    """A model that is past one of the chip's limits."""


class ToolError(GridbeatError):
    """An outside program that is missing or failed."""


class OutOfMemory(GridbeatError, MemoryError):
    """More than this computer has."""


class InternalError(GridbeatError):
    """A fault in gridbeat itself."""


def internal_error(error: Exception, place: str = "") -> InternalError:
    """For an exception that no input should be able to cause. It names the line, for whoever mends it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    source = "/".join(PurePath(frame.filename).parts[-2:])
    return InternalError(
        f"{place}this is a fault in gridbeat, not in your files; please report it "
        f"({type(error).__name__}: {error}, at {source}:{frame.lineno})"
    )


@contextmanager
def needing_memory(cause: Callable[[], str]) -> Iterator[None]:
    """Says what the memory was for, if it runs out and no inner block has said so."""
    try:
        yield
    except OutOfMemory:
        raise
    except MemoryError:
        raise OutOfMemory(f"out of memory {cause()}") from None
