"""Settles the sizes that a file leaves open, and finds the axis that counts samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gridbeat.errors import InputError
from gridbeat.npu.frontend.network import Shape
from gridbeat.npu.graph import Signature


def settled(declared: list[Signature], given: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    """Each input's whole shape. An open first axis is the batch, and becomes 1."""
    names = [signature.name for signature in declared]
    if "" in given and len(names) > 1:
        raise InputError(f"the model has several inputs; write --shape NAME=SIZES with one of {', '.join(names)}")
    if unknown := [name for name in given if name and name not in names]:
        raise InputError(f"--shape names the input '{unknown[0]}', and the model's are {', '.join(names)}")
    return {signature.name: _settled(signature, given.get(signature.name, given.get(""))) for signature in declared}


def _settled(signature: Signature, given: Sequence[int] | None) -> Shape:
    declared = signature.shape
    default = (1, *declared[1:]) if declared[:1] == (-1,) else declared
    if given is None:
        return default
    shape = tuple(map(int, given))
    shape = default[:1] + shape if len(shape) == len(declared) - 1 else shape
    if len(shape) != len(declared) or any(
        new < 1 or old not in (-1, new) for old, new in zip(declared, shape, strict=True)
    ):
        raise InputError(
            f"the shape {describe(given)} does not suit input '{signature.name}', which is {describe(declared)}; "
            "give sizes that match, with a positive number for each ?"
        )
    return shape


def describe(shape: Sequence[int]) -> str:
    return "x".join("?" if size == -1 else str(size) for size in shape)


def own_batch(inputs: list[Signature], outputs: list[Signature]) -> int:
    """How many samples one run takes: the size that every input and output starts with, if there is one."""
    ends = [signature.shape for signature in (*inputs, *outputs)]
    shared = len({shape[:1] for shape in ends}) == 1 and all(len(signature.shape) > 1 for signature in inputs)
    return ends[0][0] if shared and not any(-1 in signature.shape for signature in outputs) else 1


def of_one_sample(signatures: list[Signature], batch: int) -> tuple[Signature, ...]:
    """A value with no batch axis is one sample as a whole."""
    return tuple(replace(each, shape=each.shape[1:]) if each.shape[:1] == (batch,) else each for each in signatures)
