"""A Symbol as linked nodes, which the passes read and change."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import mxnet as mx
from mxnet.symbol import Symbol


class Edge(NamedTuple):
    """One output of a node."""

    node: "Node"
    output: int = 0


@dataclass(eq=False)
class Node:
    """An operator, or a variable if `op` is "null". `extra` holds the JSON's other fields."""

    op: str
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: list[Edge] = field(default_factory=list)
    extra: dict[str, object] = field(default_factory=dict)

    @property
    def is_variable(self) -> bool:
        return self.op == "null"


class Graph:
    """The nodes that lead to `outputs`. To change it, change a node's fields or `outputs`."""

    def __init__(self, symbol: Symbol) -> None:
        parsed = json.loads(symbol.tojson())
        nodes: list[Node] = []
        for entry in parsed["nodes"]:
            op = entry.pop("op")
            name = entry.pop("name")
            attrs = entry.pop("attrs", {})
            inputs = [Edge(nodes[number], output) for number, output, _ in entry.pop("inputs")]
            nodes.append(Node(op, name, attrs, inputs, entry))
        self.outputs = [Edge(nodes[number], output) for number, output, _ in parsed["heads"]]
        self._attrs = parsed["attrs"]

    def nodes(self, outputs: list[Edge] | None = None) -> list[Node]:
        """Return the nodes that lead to the graph's or other `outputs`, each after its inputs."""
        ordered: dict[Node, None] = {}
        pending = [edge.node for edge in reversed(outputs or self.outputs)]
        while pending:
            missing = [edge.node for edge in pending[-1].inputs if edge.node not in ordered]
            if missing:
                pending.append(missing[0])
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def readers(self) -> dict[Node, list[Node | None]]:
        """Return the nodes that read each node. None stands for an output of the graph."""
        readers: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes():
            for edge in node.inputs:
                readers[edge.node].append(node)
        for edge in self.outputs:
            readers[edge.node].append(None)
        return readers

    def replace(self, changes: Mapping[str, Symbol]) -> None:
        """Put graphs in the place of the named nodes.

        In each, the variable named `0` stands for the node's first input, `1` for its second.
        A layer that is applied twice has two nodes of one name, which share any new variable.
        """
        moved: dict[Node, Edge] = {}
        variables: dict[str, Edge] = {}
        for node in self.nodes():
            node.inputs = [moved.get(edge.node, edge) for edge in node.inputs]
            if node.name in changes:
                part = Graph(changes[node.name])
                for variable in (one for one in part.nodes() if one.is_variable):
                    variables.setdefault(variable.name, Edge(variable))
                inputs = {str(number): edge for number, edge in enumerate(node.inputs)}
                part._connect(variables | inputs)
                (moved[node],) = part.outputs
        self.outputs = [moved.get(edge.node, edge) for edge in self.outputs]

    def _connect(self, sources: Mapping[str, Edge]) -> None:
        """Feed the named variables from other nodes."""
        for node in self.nodes():
            node.inputs = [sources.get(edge.node.name, edge) for edge in node.inputs]
        self.outputs = [sources.get(edge.node.name, edge) for edge in self.outputs]

    def symbol(self, outputs: list[Edge] | None = None) -> Symbol:
        """Return the graph, or the part of it that leads to other `outputs`, as a Symbol."""
        numbers = {node: number for number, node in enumerate(self.nodes(outputs))}

        def entries(edges: list[Edge]) -> list[list[int]]:
            return [[numbers[edge.node], edge.output, 0] for edge in edges]

        nodes = [
            {"op": n.op, "name": n.name, "attrs": n.attrs, "inputs": entries(n.inputs), **n.extra}
            for n in numbers
        ]
        whole = {
            "nodes": nodes,
            "arg_nodes": [number for node, number in numbers.items() if node.is_variable],
            "heads": entries(outputs or self.outputs),
            "attrs": self._attrs,
        }
        return mx.sym.load_json(json.dumps(whole))
