"""Stating the attributes that MXNet's fusion pass reads on a GPU.

That pass reads them from the graph's text, and fails with `_Map_base::at` where one was left to its
default. Graphs that are stored in exports may have such nodes.
"""

from mxrepro.speed.graph import Graph

_DEFAULTS = {"LeakyReLU": {"act_type": "leaky"}}


def state_fusion_attributes(graph: Graph) -> None:
    for node in graph.nodes():
        node.attrs = _DEFAULTS.get(node.op, {}) | node.attrs
