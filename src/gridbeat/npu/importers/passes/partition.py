"""Which steps run on the host, and in what order chip and host take turns."""

import math

from gridbeat.errors import ModelError
from gridbeat.npu.importers.operators.registry import on_host
from gridbeat.npu.importers.steps import (
    Combine,
    Concat,
    Dequantise,
    Host,
    Plan,
    Quantise,
    Rearrange,
    Scale,
    Step,
    multiplies,
    readers_of,
)

RELABELS = ""
"""The reason of a host step that is no work: it only changes the type or shape of a value that is on the host."""


def refuse_host_steps(plan: Plan) -> None:
    for step in plan.steps:
        if isinstance(step, Host):
            cure = "export to ONNX" if plan.network.tflite else "leave out --strict"
            raise ModelError(f"{step.node} cannot run on the chip, as {step.reason}; {cure} to run it on the host")


def decode_boxes_on_host(plan: Plan) -> None:
    """A detector ends in arithmetic with a table of anchors, whose results are concatenated.

    That joins coordinates and scores, which one 8-bit scale cannot hold together.
    """
    readers = readers_of(plan.steps)
    before_arrays: set[Step] = set()
    before_concat: set[Step] = set()
    for step in reversed(plan.steps):
        later = [reader for name in step.outputs for reader in readers[name]]
        if multiplies(step) or before_arrays.intersection(later):
            before_arrays.add(step)
        if isinstance(step, Concat) or before_concat.intersection(later):
            before_concat.add(step)
    after_arrays: set[str] = set()
    decoded: set[str] = set()
    for step in plan.steps:
        if multiplies(step) or after_arrays.intersection(step.inputs):
            after_arrays.update(step.outputs)
        in_tail = step.output in after_arrays and step not in before_arrays
        if decoded.intersection(step.inputs) or (in_tail and step in before_concat and _has_table(plan, step)):
            decoded.update(step.outputs)
    _move_to_host(plan, decoded, "it decodes boxes, which needs more than 8 bits")


def _has_table(plan: Plan, step: Step) -> bool:
    values = [plan.network.values[name] for name in step.inputs]
    return isinstance(step, Combine) and any(
        v.constant and math.prod(v.shape) > max(v.shape, default=1) for v in values
    )


def normalise_on_host(plan: Plan) -> None:
    """A layer or RMS normalisation that is spelt out goes to the host whole, as the single operator does.

    Its division is there anyway, and 8 bits hold neither its squares nor its outliers before their gains.
    """
    readers, writers = readers_of(plan.steps), {step.output: step for step in plan.steps}

    def written_by(name: str, *ops: str) -> list[Step]:
        return [writers[name]] if name in writers and writers[name].node.op in ops else []

    moved: list[Step] = []
    for step in plan.steps:
        if step.node.op != "Div" or not (parts := written_by(step.node.inputs[1], "Sqrt")):
            continue
        for ops in ("Add",), ("ReduceMean",), ("Pow", "Mul"), ("Sub",):
            parts += written_by(parts[-1].inputs[0], *ops)
        if not any(part.node.op == "ReduceMean" for part in parts):
            continue
        if parts[-1].node.op == "Sub":
            parts += written_by(parts[-1].node.inputs[1], "ReduceMean")
        name = step.output
        while isinstance(reader := plan.only_reader(name, readers), Scale) and not reader.only_clamps:
            parts.append(reader)
            name = reader.output
        moved += parts
    _move_to_host(plan, {step.output for step in moved}, "it is part of a normalisation, which needs more than 8 bits")


def take_logarithms_on_host(plan: Plan) -> None:
    """In 8 bits a small probability is zero, whose logarithm is infinite."""
    logged = {step.inputs[0] for step in plan.steps if step.node.op == "Log"}
    names = {step.output for step in plan.steps if step.output in logged and step.node.op in ("Softmax", "Sigmoid")}
    _move_to_host(plan, names, "its logarithm is taken, which needs more than 8 bits")


def _relabels(step: Step) -> bool:
    return isinstance(step, Quantise | Dequantise) or (isinstance(step, Rearrange) and step.keeps_all)


def keep_relabelling_on_host(plan: Plan) -> None:
    """The chip is not started just to change the type or shape of a value on its way to or from a host step."""
    readers = readers_of(plan.steps)
    to_chip: set[Step] = set()
    to_host: set[Step] = set()
    for step in reversed(plan.steps):
        if isinstance(step, Host):
            to_host.add(step)
        elif not _relabels(step) or to_chip.intersection(readers[step.output]):
            to_chip.add(step)
        elif to_host.intersection(readers[step.output]):
            to_host.add(step)
    from_host: set[str] = set()
    moved: set[str] = set()
    for step in plan.steps:
        if isinstance(step, Host):
            from_host.update(step.outputs)
        elif step not in to_chip and (
            step.inputs[0] in from_host or (step.inputs[0] in plan.network.inputs and step in to_host)
        ):
            from_host.add(step.output)
            moved.add(step.output)
    _move_to_host(plan, moved, RELABELS)


def _move_to_host(plan: Plan, names: set[str], reason: str) -> None:
    """Goes back to the nodes, since one step may stand for several of them, or several steps for one."""
    chosen = {step for step in plan.steps if step.output in names and not isinstance(step, Host)}
    written = {name for step in plan.steps if step not in chosen for name in step.outputs}
    steps: list[Step] = []
    for step in plan.steps:
        if step not in chosen:
            steps.append(step)
        elif step.output not in written:
            for node in plan.network.needed_for([step.output], frozenset(written)):
                steps.append(on_host(node, reason))
                written.update(node.outputs)
    plan.steps = steps


def stages_of(plan: Plan) -> list[list[Step]]:
    """Runs of steps, each all on the chip or all on the host, and as few as the data allow."""
    ready: dict[str, int] = {}
    stage: dict[Step, int] = {}
    for step in plan.steps:
        earliest = max((ready.get(name, 0) for name in step.inputs), default=0)
        stage[step] = earliest + (earliest % 2 != isinstance(step, Host))
        ready |= dict.fromkeys(step.outputs, stage[step])
    readers = readers_of(plan.steps)
    for step in reversed(plan.steps):
        if _relabels(step) and readers[step.output]:  # it waits for its reader, or it would cost a copy
            stage[step] = min(stage[reader] for reader in readers[step.output]) // 2 * 2
    return [[step for step in plan.steps if stage[step] == number] for number in sorted(set(stage.values()))]
