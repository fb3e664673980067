from pathlib import Path

from gridbeat.npu import machine
from gridbeat.npu.circuit import manual
from gridbeat.npu.circuit.registers import REGISTERS

PAGE = (Path(__file__).parents[3] / "docs" / "hardware.md").read_text("utf-8")


def test_the_manuals_tables_are_current():
    assert manual.updated(PAGE) == PAGE, "run: python -m gridbeat.npu.circuit.manual docs/hardware.md"


def test_the_manual_has_every_instruction_and_register():
    for kind in machine.KINDS:
        assert f"| {kind.opcode} | {kind.__name__.lower()} |" in PAGE
    for register in REGISTERS:
        assert f"| 0x{register.offset:02x} | `{register.name}` |" in PAGE
