"""From a folded graph to a network: addresses, neurons and synapses."""

from collections import Counter
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.frontend.folding import CLOCK, Folder, Value
from gridbeat.spiking.frontend.neurons import Discretiser, Population, summing
from gridbeat.spiking.frontend.rules import Rules
from gridbeat.spiking.frontend.structure import SPIKING, kind_of
from gridbeat.spiking.frontend.weights import as_matrix, worth_sharing
from gridbeat.spiking.network import Group, Network, Neurons, Projection, Synapses
from gridbeat.spiking.network.kernel import Kernel
from gridbeat.spiking.network.runs import Array

Groups = dict[str | None, Group]
Block = tuple[Array, Array, int, Array]


def assemble(folder: Folder, rules: dict[str, Rules], name: str, framework: str | None, reset: str) -> Network:
    structure = folder.structure
    shown = {output: folder.shown_by(output) for output in structure.outputs}
    drives = {
        node: folder.received(node) for node in structure.order if structure.holds_state(node) or node in shown.values()
    }
    groups = _number(folder, drives)
    voltages = _showing_voltage(rules, set(shown.values()))
    outputs = [
        replace(
            groups[node],
            name=output,
            shape=folder.output_shape(output),
            spiking=groups[node].spiking and node not in voltages,
        )
        for output, node in shown.items()
    ]
    heard = {source for drive in drives.values() for source, _ in drive.terms}
    for node in voltages - heard:
        if rules[node].reset == "none":  # nothing is left for its spikes to do
            groups[node] = replace(groups[node], spiking=False)

    own = [group for group in groups.values() if group.level]
    populations = [_population(folder, group, rules.get(group.name), drives[group.name]) for group in own]
    blocks: list[Block] = []
    projections: list[Projection] = []
    for group, population in zip(own, populations, strict=True):
        _connect(group, drives[group.name], population.gain, groups, blocks, projections)
    nothing, addresses = np.zeros(0, np.int32), sum(group.size for group in groups.values())
    constants = (np.concatenate([getattr(each.neurons, key.name) for each in populations]) for key in fields(Neurons))
    return Network(
        name=name,
        dt=folder.dt,
        framework=framework,
        reset=reset,
        populations=tuple(own),
        inputs=tuple(groups[node] for node in structure.inputs),
        outputs=tuple(outputs),
        clock=groups[CLOCK].first if CLOCK in groups else None,
        neurons=Neurons(*constants),
        rest=np.concatenate([each.rest for each in populations]),
        synapses=Synapses(np.zeros(addresses + 1, np.int64), nothing, nothing, np.zeros(0)).plus(blocks),
        projections=tuple(projections),
        warnings=tuple(folder.warnings),
    )


def _number(folder: Folder, drives: dict[str, Value]) -> Groups:
    """Gives each population its level, past all that it hears in the same step, and every source its addresses."""
    structure = folder.structure
    levels: dict[Any, int] = {}
    for name, drive in drives.items():
        levels[name] = 1 + max((levels.get(source, 0) for source, delay in drive.terms if not delay), default=0)
    groups: Groups = {}
    first = 0
    for name in [*sorted(levels, key=levels.__getitem__), *structure.inputs]:
        kind = kind_of(structure.nodes[name])
        groups[name] = Group(name, kind, folder.shapes[name], first, kind in (*SPIKING, "Input"), levels.get(name, 0))
        first += groups[name].size
    if any(source is CLOCK for drive in drives.values() for source, _ in drive.terms):
        groups[CLOCK] = Group("", "Input", (1,), first)
    return groups


def _showing_voltage(rules: dict[str, Rules], shown: set[str]) -> set[str]:
    asked = {node for node, own in rules.items() if own.output == "voltage"}
    if asked and not asked & shown:
        raise InputError(
            f"--neuron {min(asked)}:output=voltage: that node does not lead straight to an Output; add one after it"
        )
    return asked & shown


def _population(folder: Folder, group: Group, rules: Rules | None, drive: Value) -> Population:
    if rules is None:
        population = summing(group.size)
    else:
        structure = folder.structure
        node = Discretiser(group.name, structure.nodes[group.name], group.shape, folder.dt, rules)
        recurrent = any(feeder.rpartition(".")[2] == "w_rec" for feeder in structure.feeders[group.name])
        population = node.population(spiking=group.spiking, recurrent=recurrent)
        folder.warnings += node.warnings()
    return replace(population, neurons=replace(population.neurons, current_bias=population.gain * drive.bias))


def _connect(
    group: Group, drive: Value, gain: Array, groups: Groups, blocks: list[Block], projections: list[Projection]
) -> None:
    """Adds the synapses into a group. A core finds one kernel for a source, and lays a node out for one image."""
    routes = Counter(source for source, _ in drive.terms)
    images: set[tuple[int, ...]] = set()
    for (source, delay), weights in drive.terms.items():
        if not groups[source].spiking:
            raise ModelError(
                f"node '{source}' ({groups[source].kind}) gives a voltage, and it leads on to '{group.name}'. "
                "Only spikes travel on the chip: connect it straight to an Output, or use a spiking neuron"
            )
        if isinstance(weights, Kernel) and routes[source] == 1 and images <= {weights.image}:
            kernel = weights.scaled(gain)
            if worth_sharing(kernel):
                projections.append(Projection(groups[source], group, delay, kernel))
                images.add(kernel.image)
                continue
        entries = as_matrix(group.name, weights, group.size).tocoo()
        weight = entries.data * gain[entries.row]
        kept = weight != 0
        blocks.append((entries.col[kept] + groups[source].first, entries.row[kept] + group.first, delay, weight[kept]))
