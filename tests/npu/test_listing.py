from support.assembly import geometry, raw_binary

from gridbeat.npu import machine
from gridbeat.npu.graph.floats import Function, bits_of
from gridbeat.npu.listing import listing
from gridbeat.npu.machine import Operand, Origin


def test_float_constants_are_numbers_and_choices_are_names():
    fields = {"a": Operand(8, 3), "a_from": Origin.SUMS, "b": Operand(bits_of(-0.1)), "c": Operand(0, 4)}
    program = [machine.Map(**fields, function=Function.EXP2), machine.Fill(into=machine.Memory.INBOX)]
    lines = [line.split(maxsplit=1)[1] for line in listing(raw_binary(geometry(wide=True), program)).splitlines()[1:3]]
    assert lines == ["map a=r3+8 a_from=sums b=-0.1 c=r4 function=exp2", "fill into=inbox"]
