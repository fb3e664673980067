"""Every execution of every instruction of a binary, with what is certain to have finished before it starts."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.machine.geometry import REGISTERS


class Working(NamedTuple):
    """A processor that is not gated."""

    number: int
    share: machine.Assign
    rows: int
    tiles: int


@dataclasses.dataclass(slots=True)
class Execution:
    index: int
    instruction: machine.Instruction
    fields: SimpleNamespace
    """The instruction's, with each operand as a number."""
    processors: list[Working]
    turn: int
    """How many its engine was given before it."""
    finished: tuple[int, ...]
    """For each engine, how many of its instructions have finished when this one starts, whatever the timing."""

    def precedes(self, later):
        engine = self.instruction.engine
        return engine == later.instruction.engine or later.finished[engine] > self.turn


def signed32(value):
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


def _resolved(instruction, registers):
    values = {name: getattr(instruction, name) for name in instruction.__dataclass_fields__}
    for name, value in values.items():
        if isinstance(value, machine.Operand):
            values[name] = signed32(value.offset + registers[value.register])
    return SimpleNamespace(**values)


def _update(updates, registers, carry):
    for update in updates:
        if carry or not update.on_carry:
            value = signed32(registers[update.source] + update.amount)
            if update.limit:
                carry = value >= update.limit
                value -= carry * update.limit
            registers[update.target] = value if update.target else 0
    return carry


def _working(shares, registers):
    rows, tiles = registers[machine.ROWS_DONE], registers[machine.TILES_DONE]
    everyone = (Working(number, share, share.rows - rows, share.tiles - tiles) for number, share in shares.items())
    return [processor for processor in everyone if processor.rows > 0 and processor.tiles > 0]


def expand(binary):
    """Yields executions in the order of dispatch. The first is the boot fetch, with index -1."""
    registers, carry, shares, repeats = [0] * REGISTERS, False, {}, []
    boot = machine.Fetch(count=machine.BOOT_INSTRUCTIONS)
    yield Execution(-1, boot, _resolved(boot, registers), [], 0, (0, 0, 0, 0))
    control = (1, 0, 0, 0)
    # For each engine and instruction: what has finished when that starts.
    queues = [[(0, 0, 0, 0)], [], [], []]
    index = 0
    while True:
        i = binary.instructions[index]
        finished = control
        if i.engine is not None and queues[i.engine]:
            finished = tuple(map(max, finished, queues[i.engine][-1]))
        if i.engine is not None or isinstance(i, machine.Wait):
            for engine, lag in enumerate(i.waits):
                count = len(queues[engine]) - lag
                if lag != machine.NO_WAIT and count > 0:
                    known = queues[engine][count - 1]
                    finished = tuple(map(max, finished, (*known[:engine], count, *known[engine + 1 :])))
        if i.engine is None:
            yield Execution(index, i, None, [], 0, finished)
            control = finished
        else:
            processors = [] if i.engine == machine.Engine.DMA else _working(shares, registers)
            yield Execution(index, i, _resolved(i, registers), processors, len(queues[i.engine]), finished)
            queues[i.engine].append(finished)
        index += 1
        match i:
            case machine.Wait() if i.halt:
                return
            case machine.Assign():
                shares[i.processor] = i
            case machine.Repeat():
                repeats.append((index, i.count))
            case machine.Step():
                carry = _update(i.updates, registers, carry)
                if i.closes:
                    start, count = repeats.pop()
                    if count > 1:
                        repeats.append((start, count - 1))
                        index = start
