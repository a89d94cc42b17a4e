"""Folding frozen batch norm into the convolution before it.

With fixed statistics, scale and shift, BN(conv(x, w)) is conv(x, s·w) + b. That saves
a pass over every feature map in each direction, and the memory for a copy of it.
"""

from collections.abc import Collection

import numpy as np

from mxrepro.speed.graph import Graph
from mxrepro.structures import Arrays


def fold_batch_norm(graph: Graph, arrays: Arrays, kept: Collection[str] = ()) -> Arrays:
    """Change `graph` and its `arrays`, and return the (out,) factors s of each folded weight.

    A batch norm stays if its scale, its shift or its convolution's weight is in `kept`. The
    others are taken to use their stored statistics.
    """
    readers = graph.readers()
    scales = {}
    for node in graph.nodes():
        if node.op != "BatchNorm" or node.attrs.get("fix_gamma") != "False":
            continue
        conv = node.inputs[0].node
        if conv.op != "Convolution" or len(conv.inputs) > 2 or readers[conv] != [node]:
            continue
        kernel = conv.inputs[1].node
        if readers[kernel] != [conv]:
            continue
        weight = kernel.inputs[0].node.name if kernel.op == "Reshape" else kernel.name
        gamma, beta, mean, variance = (edge.node.name for edge in node.inputs[1:])
        if any(name in kept for name in (weight, gamma, beta)):
            continue
        scale = arrays[gamma] / np.sqrt(arrays[variance].astype(float) + float(node.attrs["eps"]))
        scales[weight] = scale.astype(np.float32)
        arrays[weight] = arrays[weight] * scales[weight][:, None, None, None]
        arrays[beta] = (arrays[beta] - arrays[mean] * scale).astype(np.float32)
        node.op = "Convolution"
        node.attrs = conv.attrs | {"no_bias": "False"}
        node.inputs = [*conv.inputs, node.inputs[2]]
    return scales
