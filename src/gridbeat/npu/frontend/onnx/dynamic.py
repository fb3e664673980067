"""Dynamic quantisation, which finds a scale for each sample as it runs.

The chip's scales are fixed, so calibration takes its place: the codes stay real, with a scale of 1. That gives the same
result only if the scale cancels out. So each value's power of the scale is followed, from -1 in the codes and +1 in the
scale itself, until it is 0.
"""

import onnx

from gridbeat.npu.frontend.builder import NetworkBuilder
from gridbeat.npu.frontend.network import Node

PRODUCTS = {"MatMulInteger": 2, "ConvInteger": 2, "com.microsoft.MatMulIntegerToFloat": 4}
"""Which input is the codes' zero point."""
UNCANCELLED = "it needs the scale that is found for each sample"


def without_dynamic_scales(builder: NetworkBuilder, nodes: list[Node], outputs: list[str]) -> list[Node]:
    """Where a scale does not cancel, all that depends on it is left to the host."""
    replaced: dict[Node, Node] = {}
    for index, node in enumerate(nodes):
        if node.op != "DynamicQuantizeLinear" or len(node.outputs) != 3:
            continue
        powers, roundings, cancels = _follow(builder, node, nodes[index + 1 :])
        if cancels and not powers.keys() & outputs:
            builder.constant(1, "float32", node.outputs[1])
            builder.constant(0, "uint8", node.outputs[2])
            for each in node, *roundings:
                replaced[each] = Node(onnx.helper.make_node("Identity", each.inputs, each.outputs[:1], each.name))
        else:
            readers = (each for each in nodes if each.outputs and powers.keys() & each.reads)
            builder.pinned |= {each.outputs[0]: UNCANCELLED for each in (node, *readers)}
    return [replaced.get(node, node) for node in nodes]


def _follow(builder: NetworkBuilder, quantiser: Node, later: list[Node]) -> tuple[dict[str, int], list[Node], bool]:
    """The values that depend on the scale, the nodes that round a bias to codes, and whether it cancels."""
    codes, scale, zero_point = quantiser.outputs
    powers, roundings, cancels = {codes: -1, scale: 1, zero_point: -1}, [], True
    for node in (node for node in later if node.outputs and powers.keys() & node.reads):
        first, second, power = powers.get(node.input(0), 0), powers.get(node.input(1), 0), None
        if node.op in PRODUCTS:
            fixed = all(builder.array(name) is not None for name in node.inputs[1::2] if name)
            scaled = node.op.endswith("ToFloat")
            if fixed and (node.input(0), node.input(PRODUCTS[node.op])) == (codes, zero_point):
                power = -1 + (powers.get(node.input(2), 0) if scaled else 0)
        elif {codes, zero_point}.isdisjoint(node.reads):
            if node.op in ("Mul", "Div"):
                power = first + second if node.op == "Mul" else first - second
            elif node.op in ("Reshape", "Cast", "Floor", "Round") or (node.op == "Add" and first == second):
                power = first
                if node.op in ("Floor", "Round") or node.attributes.get("to") == onnx.TensorProto.INT32:
                    roundings.append(node)
        cancels &= power is not None
        if power != 0:
            powers[node.outputs[0]] = power or -1
    return powers, roundings, cancels
