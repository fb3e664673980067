"""What the compiled routines share: their options, and how they refuse an instruction."""

from typing import Any

import numba
import numba.extending

# Numba's own annotations know neither these options nor that an intrinsic's first parameter is hidden.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic


class Fault(Exception):
    """What is wrong with the instruction being executed."""


# Routines only borrow arrays, so reference counts are off; Python never calls them, so they need no wrappers.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(**_OPTIONS)
inlined = njit(forceinline=True, **_OPTIONS)


@inlined
def fits(start: int, count: int, size: int) -> bool:
    return (start >= 0) & (start + count <= size)


@inlined
def wrapped(value: int) -> int:
    """As a signed 32-bit sum."""
    return value << 32 >> 32
