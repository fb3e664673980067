"""The steps of an instruction on the float units, and what it asks of them."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal

from gridbeat.npu import machine
from gridbeat.npu.circuit.floating.unit import SETTINGS, SOURCE, Form
from gridbeat.npu.circuit.formats import is_kind, view
from gridbeat.npu.circuit.loops import Loops, running
from gridbeat.npu.circuit.parts import first_of, pack, wire
from gridbeat.npu.graph.floats import Function

LEVELS = "tile", "row", "block"


class FloatLoops(Loops):
    """The `LEVELS`. They move when `allowed`, and are `active` from the cycle after `start` to `ending`."""

    def __init__(self, m: Module, instruction: Any, start: Any, allowed: Any = 1) -> None:
        # All three kinds have the fields of `Floating` in the same places.
        self.fields, self.active = view(machine.Map, instruction), Signal(name="floating")
        counts, step = [getattr(self.fields, f"{level}s") for level in LEVELS], self.active & allowed
        super().__init__(m, "float", counts, clear=~self.active, step=step)
        self.ending = wire(m, step & self.last, "float_ending")
        running(m, self.active, start=start, stop=self.ending)

    def entry(self, name: str, bits: int) -> Any:
        """Of a, b or c."""
        strides = [getattr(self.fields, f"{name}_{level}") for level in LEVELS]
        return (getattr(self.fields, name) + self.cursor(name, bits, strides))[:bits]


def settings_of(instruction: Any) -> Any:
    fields, maps = view(machine.Map, instruction), is_kind(instruction.word, machine.Map)
    sources = (pack(SOURCE, origin=getattr(fields, f"{name}_from"), constant=getattr(fields, name)) for name in "abc")
    forms = [
        (is_kind(instruction.word, machine.Reduce), view(machine.Reduce, instruction).reduction + Form.WHOLE),
        (is_kind(instruction.word, machine.Emit), view(machine.Emit, instruction).digits + Form.FLOAT),
    ]
    function = Mux(maps, fields.function, Function.NONE)
    return pack(SETTINGS, sources=Cat(*sources), join=fields.join, function=function, form=first_of(forms, Form.MAPPED))
