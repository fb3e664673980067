"""The energy of a run: each net's changes, at the library's prices for its load and its transition time."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gridbeat.errors import InputError
from gridbeat.toolchain.cells.clock_tree import clock_tree
from gridbeat.toolchain.cells.library import Cell, Floats, Library
from gridbeat.toolchain.cells.netlist import Instance, Netlist

if TYPE_CHECKING:
    from gridbeat.toolchain.cells.switching import Switching

CLOCK_TREE = "clock_tree"
NO_POWER = "so energy would be far too low; give a library with `internal_power` tables, or leave out --model"


class Energy(NamedTuple):
    """Femtojoules."""

    by_cause: dict[str, float]
    by_block: dict[str, float]


def require_power_tables(library: Library) -> None:
    lacking = [gate.name for gate in library.gates.values() if not gate.has_internal_power]
    if not library.flip_flop.has_internal_power:
        raise InputError(f"{library.name}: its flip-flop {library.flip_flop.name} has zero internal power, {NO_POWER}")
    if 2 * len(lacking) > len(library.gates):
        raise InputError(
            f"{library.name}: {len(lacking)} gates such as {lacking[0]} have zero internal power, {NO_POWER}"
        )


def energy_of(netlist: Netlist, library: Library, transitions: Floats, run: "Switching", clock_mhz: float) -> Energy:
    """`clock` is what the clock's edges cost in its tree and in the flip-flops, whether or not they take new data."""
    instances, changes = netlist.gates + netlist.flip_flops, run.changes.astype(float)
    leaked = run.cycles / clock_mhz  # a nanowatt for a microsecond is a femtojoule
    charge = library.volts**2 / 2
    groups: dict[tuple[str, str], list[Instance]] = defaultdict(list)
    for each in instances:
        groups[each.block, each.cell.name].append(each)
    pins = [net for each in instances for net in each.inputs]
    capacitances = [pin.capacitance for each in instances for pin in each.cell.inputs]
    loads = np.bincount(pins, capacitances, netlist.nets).astype(float)

    causes, blocks = dict.fromkeys(("clock", "internal", "switching", "leakage"), 0.0), defaultdict[str, float](float)

    def spend(block: str, cause: str, femtojoules: float) -> None:
        causes[cause] += femtojoules
        blocks[block] += femtojoules

    for (block, _), members in groups.items():
        cell, outputs = members[0].cell, [each.output for each in members]
        inputs = np.array([each.inputs for each in members]).T
        active, passive = _internal(cell, changes[inputs], changes[outputs], transitions[inputs], loads[outputs])
        for pin, nets, quiet in zip(cell.inputs, inputs, passive, strict=True):
            clocked = nets[0] == netlist.clock
            spend(block, "clock" if clocked else "internal", quiet)
            spend(block, "clock" if clocked else "switching", charge * pin.capacitance * changes[nets].sum())
        spend(block, "internal", active)
        spend(block, "leakage", len(members) * cell.leakage * leaked)

    tree = clock_tree(netlist, library)
    pin = tree.buffer.inputs[0]
    inside = float(pin.active_energy.at(tree.transition, tree.load)) if pin.active_energy else 0.0
    spend(CLOCK_TREE, "clock", tree.buffers * 2 * run.cycles * (inside + charge * pin.capacitance))
    spend(CLOCK_TREE, "leakage", tree.buffers * tree.buffer.leakage * leaked)
    if causes["internal"] <= 0:
        raise InputError(f"{library.name}: the run's internal power comes to zero or less, {NO_POWER}")
    return Energy(causes, dict(blocks))


def _internal(
    cell: Cell, inputs: Floats, output: Floats, transitions: Floats, load: Floats
) -> tuple[float, list[float]]:
    """For many instances: the energy of their outputs' changes, and by pin that of changes which had no effect.

    An output's changes are put down to the inputs in proportion to their own.
    """
    able = inputs * np.array([pin.active_energy is not None for pin in cell.inputs])[:, None]
    caused = able * output / np.maximum(able.sum(axis=0), 1)
    active, passive = 0.0, []
    for pin, changes, effects, transition in zip(cell.inputs, inputs, caused, transitions, strict=True):
        if pin.active_energy:
            active += float(effects @ pin.active_energy.at(transition, load))
        passive.append(
            float((changes - effects) @ pin.passive_energy.at(transition, load)) if pin.passive_energy else 0
        )
    return active, passive
