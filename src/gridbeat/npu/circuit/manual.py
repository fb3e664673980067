"""The tables of docs/hardware.md. `python -m gridbeat.npu.circuit.manual docs/hardware.md` brings them up to date."""

import inspect
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.circuit.registers import REGISTERS
from gridbeat.npu.machine import latency

TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)
CONSTANT = re.compile(r"^([A-Z][A-Z_]*) = ", re.M)
COMMON_FIELDS = {"opcode", *(f"wait_{name}" for name in machine.Waits._fields)}


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:], ""])


def registers() -> str:
    rows = [(f"0x{entry.offset:02x}", f"`{entry.name}`", entry.access, entry.description) for entry in REGISTERS]
    return _table(("offset", "name", "access", "meaning"), rows)


def _fields(fields: Sequence[machine.BitField]) -> str:
    """An operand's register is left out: it is the bits straight after its offset."""
    names = {field.name for field in fields}
    return ", ".join(
        f"`{name}` {start}:{'s' * signed}{bits}{'+r' * (f'{name}_register' in names)}"
        for name, start, bits, signed in fields
        if not name.endswith("_register")
    )


def _summary(kind: type[machine.Instruction]) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split())


def common() -> str:
    return _fields([field for field in machine.layout(machine.Wait) if field.name in COMMON_FIELDS]) + "\n"


def instructions() -> str:
    kinds: Sequence[Any] = machine.KINDS
    rows = [
        (
            kind.opcode,
            kind.__name__.lower(),
            "control" if kind.engine is None else kind.engine.name.lower(),
            _summary(kind),
            _fields([field for field in machine.layout(kind) if field.name not in COMMON_FIELDS]),
        )
        for kind in kinds
    ]
    return _table(("opcode", "name", "engine", "what it does", "fields"), rows)


def constants() -> str:
    """The numbers that `latency` and the instructions' modules define."""
    modules = dict.fromkeys(inspect.getmodule(base) for kind in machine.KINDS for base in reversed(kind.__mro__[:-2]))
    rows = []
    for module in filter(None, (latency, *modules)):
        values = {name: getattr(module, name) for name in CONSTANT.findall(inspect.getsource(module))}
        if numbers := [f"`{name}` {value}" for name, value in values.items() if isinstance(value, int)]:
            rows.append((module.__name__.rpartition(".")[2], ", ".join(numbers)))
    depths = ", ".join(f"{engine.name.lower()} {depth}" for engine, depth in machine.QUEUE_DEPTH.items())
    return f"{_table(('module', 'constants'), rows)}\nQueue depths: {depths}.\n"


def updated(page: str) -> str:
    """`page` with each of its marked tables made anew."""
    makers = {maker.__name__: maker for maker in (registers, common, instructions, constants)}
    return TABLE.sub(lambda found: found[1] + makers[found[2]]() + found[3], page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text("utf-8")), "utf-8")
