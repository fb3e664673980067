"""Instructions as the circuit sees them. Every field's place comes from `machine.layout`."""

from functools import cache
from typing import Any

from amaranth import signed
from amaranth.lib.data import ArrayLayout, StructLayout

from gridbeat.npu import machine
from gridbeat.npu.circuit.parts import index_bits, pack
from gridbeat.npu.machine.base import OPCODE_BITS
from gridbeat.npu.machine.geometry import Geometry

Kind = type[machine.Instruction]

INSTRUCTION_BITS = machine.INSTRUCTION_BYTES * 8
COUNTER_BITS = 32
"""Of the counts of dispatched and finished instructions, which wrap."""
COUNTS = ArrayLayout(COUNTER_BITS, len(machine.Engine))


_FIELDS = {kind: {field.name: field for field in machine.layout(kind)} for kind in machine.KINDS}  # type: ignore[arg-type]


def field_bits(kind: Kind, name: str) -> int:
    return _FIELDS[kind][name].bits


def operand_names(kind: Kind) -> list[str]:
    return [name for name in _FIELDS[kind] if f"{name}_register" in _FIELDS[kind]]


COORDINATE = signed(field_bits(machine.Gather, "y") + 2)
INDEX_BITS = field_bits(machine.Fetch, "first")
"""Of an instruction's index in the program."""


def kinds_of(engine: machine.Engine | None) -> list[Kind]:
    return [kind for kind in machine.KINDS if engine is None or kind.engine is engine]


def built_kinds(geometry: Geometry) -> list[Kind]:
    return [kind for kind in machine.KINDS if geometry.wide or not issubclass(kind, machine.Floating)]


@cache
def dispatched_layout(engine: machine.Engine | None = None) -> StructLayout:
    """An instruction for `engine`, or for any, with its operands' values."""
    bits = max(field.start + field.bits for kind in kinds_of(engine) for field in _FIELDS[kind].values())
    operands = max(len(operand_names(kind)) for kind in kinds_of(engine))
    return StructLayout({"word": bits, "operands": ArrayLayout(signed(32), operands)})


def narrowed(instruction: Any, engine: machine.Engine) -> Any:
    """Leaves out the bits of a dispatched instruction that `engine` never reads."""
    layout = dispatched_layout(engine)
    return pack(layout, word=instruction.word, operands=instruction.operands)


def is_kind(word: Any, kind: Kind) -> Any:
    return word[:OPCODE_BITS] == kind.opcode


class Fields:
    """Reads a word as one kind of instruction. Given `operands`, an operand is its value and not its offset."""

    def __init__(self, kind: Kind, word: Any, operands: Any = None) -> None:
        self._kind, self._word, self._operands = kind, word, operands

    def __getattr__(self, name: str) -> Any:
        if self._operands is not None and name in operand_names(self._kind):
            return self._operands[operand_names(self._kind).index(name)]
        _, start, bits, is_signed = _FIELDS[self._kind][name]
        value = self._word[start : start + bits]
        return value.as_signed() if is_signed else value


def view(kind: Kind, instruction: Any) -> Fields:
    """A dispatched instruction as `kind`."""
    return Fields(kind, instruction.word, instruction.operands)


def bank_bits(geometry: Geometry) -> int:
    return index_bits(geometry.banks)


def buffer_bits(geometry: Geometry) -> int:
    return max(index_bits(geometry.buffer_words), bank_bits(geometry) + 1)


def column_bits(geometry: Geometry) -> int:
    """Of a byte's address in a column's memory."""
    return index_bits(geometry.column_bytes)


def accumulator_bits(geometry: Geometry) -> int:
    return index_bits(geometry.accumulator_entries)
