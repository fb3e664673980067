"""The pass that turns nests into instructions: registers for expressions, and repeats for loops."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from gridbeat.errors import FitError
from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import (
    ZERO,
    Advance,
    Axis,
    Expression,
    Job,
    Latch,
    Loop,
    Node,
    Op,
    Stage,
    Unit,
    Variable,
)
from gridbeat.npu.compiler.place import Placement
from gridbeat.npu.compiler.registers import Factors, Registers, steps
from gridbeat.npu.machine.geometry import LOOP_DEPTH, REGISTERS, Geometry, round_up

Line = tuple[machine.Instruction, int]
"""An instruction, and the layer that it works for."""


class Relocation(NamedTuple):
    """A field that a driver raises by `factor` times a parameter."""

    holder: machine.Instruction | machine.Update
    field: str
    parameter: Variable
    factor: int


@dataclass
class Code:
    lines: list[Line] = field(default_factory=list)
    encoded: dict[Op, machine.Instruction] = field(default_factory=dict)
    relocations: list[Relocation] = field(default_factory=list)
    size: int = 0
    """Bytes of DRAM, before everything else there."""


_OPERANDS = {
    kind: {field.name for field in fields(kind) if isinstance(field.default, machine.Operand)} for kind in machine.KINDS
}


class _Close:
    """The end of a repeat."""


Item = machine.Instruction | machine.Update | Advance | _Close


class _Encoder:
    def __init__(self, placement: Placement, waits: dict[Op, machine.Waits]) -> None:
        self._placement, self._waits = placement, waits
        self.code = Code()
        self._wraps: dict[Variable, tuple[int, int]] = {}
        for ring, (stages, stride, first, _) in placement.stagings.items():
            self._wraps[ring.current] = stages * stride, first * stride
            self._wraps[ring.following] = stages * stride, (first + 1) % stages * stride

    def unit(self, unit: Unit) -> list[Line]:
        """A unit's registers count down from the last, and each job's up from the first."""
        self._lowest, self._highest = REGISTERS, 0
        self._jobs: dict[Job, list[Line]] = {}
        moving: dict[Variable, None] = {}
        _find_moving(unit.body, moving)
        registers = Registers(self._downwards(), moving, self._placement.addresses, self._wraps)
        items = self._items(unit.body, registers, unit.layer)
        lines = _lines(items, registers, registers.first_values(), unit.layer)
        if self._lowest <= self._highest:
            raise FitError("its loops need more registers than the control processor has")
        return lines

    def _downwards(self) -> Iterator[int]:
        while True:
            self._lowest -= 1
            yield self._lowest

    def _upwards(self) -> Iterator[int]:
        number = max(machine.ROWS_DONE, machine.TILES_DONE)
        while True:
            number += 1
            self._highest = max(self._highest, number)
            yield number

    def _job(self, job: Job, outer: Registers) -> list[Line]:
        if job.repeats:
            (first, layer), *rest = self._jobs[job.repeats]
            self.code.encoded[job.begin] = replace(first, waits=self._waits.get(job.begin) or machine.Waits())
            return [(self.code.encoded[job.begin], layer), *rest]
        if job not in self._jobs:
            moving: dict[Variable, None] = {}
            _find_moving(job.body, moving)
            registers = Registers(self._upwards(), moving, self._placement.addresses, self._wraps, outer)
            registers.contents[machine.ROWS_DONE] = job.rows_done.factors
            registers.contents[machine.TILES_DONE] = job.tiles_done.factors
            begin = self._instruction(job.begin, registers)
            assert isinstance(begin, machine.Begin)
            items = self._items([job.share, *job.body], registers, job.layer)
            self._jobs[job] = [(begin, job.layer), *_lines(items, registers, registers.preset(begin), job.layer)]
        return self._jobs[job]

    def _relocate(self, holder: machine.Instruction | machine.Update, name: str, value: Expression) -> None:
        for parameter in self._placement.parameters:
            if factor := value.factors.get(parameter):
                self.code.relocations.append(Relocation(holder, name, parameter, factor))

    def _rewinds(self, axis: Axis, registers: Registers) -> Iterator[machine.Update]:
        """They take back the rounds that a driver adds to a loop."""
        for register, factors in registers.contents.items():
            if axis.more and (factor := factors.get(axis.variable)):
                update = machine.Update(register, register)
                self._relocate(update, "amount", axis.more * -factor)
                yield update

    def _items(self, nodes: list[Node], registers: Registers, layer: int) -> list[tuple[Item, int]]:
        items: list[tuple[Item | Axis, int]] = []
        self._flatten(nodes, registers, layer, items, 0)
        registers.find_masters()
        return [
            (each, own_layer)
            for item, own_layer in items
            for each in (self._rewinds(item, registers) if isinstance(item, Axis) else (item,))
        ]

    def _flatten(
        self, nodes: list[Node], registers: Registers, layer: int, items: list[tuple[Item | Axis, int]], depth: int
    ) -> None:
        assert depth <= LOOP_DEPTH
        for node in nodes:
            if isinstance(node, Op):
                items.append((self._instruction(node, registers), layer if node.layer is None else node.layer))
            elif isinstance(node, Stage):
                self._flatten(node.body, registers, layer, items, depth)
                stride = self._placement.stagings[node.ring].stride
                items += [(Advance(node.ring.current, stride), layer), (Advance(node.ring.following, stride), layer)]
            elif isinstance(node, Loop):
                repeats = node.count > 1 or node.axis.more is not None
                if repeats:
                    items.append((repeat := machine.Repeat(count=node.count), layer))
                    self._relocate(repeat, "count", node.axis.more or ZERO)
                self._flatten(node.body, registers, layer, items, depth + repeats)
                items.append((Advance(node.axis.variable, 1), layer))
                if node.axis.cursor:
                    items.append((Advance(node.axis.cursor, node.axis.pace), layer))
                if repeats:
                    items.append((_Close(), layer))
                if node.axis.more:
                    items.append((node.axis, layer))
            elif isinstance(node, Latch):
                offset, source = registers.operand(node.value)
                items.append((machine.Update(registers.holding({node.variable: 1}), source, offset), layer))
            elif isinstance(node, Job):
                items += self._job(node, registers)
            else:
                items.append((node, layer))

    def _instruction(self, op: Op, registers: Registers) -> machine.Instruction:
        if op not in self.code.encoded:
            values, operands = op.fields.copy(), _OPERANDS[op.kind]
            for name, value in op.fields.items():
                if name in operands:
                    values[name] = registers.operand(value)
                elif isinstance(value, Expression):
                    values[name], rest = registers.split(value)
                    assert not rest, f"{name} takes no register"
            self.code.encoded[op] = op.kind(waits=self._waits.get(op) or machine.Waits(), **values)
            for name, value in op.fields.items() if self._placement.parameters else ():
                if isinstance(value, Expression):
                    self._relocate(self.code.encoded[op], name, value)
        return self.code.encoded[op]


def _lines(
    items: list[tuple[Item, int]], registers: Registers, updates: list[machine.Update], layer: int
) -> list[Line]:
    """The instructions, after `updates`. Registers follow their variables only when they must, so that steps merge."""
    lines: list[Line] = []
    moved: Factors = {}
    for item, own_layer in items:
        if isinstance(item, Advance):
            moved[item.variable] = moved.get(item.variable, 0) + item.amount
            continue
        if moved and (updates or registers.any_follows(_reads(item), moved)):
            updates += registers.updates(moved)
            moved = {}
        if isinstance(item, machine.Update):
            updates.append(item)
            continue
        if updates or isinstance(item, _Close):
            lines += [(step, layer) for step in steps(updates, closes=isinstance(item, _Close))]
            updates = []
        if isinstance(item, machine.Instruction):
            lines.append((item, own_layer))
    return lines


def _reads(item: Item) -> Iterable[int]:
    """The registers that an engine's instruction reads. Anything else may depend on all."""
    if not isinstance(item, machine.Instruction) or item.engine is None:
        return range(REGISTERS)
    return [machine.ROWS_DONE, machine.TILES_DONE, *(getattr(item, name).register for name in _OPERANDS[type(item)])]


