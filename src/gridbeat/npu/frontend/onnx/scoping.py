"""Local functions and the branches of an `If` have names of their own. This brings them into the model's graph."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator

import onnx

from gridbeat.errors import ModelError
from gridbeat.npu.frontend import limits
from gridbeat.npu.frontend.names import Names
from gridbeat.npu.frontend.onnx.tensors import subgraphs_of

DEEPEST_CALL = 64


def names_in(graph: onnx.GraphProto) -> Iterator[str]:
    """Of the values that it defines, at any depth."""
    yield from (entry.name for entry in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from filter(None, node.output)
        yield from (name for inner in subgraphs_of(node) for name in names_in(inner))


def renamed(graph: onnx.GraphProto, names: dict[str, str]) -> onnx.GraphProto:
    graph = copy.deepcopy(graph)
    for part in _with_subgraphs(graph):
        for entry in (*part.input, *part.output, *part.initializer, *part.value_info):
            entry.name = names.get(entry.name, entry.name)
        for ends in (ends for node in part.node for ends in (node.input, node.output)):
            ends[:] = [names.get(name, name) for name in ends]
    return graph


def _with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    yield from (part for node in graph.node for inner in subgraphs_of(node) for part in _with_subgraphs(inner))


def inlined(model: onnx.ModelProto) -> onnx.GraphProto:
    """Its graph with each call replaced by the function's body. onnx's own inliner drops attributes' defaults."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    graph, fresh, count = copy.deepcopy(model.graph), Names(names_in(model.graph)).claim, itertools.count(1)

    def expanded(nodes: Iterable[onnx.NodeProto], depth: int) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            limits.check_nodes(next(count))
            if depth > DEEPEST_CALL:
                raise ModelError(f"the function {node.op_type} is called over {DEEPEST_CALL} deep; export it inlined")
            if function := functions.get((node.domain, node.op_type, node.overload)):
                yield from expanded(_body(function, node, fresh), depth + 1)
            else:
                for inner in subgraphs_of(node):
                    expand(inner, depth)
                yield node

    def expand(part: onnx.GraphProto, depth: int) -> None:
        nodes = [copy.deepcopy(node) for node in expanded(part.node, depth)]
        del part.node[:]
        part.node.extend(nodes)

    expand(graph, 0)
    return graph


def _body(function: onnx.FunctionProto, call: onnx.NodeProto, fresh: Callable[[str], str]) -> Iterable[onnx.NodeProto]:
    body, prefix = onnx.GraphProto(node=function.node), call.name or function.name
    names = {name: fresh(f"{prefix}/{name}") for name in names_in(body)}
    names |= dict(zip(function.input, itertools.chain(call.input, itertools.repeat("")), strict=False))
    results = [(inner, outer) for inner, outer in zip(function.output, call.output, strict=False) if outer]
    names |= {inner: outer for inner, outer in results if inner not in function.input}
    body = renamed(body, names)
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in [node for part in _with_subgraphs(body) for node in part.node]:
        node.name = node.name and f"{prefix}/{node.name}"
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    passed_on = ((names[inner], outer) for inner, outer in results if names[inner] != outer)
    return [*body.node, *(onnx.helper.make_node("Identity", [inner], [outer]) for inner, outer in passed_on)]
