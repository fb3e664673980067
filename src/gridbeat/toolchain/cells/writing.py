"""A `Library` as one small Liberty file, so that ABC and OpenSTA see the same cells, in one set of units."""

from collections.abc import Iterable

from gridbeat.toolchain.cells.library import Cell, FlipFlop, Library, Table

VARIABLES = {
    "delay": ("input_net_transition", "total_output_net_capacitance"),
    "setup": ("related_pin_transition", "constrained_pin_transition"),
}


def liberty_text(library: Library, cells: Iterable[Cell]) -> str:
    """With no wire loads and no power."""
    templates: dict[str, str] = {}
    body = [_cell(cell, templates) for cell in cells]
    header = {"delay_model": "table_lookup", "time_unit": '"1ps"', "voltage_unit": '"1V"', "current_unit": '"1mA"'}
    header |= {"pulling_resistance_unit": '"1kohm"', "leakage_power_unit": '"1nW"', **library.thresholds}
    return _group("library", "cells", header, "capacitive_load_unit (1,ff);\n", *templates.values(), *body)


def _group(kind: str, name: str, attributes: dict[str, str], *inner: str) -> str:
    lines = "".join(f"{key} : {value};\n" for key, value in attributes.items())
    return f"{kind} ({name}) {{\n{lines}{''.join(inner)}}}\n"


def _cell(cell: Cell, templates: dict[str, str]) -> str:
    def arc(pin: str, kind: str, tables: dict[str, Table], **attributes: str) -> str:
        written = (_table(name, kind, table, templates) for name, table in tables.items())
        return _group("timing", "", {"related_pin": f'"{pin}"', **attributes}, *written)

    loads = [{"direction": "input", "capacitance": f"{pin.capacitance:g}"} for pin in cell.inputs]
    if isinstance(cell, FlipFlop):
        clock, data = cell.inputs
        function = "IQ" if cell.function.truth >> 1 else "IQN"
        arcs = [arc(clock.name, "delay", clock.timing, timing_type="rising_edge", timing_sense="non_unate")]
        inner = [
            _group("ff", "IQ,IQN", {"clocked_on": f'"{clock.name}"', "next_state": f'"{data.name}"'}),
            _group("pin", clock.name, loads[0] | {"clock": "true"}),
            _group("pin", data.name, loads[1], arc(clock.name, "setup", cell.setup, timing_type="setup_rising")),
        ]
    else:
        function = cell.function.text
        arcs = [arc(pin.name, "delay", pin.timing, timing_sense=_sense(cell, at)) for at, pin in enumerate(cell.inputs)]
        inner = [_group("pin", pin.name, load) for pin, load in zip(cell.inputs, loads, strict=True)]
    output = _group("pin", cell.output, {"direction": "output", "function": f'"{function}"'}, *arcs)
    return _group("cell", cell.name, {"area": f"{cell.area:g}"}, *inner, output)


def _sense(cell: Cell, position: int) -> str:
    truth, rows = cell.function.truth, range(1 << len(cell.inputs))
    changes = {(truth >> (row | 1 << position) & 1) - (truth >> row & 1) for row in rows}
    return "positive_unate" if -1 not in changes else "negative_unate" if 1 not in changes else "non_unate"


def _table(name: str, kind: str, table: Table, templates: dict[str, str]) -> str:
    def listed(values: Iterable[float]) -> str:
        return '"' + ", ".join(f"{value:g}" for value in values) + '"'

    template, indices = f"{kind}_{len(table.x)}x{len(table.y)}", f"index_1 ({listed(table.x)});\n"
    indices += f"index_2 ({listed(table.y)});\n"
    variables = dict(zip(("variable_1", "variable_2"), VARIABLES[kind], strict=True))
    templates.setdefault(template, _group("lu_table_template", template, variables, indices))
    return _group(name, template, {}, indices, f"values ({', '.join(map(listed, table.values))});\n")
