"""What the compiled loops share. They allocate nothing, and counting references to their arrays would slow them."""

from typing import Any

import numba
from llvmlite import ir
from numba.cpython.unsafe import numbers

_njit: Any = numba.njit
_intrinsic: Any = numba.extending.intrinsic
compiled = _njit(cache=True, _nrt=False)
inlined = _njit(cache=True, _nrt=False, forceinline=True)
trailing_zeros: Any = numbers.trailing_zeros

CACHE_LINE, MOST_PREFETCHED = 64, 512
"""Bytes. The processor follows a longer run by itself."""
SPIKES_AHEAD = 4
"""How early a spike's synapses are prefetched."""


@_intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, options = ir.PointerType(), [ir.IntType(32)(each) for each in (0, 3, 1)]  # to read, soon, as data
        kind = ir.FunctionType(ir.VoidType(), [pointer, *(each.type for each in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *options])

    return numba.void(numba.int64), generate


@inlined
def prefetch(array: Any, first: int, end: int) -> None:
    """Starts to bring `array[first:end]` into the cache. A spike's rows lie anywhere, and waiting for them is slow."""
    begin = numba.int64(array.ctypes.data) + numba.int64(first) * array.itemsize
    size = min(numba.int64(end - first) * array.itemsize, MOST_PREFETCHED)
    for address in range(begin & -CACHE_LINE, begin + size, CACHE_LINE):
        _prefetch_line(address)


@inlined
def prefetch_synapses(start: Any, place: Any, weight: Any, source: int) -> None:
    prefetch(place, start[source], start[source + 1])
    prefetch(weight, start[source], start[source + 1])
