"""A graph's nodes and edges with nesting removed, in the order in which a step evaluates them."""

from typing import Any

import nir

from gridbeat.errors import ModelError

SPIKING = ("IF", "LIF", "CubaLIF")
NEURONS = (*SPIKING, "I", "LI", "CubaLI")
LINEAR = ("Linear", "Affine", "Conv1d", "Conv2d", "SumPool2d", "AvgPool2d", "Flatten", "Scale", "Delay")
SUPPORTED = (*LINEAR, *NEURONS, "Input", "Output", "Identity")


def kind_of(node: Any) -> str:
    return type(node).__name__


def unsupported(name: str, kind: str) -> ModelError:
    return ModelError(
        f"node '{name}' is a {kind}, which the chip cannot run; build it from {', '.join(LINEAR + NEURONS)}"
    )


class Structure:
    """A nested node is named `outer.inner`. A nested graph's Input and Output stay, and pass values on."""

    def __init__(self, graph: nir.NIRGraph) -> None:
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self._add(graph, "")
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs)
        if not self.inputs or not self.outputs:
            raise ModelError(f"the graph has no {'Output' if self.inputs else 'Input'} node; add one")
        self.feeders: dict[str, list[str]] = {name: [] for name in self.nodes}
        self.followers: dict[str, list[str]] = {name: [] for name in self.nodes}
        for start, end in self.edges:
            if end in self.inputs:
                raise ModelError(f"an edge leads from '{start}' into the Input '{end}'; remove it")
            self.feeders[end].append(start)
            self.followers[start].append(end)
        self.order, self.late_edges = self._depth_first()

    def holds_state(self, name: str) -> bool:
        return kind_of(self.nodes[name]) in NEURONS

    def _add(self, graph: nir.NIRGraph, prefix: str) -> None:
        for name, node in graph.nodes.items():
            if isinstance(node, nir.NIRGraph):
                self._add(node, f"{prefix}{name}.")
            elif node is None:
                raise ModelError(
                    f"node '{prefix}{name}' is empty, as snnTorch and Norse leave a layer that they cannot export; "
                    "replace that layer and export the network again"
                )
            elif kind_of(node) not in SUPPORTED:
                raise unsupported(prefix + name, kind_of(node))
            elif prefix + name in self.nodes:
                raise ModelError(f"two nodes are named '{prefix}{name}' once nesting is removed; rename one")
            else:
                self.nodes[prefix + name] = node
        for start, end in dict.fromkeys(map(tuple, graph.edges)):
            edge = (self._end(graph, prefix, start, "outputs"), self._end(graph, prefix, end, "inputs"))
            for name in edge:
                if name not in self.nodes:
                    raise ModelError(
                        f"the edge from '{prefix}{start}' to '{prefix}{end}' names '{name}', which is not a node; "
                        f"the nodes there are {', '.join(graph.nodes)}. Correct the edge or export the network again"
                    )
            self.edges.append(edge)

    @staticmethod
    def _end(graph: nir.NIRGraph, prefix: str, name: str, side: str) -> str:
        node = graph.nodes.get(name)
        if not isinstance(node, nir.NIRGraph):
            return prefix + name
        ports = list(getattr(node, side))
        if len(ports) != 1:
            raise ModelError(
                f"the nested graph '{prefix}{name}' has {len(ports)} {side}; let each edge name one, as '{name}.PORT'"
            )
        return f"{prefix}{name}.{ports[0]}"

    def _depth_first(self) -> tuple[list[str], set[tuple[str, str]]]:
        """The nodes, feeders first, and the edges that close a cycle."""
        seen, finished, late = set(), [], set()
        for root in [*self.inputs, *filter(self.holds_state, self.nodes), *self.outputs]:
            path = {} if root in seen else {root: iter(self.followers[root])}
            seen.add(root)
            while path:
                name = next(reversed(path))
                follower = next(path[name], None)
                if follower is None:
                    finished.append(path.popitem()[0])
                elif follower in path:
                    late.add((name, follower))
                elif follower not in seen:
                    seen.add(follower)
                    path[follower] = iter(self.followers[follower])
        for name in finished:
            for feeder in self.feeders[name]:
                if feeder not in seen:
                    raise ModelError(f"no input or neuron leads to node '{feeder}'; connect or remove it")
        return finished[::-1], late
