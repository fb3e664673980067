"""Decoders for compiled code, generated from the instruction set's layouts."""

from collections import namedtuple
from dataclasses import fields
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba import types

from gridbeat.npu import machine
from gridbeat.npu.machine.base import OPCODE_BITS
from gridbeat.npu.sim.kernel import Fault, intrinsic
from gridbeat.npu.sim.lanes import pointer

Fields = Any
"""An instruction's fields as a named tuple of integers, with its register added to each operand."""

OPCODE_MASK = (1 << OPCODE_BITS) - 1
_WORD = ir.IntType(64)
_HALF = ir.IntType(32)


def _decoder(kind: Any) -> Any:
    """A function of the instruction's bytes and the registers, which gives its `Fields`."""
    layout = {field.name: field for field in machine.layout(kind)}
    names = [name for name in layout if not name.startswith(("opcode", "wait_")) and not name.endswith("_register")]
    counts = {field.name for field in fields(kind) if field.metadata.get("positive")}
    result = types.NamedUniTuple(types.int64, len(names), namedtuple(kind.__name__, names))  # type: ignore[misc]

    @intrinsic
    def fields_of(typing: Any, code: Any, registers: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            def read(field: machine.BitField) -> Any:
                byte = min(field.start // 8, machine.INSTRUCTION_BYTES - 8)
                word = builder.load(pointer(context, builder, code, given[0], _WORD(byte), _WORD), align=1)
                at_top = builder.shl(word, _WORD(64 - field.bits - (field.start - 8 * byte)))
                return (builder.ashr if field.signed else builder.lshr)(at_top, _WORD(64 - field.bits))

            values, no_work = [], ir.IntType(1)(0)
            for name in names:
                value = read(layout[name])
                if register := layout.get(f"{name}_register"):
                    held = builder.load(pointer(context, builder, registers, given[1], read(register), _WORD))
                    value = builder.sext(builder.trunc(builder.add(value, held), _HALF), _WORD)
                if name in counts:
                    no_work = builder.or_(no_work, builder.icmp_signed("==", value, _WORD(0)))
                values.append(value)
            with builder.if_then(no_work, likely=False):
                context.call_conv.return_user_exc(builder, Fault, ("has a count of zero",))
            return context.make_tuple(builder, result, values)

        return result(code, registers), emit

    return fields_of


def _namespace(name: str, members: dict[str, Any]) -> Any:
    """Compiled code can look into a module, and into no other kind of namespace."""
    module = ModuleType(f"{__name__}.{name}")
    vars(module).update(members)
    return module


opcodes = _namespace("opcodes", {kind.__name__.upper(): kind.opcode for kind in machine.KINDS})
decode = _namespace("decode", {kind.__name__.lower(): _decoder(kind) for kind in machine.KINDS})
"""With `opcodes.FILL` goes `decode.fill`, and so for every kind."""
