"""Numba's decorators for loops that allocate nothing. Counting references to their arrays would slow them."""

from typing import Any

import numba

_njit: Any = numba.njit
compiled = _njit(cache=True, _nrt=False)
inlined = _njit(cache=True, _nrt=False, forceinline=True)