def _find_moving(nodes: list[Node], moving: dict[Variable, None]) -> None:
    """The variables that these nodes move themselves, not those of jobs among them."""
    for node in nodes:
        if isinstance(node, Stage):
            moving[node.ring.current] = moving[node.ring.following] = None
            _find_moving(node.body, moving)
        elif isinstance(node, Loop):
            moving[node.axis.variable] = None
            if node.axis.cursor:
                moving[node.axis.cursor] = None
            _find_moving(node.body, moving)


def encode(placement: Placement, waits: dict[Op, machine.Waits], geometry: Geometry) -> Code:
    encoder = _Encoder(placement, waits)
    code = encoder.code
    ends: list[int] = []
    issued_in: dict[Op, int] = {}
    for index, passage in enumerate(placement.passages):
        for unit in passage.units:
            code.lines += encoder.unit(unit)
            issued_in |= {node: index for node in unit.body if isinstance(node, Op) and node.kind is machine.Fetch}
        ends.append(len(code.lines))
    # Fetches move pairs, so each takes the pairs that the one before left.
    fetched = machine.BOOT_INSTRUCTIONS
    for passage, end in zip(placement.passages[1:], ends[1:], strict=True):
        assert passage.fetch is not None
        fetch = code.encoded[passage.fetch]
        assert isinstance(fetch, machine.Fetch)
        fetch.first, fetch.count = fetched, max(round_up(end, 2) - fetched, 2)
        fetched += fetch.count
        if fetched - ([0, *ends][issued_in[passage.fetch]]) > geometry.program_entries:
            raise FitError("neighbouring layers' instructions do not fit the program memory; raise memory.program_kib")
    code.size = max(round_up(fetched * machine.INSTRUCTION_BYTES, geometry.dram_alignment), placement.code_bytes)
    for instruction in code.encoded.values():
        if isinstance(instruction, machine.Transfer):
            instruction.dram = instruction.dram._replace(offset=instruction.dram.offset + code.size)
    return code
