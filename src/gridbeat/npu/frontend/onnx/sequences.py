"""Sequences whose members are known as the file is read. PyTorch writes `split`, `unbind` and lists with them."""

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.attributes import FLAG, handles
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import Node
from gridbeat.npu.frontend.onnx.rewrites import Rewrite

INPUT_AXES_OPSET = 13
"""From here on, Unsqueeze takes its axes as an input."""


def _holds(builder: NetworkBuilder, node: Node, members: list[str]) -> bool:
    """The node is kept as well, for any reader that needs the sequence itself."""
    builder.sequences[node.outputs[0]] = members
    return False


def _position(builder: NetworkBuilder, node: Node, index: int, members: list[str], last: int) -> int | None:
    if (given := builder.array(node.input(index))) is None:
        return None
    if given.size != 1 or not -len(members) <= given.item() <= last:
        raise ModelError(f"{node} has the position {given.tolist()} in a sequence of {len(members)}; export it again")
    return given.item()


def _construct(builder: NetworkBuilder, node: Node) -> bool:
    return _holds(builder, node, node.inputs)


def _insert(builder: NetworkBuilder, node: Node) -> bool:
    if (members := builder.sequences.get(node.input(0))) is None:
        return False
    at = _position(builder, node, 2, members, len(members)) if node.input(2) else len(members)
    return at is not None and _holds(builder, node, [*members[:at], node.input(1), *members[at:]])


def _split(builder: NetworkBuilder, node: Node) -> bool:
    whole, axis = builder.values[node.inputs[0]], node.attributes.get("axis", 0)
    sizes = builder.array(node.input(1)) if node.input(1) else np.array(1)
    if sizes is None or not whole.static or not -len(whole.shape) <= axis < len(whole.shape):
        return False
    length = whole.shape[axis]
    if not sizes.ndim and sizes > 0:
        sizes = np.diff([*range(0, length, int(sizes)), length])
    if sizes.ndim != 1 or sizes.sum() != length or not sizes.size or sizes.min() < 1:
        return False
    if not node.input(1) and not node.attributes.get("keepdims", 1):
        indices = [builder.constant(index, np.int64) for index in range(length)]
    else:
        indices = [builder.constant(part, np.int64) for part in np.split(np.arange(length), sizes.cumsum()[:-1])]
    parts = [builder.emit("Gather", [node.inputs[0], part], node.name, axis=axis) for part in indices]
    return _holds(builder, node, parts)


def _at(builder: NetworkBuilder, node: Node) -> bool:
    members = builder.sequences.get(node.input(0))
    if members is None or (at := _position(builder, node, 1, members, len(members) - 1)) is None:
        return False
    builder.emit("Identity", [members[at]], node.name, node.outputs[0])
    return True


def _length(builder: NetworkBuilder, node: Node) -> bool:
    if (members := builder.sequences.get(node.input(0))) is not None:
        builder.constant(len(members), np.int64, node.outputs[0])
    return members is not None


def _concat(builder: NetworkBuilder, node: Node) -> bool:
    members, axis = builder.sequences.get(node.input(0)), node.attributes.get("axis")
    if not members or axis is None or not all(builder.values[name].static for name in members):
        return False
    if node.attributes.get("new_axis"):
        members = [_with_axis(builder, node, name, axis) for name in members]
    builder.emit("Concat", members, node.name, node.outputs[0], axis=axis)
    return True


def _with_axis(builder: NetworkBuilder, node: Node, name: str, axis: int) -> str:
    if builder.network.opset < INPUT_AXES_OPSET:
        return builder.emit("Unsqueeze", [name], node.name, axes=[axis])
    return builder.emit("Unsqueeze", [name, builder.constant([axis], np.int64)], node.name)


REWRITES = {
    "SequenceEmpty": Rewrite(_construct, handles("dtype")),
    "SequenceConstruct": Rewrite(_construct),
    "SequenceInsert": Rewrite(_insert),
    "SplitToSequence": Rewrite(_split, handles("axis", keepdims=FLAG)),
    "SequenceAt": Rewrite(_at),
    "SequenceLength": Rewrite(_length),
    "ConcatFromSequence": Rewrite(_concat, handles("axis", new_axis=FLAG)),
}
