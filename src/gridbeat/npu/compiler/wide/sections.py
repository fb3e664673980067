"""A program's top level: for each block, or each stretch between two attentions, a loop around its phases."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gridbeat.npu import machine
from gridbeat.npu.compiler.nest import (
    Area,
    Axis,
    Builder,
    Expression,
    Job,
    Loop,
    Node,
    Op,
    Region,
    Space,
    Stage,
    ops_of,
)
from gridbeat.npu.compiler.wide.attention import attend, remember
from gridbeat.npu.compiler.wide.dram import DramMap
from gridbeat.npu.compiler.wide.jobs import transfer
from gridbeat.npu.compiler.wide.lowering import Coverage, WideLowering
from gridbeat.npu.graph.wide import (
    Attend,
    Block,
    Linear,
    Operation,
    Recall,
    Receive,
    Remember,
    Rowwise,
    Send,
    WideGraph,
)
from gridbeat.npu.machine.geometry import ceil_div, round_up

Phase = list[Node]


@dataclass
class Section:
    axis: Axis
    phases: list[Phase]

    def unrolled(self) -> "Iterator[Section]":
        for round_ in range(self.axis.count):
            for phase in self.phases:
                yield Section(Axis(1), [[_in_round(node, self.axis, round_) for node in phase]])


def _in_round(node: Node, axis: Axis, round_: int) -> Node:
    if isinstance(node, Op):
        fields = dict(node.fields)
        for name, value in node.fields.items():
            if isinstance(value, Expression) and (factor := value.factors.get(axis.variable)):
                fields[name] = value - axis.variable * factor + round_ * factor
        return replace(node, fields=fields)
    if isinstance(node, Job):
        node = replace(node, begin=replace(node.begin), share=replace(node.share))
    if isinstance(node, Loop | Stage | Job):
        return replace(node, body=[_in_round(each, axis, round_) for each in node.body])
    return node


def areas_of(phase: Phase, written: bool | None = None) -> dict[Area, None]:
    """Those in the buffer that it reads, writes, or with None, does either to."""
    regions = (
        region
        for op in ops_of(phase)
        for region in (*(() if written else op.reads), *(() if written is False else op.writes))
    )
    return {region.area: None for region in regions if region.area.space is Space.BUFFER}


def layer_names(graph: WideGraph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(layer.name for block in (*graph.blocks, graph.head) for layer in block.layers))


def _lower(lowering: WideLowering, operation: Operation) -> Phase:
    places = lowering.dram.places
    match operation:
        case Receive(tensor):
            lowering.load(tensor, places[tensor].start, lowering.first, lowering.port_tokens)
        case Recall(tensor):
            lowering.load(tensor, places[operation].at(lowering.round), lowering.position, 0)
        case Send(tensor):
            lowering.send(tensor)
        case Rowwise():
            lowering.rowwise(operation)
        case Linear():
            lowering.linear(operation)
        case Remember(cache):
            remember(lowering, cache)
        case Attend():
            attend(lowering, operation)
    return lowering.take_phases()


def plan_sections(dram: DramMap, coverage: Coverage) -> tuple[list[Section], int]:
    """And the bytes of DRAM past the map's in which tensors wait."""
    graph, names = dram.graph, layer_names(dram.graph)
    piece, sections = Axis(coverage.pieces), list[Section]()
    lowering = WideLowering(
        dram, coverage.tokens, coverage.tokens * coverage.pieces, coverage.key_blocks, piece * coverage.tokens
    )

    def lower(blocks: tuple[Block, ...]) -> None:
        lowering.lay_out([operation for block in blocks for operation in block.operations])
        for block in blocks:
            if graph.causal or not sections:
                sections.append(Section(Axis(block.count) if graph.causal else piece, []))
                lowering.opening = None
            lowering.round = sections[-1].axis * 1 if graph.causal else 0
            for layer in block.layers:
                lowering.layer = names.index(layer.name)
                for operation in layer.operations:
                    # Every piece's keys must be in the cache before the first piece attends.
                    if isinstance(operation, Attend) and not graph.causal:
                        sections.append(Section(piece, []))
                    sections[-1].phases.append(_lower(lowering, operation))

    lower(graph.blocks)
    if coverage.wanted == "last":
        lowering.keep_last_tokens()
    if coverage.wanted != "none":
        lower((graph.head,))
    sections = [section for section in sections if section.phases]
    return sections, _spill(sections, piece, dram) if coverage.pieces > 1 else 0


def _spill(sections: list[Section], piece: Axis, dram: DramMap) -> int:
    """What one section leaves to a later one goes through DRAM, piece by piece, as it lies in the buffer."""
    g, size = dram.geometry, 0
    writers: dict[Area, Section] = {}
    addresses: dict[Area, Expression] = {}

    def move(kind: type[machine.Transfer], area: Area, phases: list[Phase]) -> None:
        """A part of it beside each phase's last job."""
        size = round_up(ceil_div(area.size, len(phases)), g.dram_alignment // g.word_bytes)
        for phase, first in zip(phases, range(0, area.size, size), strict=False):
            builder, wait = Builder([]), _wait_of(phase)
            fields = {"buffer": area.start + first, "length": min(size, area.size - first), "width": g.word_bytes}
            transfer(builder, kind, Region(area), g, addresses[area] + first * g.word_bytes, layer=wait.layer, **fields)
            phase[-2:-2] = builder.nodes

    def save(area: Area, phases: list[Phase]) -> None:
        written = max(index for index, phase in enumerate(phases) if area in areas_of(phase, written=True))
        if not (beside := list(filter(_leaves_dram_idle, phases[written + 1 :]))):
            phases.append([_wait_of(phases[-1])])
            beside = phases[-1:]
        move(machine.Save, area, beside)

    def load(area: Area, phases: list[Phase]) -> None:
        read = next(index for index, phase in enumerate(phases) if area in areas_of(phase))
        if not (beside := list(filter(_leaves_dram_idle, phases[:read]))):
            phases[read:read] = beside = [[_wait_of(phases[read])]]
        move(machine.Load, area, beside)

    for section in sections:
        nodes = [node for phase in section.phases for node in phase]
        for area in [area for area in areas_of(nodes, written=False) if area in writers]:
            if area not in addresses:
                stride = round_up(area.size * g.word_bytes, g.dram_alignment)
                addresses[area], size = piece * stride + dram.size + size, size + piece.count * stride
                save(area, writers[area].phases)
            load(area, section.phases)
        writers |= dict.fromkeys(areas_of(nodes, written=True), section)
    return size + 2 * g.dram_alignment


def _leaves_dram_idle(phase: Phase) -> bool:
    """Whether it ends in a job that waits for no load."""
    if len(phase) < 2 or not isinstance(phase[-2], Job):
        return False
    ops = list(ops_of(phase[-2].body))
    loaded = {region.area for op in ops if op.kind is machine.Load for region in op.writes}
    return not any(region.area in loaded for op in ops for region in op.reads)


def _wait_of(phase: Phase) -> Op:
    """A copy of the one that ends it."""
    assert isinstance(phase[-1], Op)
    return replace(phase[-1])
