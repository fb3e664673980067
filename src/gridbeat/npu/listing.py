"""A binary as text: an instruction a line under its layer, and the map of DRAM."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from gridbeat.npu import machine
from gridbeat.npu.binary import Binary
from gridbeat.npu.graph.floats import Function, Join, Reduction

NAMED_VALUES = {"into": machine.Memory, "join": Join, "function": Function, "reduction": Reduction}
NAMED_VALUES |= dict.fromkeys(("a_from", "b_from", "c_from"), machine.Origin)


def _operand(operand: machine.Operand) -> str:
    if not operand.register:
        return str(operand.offset)
    return f"r{operand.register}{operand.offset:+}" if operand.offset else f"r{operand.register}"


def _update(update: machine.Preset) -> str:
    text = f"r{update.target}={_operand(machine.Operand(update.amount, update.source))}"
    if not isinstance(update, machine.Update):
        return text
    return f"{'carry:' * update.on_carry}{text}{f'%{update.limit}' if update.limit else ''}"


def _arguments(instruction: machine.Instruction) -> Iterator[str]:
    """Fields that have their default value are left out."""
    for field in fields(instruction):
        value = getattr(instruction, field.name)
        if value == field.default or field.name == "waits":
            continue
        if "item" in field.metadata:
            yield from map(_update, value)
        elif field.name in NAMED_VALUES:
            yield f"{field.name}={NAMED_VALUES[field.name](value).name.lower()}"
        elif getattr(instruction, f"{field.name}_from", None) == machine.Origin.CONSTANT and not value.register:
            yield f"{field.name}={np.int32(value.offset).view(np.float32)!s}"
        elif isinstance(value, machine.Operand):
            yield f"{field.name}={_operand(value)}"
        else:
            yield field.name if isinstance(field.default, bool) else f"{field.name}={value}"
    lags = zip(machine.Engine, instruction.waits.lags, strict=True)
    waits = [f"{engine.name.lower()}<={lag}" for engine, lag in lags if lag != machine.NO_WAIT]
    waits += [
        f"{engine.name.lower()} landmark" for engine in machine.Engine if instruction.waits.landmarks >> engine & 1
    ]
    if waits:
        yield f"{'landmarks' if isinstance(instruction, machine.Begin) else 'after'}({', '.join(waits)})"


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def listing(binary: Binary) -> str:
    lines, depth, heading = [], 0, None
    for position, (instruction, layer) in enumerate(zip(binary.instructions, binary.layer_of, strict=True)):
        name = _printable(binary.layer_names[layer])
        words = [type(instruction).__name__.lower(), *_arguments(instruction)]
        if layer != heading and (instruction.engine is None or heading is None):
            lines.append(f"layer {name}")
            heading = layer
        elif layer != heading:
            words.append(f"; for {name}")
        lines.append(f"{position:7}  {'  ' * depth}{' '.join(words)}")
        depth += isinstance(instruction, machine.Repeat) - (
            isinstance(instruction, machine.Step) and instruction.closes
        )
    lines += ["", f"DRAM address map: {binary.dram_bytes:,} bytes"]
    lines += [f"  0x{each.address:08x} {each.size:>14,}  {_printable(each.name)}" for each in binary.ranges]
    return "\n".join(lines)
