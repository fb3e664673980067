"""ONNX's LSTM, GRU and RNN."""

import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.attributes import FLAG, handles
from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import REAL_TYPES, Node, Unsupported
from gridbeat.npu.frontend.onnx.rewrites import Rewrite
from gridbeat.npu.frontend.recurrence import Cell, Gru, Lstm, State, Unroller
from gridbeat.npu.graph import Array

FUNCTIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def _recurrent(builder: NetworkBuilder, node: Node) -> bool:
    x, batch_first = builder.values[node.inputs[0]], node.attributes.get("layout", 0)
    if not x.static or len(x.shape) != 3 or 0 in x.shape or x.dtype not in REAL_TYPES:
        return False
    count, batch = x.shape[batch_first], x.shape[1 - batch_first]
    if node.input(4) and not np.all(builder.array(node.input(4)) == count):
        raise Unsupported("its sequences may end early")
    direction = node.attributes.get("direction", "forward")
    backwards = (False, True) if direction == "bidirectional" else (direction == "reverse",)

    def joined(parts: list[str], axis: int, name: str) -> str:
        shape = builder.values[parts[0]].shape
        wider = builder.constant((*shape[:axis], 1, *shape[axis:]), np.int64)
        parts = [builder.emit("Reshape", [part, wider], name) for part in parts]
        return builder.emit("Concat", parts, name, axis=axis) if len(parts) > 1 else parts[0]

    def initial(index: int, side: int, size: int) -> State:
        if not (name := node.input(index)) or ((known := builder.array(name)) is not None and not known.any()):
            return None
        state = builder.emit("Gather", [name, builder.constant(side, np.int64)], node.name, axis=batch_first)
        if builder.values[state].shape != (batch, size):
            raise ModelError(f"{node} has an initial state that does not suit its input of shape {x.shape}")
        return state

    results = []
    for side, reverse in enumerate(backwards):
        cell, name = _cell(builder, node, side, len(backwards)), node.name + "/reverse" * side
        states = [initial(index, side, cell.recurrent.shape[1]) for index in range(5, 6 + (node.op == "LSTM"))]
        hidden, last = Unroller(builder, name, cell).run(node.inputs[0], batch_first, states, reverse)
        results.append([joined(hidden, batch_first, name), *map(str, last)])
    for index, (output, sides) in enumerate(zip(node.proto.output, zip(*results, strict=True), strict=False)):
        if output:
            builder.emit("Identity", [joined(list(sides), batch_first + (index == 0), node.name)], node.name, output)
    return True


def _cell(builder: NetworkBuilder, node: Node, side: int, sides: int) -> Cell:
    def parameter(index: int, *shape: int) -> Array:
        array = builder.array(node.input(index)) if node.input(index) else np.zeros((sides, *shape))
        if array is None:
            raise Unsupported("its weights are not constants")
        if array.shape != (sides, *shape):
            raise ModelError(f"{node} has parameters of shape {array.shape} for {(sides, *shape)}; export it again")
        return array[side]

    defaults, size = FUNCTIONS[node.op], builder.values[node.input(2)].shape[-1]
    named = [name.decode(errors="replace").capitalize() for name in node.attributes.get("activations", [])]
    functions = named[side * len(defaults) :][: len(defaults)] or defaults
    if len(functions) != len(defaults) or not set(functions) <= {"Sigmoid", "Tanh", "Relu"}:
        raise Unsupported(f"its activations are {', '.join(functions)}")
    rows, clip = GATES[node.op] * size, node.attributes.get("clip", np.inf)
    weights, recurrent = parameter(1, rows, builder.values[node.inputs[0]].shape[2]), parameter(2, rows, size)
    bias, recurrent_bias = np.split(parameter(3, 2 * rows), 2)
    if node.op == "LSTM":
        peepholes = parameter(7, 3 * size).reshape(3, size)
        return Lstm(weights, recurrent, bias + recurrent_bias, functions, clip, peepholes if peepholes.any() else None)
    if node.op == "GRU" and node.attributes.get("linear_before_reset"):
        before_reset = np.pad(recurrent_bias[:-size], (0, size))
        return Gru(weights, recurrent, bias + before_reset, functions, clip, recurrent_bias[-size:])
    return (Gru if node.op == "GRU" else Cell)(weights, recurrent, bias + recurrent_bias, functions, clip)


ATTRIBUTES = handles(
    "hidden_size",
    "activations",
    "clip",
    "linear_before_reset",
    direction=("forward", "reverse", "bidirectional"),
    layout=FLAG,
    input_forget=(0,),
)
REWRITES = dict.fromkeys(FUNCTIONS, Rewrite(_recurrent, ATTRIBUTES))
