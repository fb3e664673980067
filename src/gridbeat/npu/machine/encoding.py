"""Instructions as bits. The encoder, the decoder and the circuit's layouts all come from `layout`."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any, NamedTuple, cast

from gridbeat.errors import FitError
from gridbeat.npu.machine.base import (
    INSTRUCTION_BYTES,
    LAG_BITS,
    OPCODE_BITS,
    REGISTER_BITS,
    Engine,
    Instruction,
    Operand,
)
from gridbeat.npu.machine.instructions import KINDS


class BitField(NamedTuple):
    """An operand `a` is the fields `a` and `a_register`; several `updates` are that count and `update0_target` on."""

    name: str
    start: int
    bits: int
    signed: bool


def layout(kind: type[Instruction]) -> tuple[BitField, ...]:
    """The fields of a kind of instruction, from bit 0 of its little-endian word."""
    return _LAYOUTS[kind.opcode]


def _place(kind: type[Instruction]) -> tuple[BitField, ...]:
    placed: list[BitField] = []
    start = 0
    for name, bits, signed in [("opcode", OPCODE_BITS, False), *_widths(kind)]:
        placed.append(BitField(name, start, bits, signed))
        start += bits
    end = INSTRUCTION_BYTES * 8
    for name, bits in kind.derived.items():
        end -= bits
        placed.append(BitField(name, end, bits, False))
    assert start <= end, f"{kind.__name__} takes {start - end} bits too many"
    return tuple(placed)


def _widths(kind: Any) -> Iterator[tuple[str, int, bool]]:
    for field in fields(kind):
        if field.name == "waits":
            yield from ((f"wait_{engine.name.lower()}", LAG_BITS, False) for engine in Engine)
            yield "wait_landmarks", len(Engine), False
        elif item := field.metadata.get("item"):
            yield field.name, field.metadata["most"].bit_length(), False
            for index in range(field.metadata["most"]):
                prefix = f"{item.__name__.lower()}{index}"
                yield from ((f"{prefix}_{name}", bits, signed) for name, bits, signed in _widths(item))
        else:
            yield field.name, field.metadata["bits"], field.metadata["signed"]
            if isinstance(field.default, Operand):
                yield f"{field.name}_register", REGISTER_BITS, False


_LAYOUTS = [_place(kind) for kind in KINDS]


def _values(instruction: Any) -> Iterator[int]:
    for field in fields(instruction):
        value = getattr(instruction, field.name)
        if item := field.metadata.get("item"):
            yield len(value)
            for each in (*value, *[item()] * (field.metadata["most"] - len(value))):
                yield from _values(each)
        elif isinstance(value, tuple):
            yield from value
        else:
            yield value


def encode(instructions: Iterable[Instruction]) -> bytes:
    words = []
    for instruction in instructions:
        word = 0
        values = (instruction.opcode, *_values(instruction), *(getattr(instruction, n) for n in instruction.derived))
        for (name, start, bits, signed), value in zip(layout(type(instruction)), values, strict=True):
            if (int(value) + (signed << bits - 1)) >> bits:
                raise FitError(
                    f"a layer is too large for the instruction set: {type(instruction).__name__.lower()}'s {name} "
                    f"would be {value}, past its {bits} bits; split the layer or shrink its input"
                )
            word |= (int(value) & (1 << bits) - 1) << start
        words.append(word.to_bytes(INSTRUCTION_BYTES, "little"))
    return b"".join(words)


def decode_fields(data: bytes) -> dict[str, int]:
    """One encoded instruction's fields, by their names in `layout`."""
    word = int.from_bytes(data, "little")
    values = {}
    for name, start, bits, signed in layout(KINDS[word & (1 << OPCODE_BITS) - 1]):
        value = word >> start & (1 << bits) - 1
        values[name] = value - (value >> bits - 1 << bits if signed else 0)
    return values


def decode(data: bytes) -> list[Instruction]:
    instructions = []
    for start in range(0, len(data), INSTRUCTION_BYTES):
        values = iter(decode_fields(data[start : start + INSTRUCTION_BYTES]).values())
        instructions.append(_build(KINDS[next(values)], values))
    return instructions


def _build(kind: Any, values: Iterator[int]) -> Any:
    arguments: dict[str, Any] = {}
    for field in fields(kind):
        if item := field.metadata.get("item"):
            count = next(values)
            arguments[field.name] = tuple(_build(item, values) for _ in range(field.metadata["most"]))[:count]
        elif isinstance(field.default, tuple):
            arguments[field.name] = cast(Any, type(field.default))._make(next(values) for _ in field.default)
        else:
            arguments[field.name] = next(values)
    return kind(**arguments)
