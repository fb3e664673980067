"""Every execution of every instruction of a binary, with what is certain to have finished before it starts."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

from gridbeat.npu import machine
from gridbeat.npu.machine.geometry import REGISTERS


class Working(NamedTuple):
    """A processor that is not gated."""

    number: int
    share: SimpleNamespace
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
    everyone = (
        Working(number, share, min(share.size, share.rows - rows), share.tiles - tiles)
        for number, share in shares.items()
    )
    return [processor for processor in everyone if processor.rows > 0 and processor.tiles > 0]


def _deal(begin, i):
    """The shares of all processors in a group, by number."""
    shares, first, x, y, source, target = {}, 0, 0, 0, 0, 0
    for member in range(i.processors):
        size = i.size + (member < i.longer)
        for group in range(begin.groups):
            planes, channel = divmod(group * begin.channel_step, begin.slot_channels)
            shares[group * begin.every + member] = SimpleNamespace(
                rows=i.count - first,
                size=size,
                tiles=begin.tiles - group * begin.tile_step,
                channel=channel,
                x=x,
                y=y,
                source_0=group * begin.source_0 + source,
                source_1=group * begin.source_1 + member * i.source_1,
                source_2=group * begin.source_2 + member * i.source_2,
                target=group * begin.target + planes * begin.plane_stride + target,
            )
        first += size
        rises = [(i.x, i.y, i.source_0, i.target), (i.extra_x, 0, i.extra_source, i.extra_target)]
        for rise in rises[: 1 + (member < i.longer)]:
            x, y, source, target = x + rise[0], y + rise[1], source + rise[2], target + rise[3]
            if 0 < i.x_limit <= x:
                x, y, source = x - i.x_limit, y + i.wrap_y, source + i.wrap_words
    return shares


def _covered(queues, waits):
    """For each engine, how many of its instructions the lags cover."""
    return [0 if lag == machine.NO_WAIT else len(queue) - lag for queue, lag in zip(queues, waits.lags, strict=True)]


def expand(binary):
    """Yields executions in the order of dispatch. The first is the boot fetch, with index -1."""
    registers, carry, shares, repeats = [0] * REGISTERS, False, {}, []
    boot = machine.Fetch(count=machine.BOOT_INSTRUCTIONS)
    yield Execution(-1, boot, _resolved(boot, registers), [], 0, (0, 0, 0, 0))
    control = (1, 0, 0, 0)
    # For each engine and instruction: what has finished when that starts.
    queues = [[(0, 0, 0, 0)], [], [], []]
    index, begin, landmarks = 0, None, [0] * len(queues)
    while True:
        i = binary.instructions[index]
        finished = control
        if i.engine is not None and queues[i.engine]:
            finished = tuple(map(max, finished, queues[i.engine][-1]))
        if i.engine is not None or isinstance(i, machine.Wait):
            for engine, count in enumerate(_covered(queues, i.waits)):
                if i.waits.landmarks >> engine & 1:
                    count = max(count, landmarks[engine])
                if count > 0:
                    known = queues[engine][count - 1]
                    finished = tuple(map(max, finished, (*known[:engine], count, *known[engine + 1 :])))
        if i.engine is None:
            yield Execution(index, i, None, [], 0, finished)
            control = finished
        else:
            processors = (
                [] if i.engine == machine.Engine.DMA or isinstance(i, machine.Mark) else _working(shares, registers)
            )
            yield Execution(index, i, _resolved(i, registers), processors, len(queues[i.engine]), finished)
            queues[i.engine].append(finished)
        index += 1
        match i:
            case machine.Wait() if i.halt:
                return
            case machine.Assign():
                shares[i.processor] = SimpleNamespace(**vars(_resolved(i, registers)), size=1 << 31)
            case machine.Begin():
                begin, shares, landmarks = _resolved(i, registers), {}, _covered(queues, i.waits)
                begin.slot_channels = binary.geometry.slot_channels
            case machine.Share():
                shares = _deal(begin, _resolved(i, registers))
            case machine.Repeat():
                repeats.append((index, i.count))
            case machine.Step():
                carry = _update(i.updates, registers, carry)
                if i.closes:
                    start, count = repeats.pop()
                    if count > 1:
                        repeats.append((start, count - 1))
                        index = start
