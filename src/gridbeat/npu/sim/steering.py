"""The control processor's own instructions: registers, repeats and shares."""

from dataclasses import fields
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.graph import Array
from gridbeat.npu.sim.decoding import Fields
from gridbeat.npu.sim.kernel import Fault, inlined, kernel, wrapped
from gridbeat.npu.sim.state import Sizes

UPDATE_FIELDS, PRESET_FIELDS = len(fields(machine.Update)), len(fields(machine.Preset))


@inlined
def step(i: Fields, control: Any, registers: Array, loops: Array) -> None:
    if i.updates > machine.UPDATES_PER_STEP:
        raise Fault("has too many updates")
    for update in range(i.updates):
        at = len(i) - (machine.UPDATES_PER_STEP - update) * UPDATE_FIELDS
        target, source, amount, limit, on_carry = i[at], i[at + 1], i[at + 2], i[at + 3], i[at + 4]
        if on_carry > control.carry:
            continue
        value = wrapped(registers[source] + amount)
        if limit:
            control.carry = value >= limit
            value -= control.carry * limit
        registers[target] = value if target else 0
    if i.closes:
        if control.depth == 0:
            raise Fault("closes no repeat")
        loop = control.depth - 1
        loops[loop, 1] -= 1
        if loops[loop, 1]:
            control.next = loops[loop, 0]
        else:
            control.depth = loop


@inlined
def repeat(i: Fields, control: Any, loops: Array) -> None:
    if control.depth == len(loops):
        raise Fault("nests repeats too deeply")
    loops[control.depth, 0], loops[control.depth, 1] = control.next, i.count
    control.depth += 1


@inlined
def mark(i: Fields, control: Any) -> None:
    if control.depth:
        raise Fault("ends layers inside a repeat")


@inlined
def _set_registers(i: Fields, registers: Array) -> None:
    if i.presets > machine.PRESETS_PER_BEGIN:
        raise Fault("has too many presets")
    for number in range(i.cleared + 1):
        registers[number] = 0
    for preset in range(i.presets):
        at = len(i) - (machine.PRESETS_PER_BEGIN - preset) * PRESET_FIELDS
        target, source, amount = i[at], i[at + 1], i[at + 2]
        registers[target] = wrapped(registers[source] + amount) if target else 0


@kernel
def begin(i: Fields, g: Sizes, control: Any, registers: Array, shares: Array) -> None:
    if i.groups * i.every > len(shares):
        raise Fault("needs more processors than the chip has")
    if i.channel_step > g.slot_channels:
        raise Fault("steps over more channels than a slot has")
    _set_registers(i, registers)
    control.groups, control.every = i.groups, i.every
    for processor in range(len(shares)):
        share, group = shares[processor], processor // i.every
        planes, share.channel = divmod(group * i.channel_step, g.slot_channels)
        share.size, share.tiles = 0, i.tiles - group * i.tile_step
        share.group_source_0 = (planes if i.plane_sources & 1 else group) * i.source_0
        share.group_source_1 = (planes if i.plane_sources & 2 else group) * i.source_1
        share.group_source_2 = (planes if i.plane_sources & 4 else group) * i.source_2
        share.group_target = group * i.target + planes * i.plane_stride


@inlined
def _wrap(i: Fields, x: int, y: int, source: int) -> tuple[int, int, int]:
    if 0 < i.x_limit <= x:
        return x - i.x_limit, y + i.wrap_y, source + i.wrap_words
    return x, y, source


@kernel
def deal(i: Fields, control: Any, shares: Array) -> None:
    if i.processors != control.every:
        raise Fault("does not have the processors of the last begin's groups")
    if i.longer > i.processors:
        raise Fault("has more longer members than members")
    first = x = y = source = target = 0
    for member in range(i.processors):
        size = i.size + (member < i.longer)
        for group in range(control.groups):
            share = shares[group * i.processors + member]
            share.rows, share.size, share.x, share.y = i.count - first, size, x, y
            share.source_0, share.target = share.group_source_0 + source, share.group_target + target
            share.source_1 = share.group_source_1 + member * i.source_1
            share.source_2 = share.group_source_2 + member * i.source_2
        first, target = first + size, target + i.target
        x, y, source = _wrap(i, x + i.x, y + i.y, source + i.source_0)
        if member < i.longer:
            target += i.extra_target
            x, y, source = _wrap(i, x + i.extra_x, y, source + i.extra_source)


@inlined
def check_rotation(rotation: int, g: Sizes, place: int) -> None:
    """For a processor that is not gated."""
    if rotation:
        if 1 << rotation > g.banks:
            raise Fault("has a rotation longer than the banks")
        if place >> rotation:
            raise Fault("runs on a processor outside its rotation")
