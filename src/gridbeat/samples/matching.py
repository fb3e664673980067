"""Fits samples to a model's inputs: their names, axes and types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gridbeat.errors import InputError
from gridbeat.samples.shapes import Shape
from gridbeat.samples.stream import Array, Stream, chunks, converted


class Signature(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> Any: ...


def match_inputs(x: Any, signatures: Sequence[Signature]) -> dict[str, Array]:
    """An array, or a dict of them, as the model takes it: by input name, samples first, in its type and layout.

    What needs converting comes back as a `Stream`, so use only `len`, `shape`, `dtype` and the first axis of a value.
    """
    named = by_input_name(x, signatures)
    matched = {each.name: _typed(shaped(named[each.name], each), each) for each in signatures}
    if len({len(samples) for samples in matched.values()}) > 1:
        counts = ", ".join(f"{name!r} has {len(samples)}" for name, samples in matched.items())
        raise InputError(f"the inputs differ in their number of samples ({counts}); give each the same number")
    return matched


def by_input_name(x: Any, signatures: Sequence[Signature]) -> dict[str, Any]:
    """One array of numbers for each input. A model's only input may come bare, as `x`, or as the only array."""
    names = [each.name for each in signatures]
    given = x if isinstance(x, Mapping) else {"x": x}
    if len(names) == 1 and names[0] not in given:
        candidates = ["x"] if "x" in given else [key for key in given if key != "y"]
        if len(candidates) == 1:
            return {names[0]: _numbers(given[candidates[0]], names[0])}
    if missing := [name for name in names if name not in given]:
        found = f"the arrays are named {_listed(list(given))}" if given is x else "there is one unnamed array"
        cure = "name it 'x'" if len(names) == 1 else f"give an .npz or a dict with the arrays {_listed(names)}"
        raise InputError(f"there is no array for input {_listed(missing)}: {found}; {cure}")
    return {name: _numbers(given[name], name) for name in names}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "(none)"


def _numbers(value: Any, name: str) -> Any:
    try:
        array = value if isinstance(value, Stream) else np.asarray(value)
    except ValueError:
        raise InputError(f"input {name!r}: the samples differ in shape; give one array, samples first") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {name!r} holds {array.dtype} values; give an array of real numbers")
    if array.size == 0:
        raise InputError(f"input {name!r} is empty, with shape {array.shape}; give at least one sample")
    return array


def _fits(given: Shape, wanted: Shape) -> bool:
    return len(given) == len(wanted) and all(want in (have, -1) for have, want in zip(given, wanted, strict=True))


def _rearrangement(given: Shape, wanted: Shape) -> Callable[[Array], Array] | None:
    """How samples of the given shape become the wanted one, where only one reading is possible."""
    if _fits(given, wanted):
        return lambda lot: lot
    if -1 not in wanted and [size for size in given if size != 1] == [size for size in wanted if size != 1]:
        return lambda lot: lot.reshape(len(lot), *wanted)
    if len(given) == len(wanted) + 1 and given[0] == 1 and (inner := _rearrangement(given[1:], wanted)):
        return lambda lot: inner(lot[:, 0])
    if len(given) == len(wanted) == 3:
        # Only an axis shorter than both others is taken for the channels.
        if given[2] < min(given[:2]) and _fits((given[2], *given[:2]), wanted):
            return lambda lot: lot.transpose(0, 3, 1, 2)
        if given[0] < min(given[1:]) and _fits((*given[1:], given[0]), wanted):
            return lambda lot: lot.transpose(0, 2, 3, 1)
    return None


def shaped(array: Any, signature: Signature) -> Any:
    """The array with samples first and the rest of its axes as the model has them."""
    wanted = tuple(signature.shape)
    if array.ndim and _fits(array.shape[1:], wanted):
        return array
    if array.ndim and (rearrange := _rearrangement(array.shape[1:], wanted)):
        return converted(array, rearrange, finite=getattr(array, "finite", False))
    if rearrange := _rearrangement(array.shape, wanted):
        return rearrange(np.asarray(array)[None])
    sizes = ", ".join(["samples", *("any" if size == -1 else str(size) for size in wanted)])
    raise InputError(f"input {signature.name!r} has shape {array.shape}; the model needs ({sizes})")


def _typed(array: Any, signature: Signature) -> Any:
    wanted, place = np.dtype(signature.dtype), f"input {signature.name!r}"
    if wanted.kind == "f":
        if array.dtype.kind == "f" and not getattr(array, "finite", False):
            limit = float(np.finfo(wanted).max)
            _require_within(array, -limit, limit, place, f"give finite {wanted} values")
    elif array.dtype != wanted:
        _require_same_meaning(array, wanted, place)
        low, high = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
        _require_within(array, low, high, place, f"the model takes {wanted}, from {low} to {high}")
    if array.dtype == wanted and isinstance(array, np.ndarray):
        return array
    return converted(array, lambda lot: np.ascontiguousarray(lot, wanted), finite=True)


def _require_same_meaning(array: Any, wanted: np.dtype[Any], place: str) -> None:
    given = array.dtype
    if given.kind == "f" and not _holds_codes(array, wanted):
        cure = f"quantise real values with the model's input scale and zero point, and save them as {wanted}"
    elif (given, wanted) == (np.uint8, np.int8):
        cure = "if these are pixels, subtract 128 (--mean 128)"
    elif (given, wanted) == (np.int8, np.uint8):
        cure = "if these are pixels less 128, add it back (--mean -128)"
    else:
        return
    raise InputError(f"{place} is {given}, but the model takes {wanted}; {cure}")


def _holds_codes(array: Any, wanted: np.dtype[Any]) -> bool:
    """Whole numbers, as a float array holds integers. Only -1, 0 and 1 could as well be real values to quantise."""
    largest = 0.0
    for _, lot in chunks(array):
        if (lot != np.round(lot)).any():
            return False
        largest = max(largest, float(np.abs(lot).max()))
    return largest > 1 or wanted not in (np.int8, np.uint8)


def _require_within(array: Any, low: float, high: float, place: str, cure: str) -> None:
    for start, lot in chunks(array):
        if not low <= lot.min().item() <= lot.max().item() <= high:
            wide = lot.astype(np.float64)
            first = tuple(np.argwhere(~((wide >= low) & (wide <= high)))[0])
            value = "NaN" if np.isnan(wide[first]) else lot[first]
            raise InputError(f"{place} holds {value} in sample {start + first[0]}; {cure}")
