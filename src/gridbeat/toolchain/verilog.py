"""Amaranth to Verilog, in a form that stays small for large memories."""

import re
from typing import Any

from amaranth.back import rtlil, verilog

ZERO_CONTENTS = re.compile(
    r"^ *cell \$meminit_v2 \S+\n(?: *(?:parameter|connect \\(?:ADDR|EN)) .*\n| *connect \\DATA \d+'0+\n)+ *end\n", re.M
)
UNFILLED_MEMORY = re.compile(r"^  reg \[\d+:0\] (\S+ ?) \[(\d+):0\];\n(?!  initial)", re.M)


def convert(component: Any, top: str) -> str:
    text = ZERO_CONTENTS.sub("", rtlil.convert(component, name=top, emit_src=False))
    return UNFILLED_MEMORY.sub(_cleared, verilog._convert_rtlil_text(text, strip_internal_attrs=True))


def _cleared(declaration: re.Match[str]) -> str:
    """One loop in place of a line for each word. Four-state simulators need it, as X times 0 is X."""
    name, last = declaration.groups()
    return (
        f"{declaration[0]}`ifndef SYNTHESIS\n"
        f"  initial begin : clear_{re.sub(r'[^A-Za-z0-9]', '_', name)}\n"
        f"    integer clear_index;\n"
        f"    for (clear_index = 0; clear_index <= {last}; clear_index = clear_index + 1) {name}[clear_index] = 0;\n"
        f"  end\n`endif\n"
    )
