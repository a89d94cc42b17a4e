"""Cutting a training graph's frozen first layers off, since they need no backward pass."""

from collections.abc import Collection
from typing import NamedTuple

from mxnet.symbol import Symbol

from mxrepro.speed.graph import Edge, Graph, Node


class Split(NamedTuple):
    """The outputs of `frozen`, if there is any such layer, are the inputs `links` of `rest`."""

    frozen: Symbol | None
    links: list[str]
    rest: Symbol


def split_frozen(graph: Graph, trained: Collection[str]) -> Split:
    """Split off the layers that depend on no `trained` parameter and on no random number.

    The frozen part can run as a test graph, in which oneDNN fuses each convolution with its ReLU.
    """
    frozen: set[Node] = set()
    for node in graph.nodes():
        if node.is_variable:
            if node.name not in trained:
                frozen.add(node)
        elif node.op != "Dropout" and all(edge.node in frozen for edge in node.inputs):
            frozen.add(node)

    links: dict[Edge, Edge] = {}

    def linked(edge: Edge) -> Edge:
        if edge.node.is_variable or edge.node not in frozen:
            return edge
        return links.setdefault(edge, Edge(Node("null", f"frozen{len(links)}")))

    for node in graph.nodes():
        if node not in frozen:
            node.inputs = [linked(edge) for edge in node.inputs]
    graph.outputs = [linked(edge) for edge in graph.outputs]
    first_part = graph.symbol(list(links)) if links else None
    return Split(first_part, [edge.node.name for edge in links.values()], graph.symbol())
