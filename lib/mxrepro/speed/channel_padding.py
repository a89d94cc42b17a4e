"""Giving bfloat16 convolutions the channel counts that oneDNN's fast kernels need.

For other counts, MXNet falls back to a general matrix product, which is two to ten times as slow.
The added channels are zeros, so no result changes.
"""

from collections.abc import Collection

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.speed.graph import Graph
from mxrepro.structures import Arrays

_FILTER_BLOCK = 16
_COLOURS = 3


def pad_channels(graph: Graph, arrays: Arrays, trained: Collection[str]) -> None:
    """Change `graph`. A 1×1 convolution stays as it is, since it is fast enough either way."""
    changes = {}
    for node in graph.nodes():
        if node.op != "Convolution" or node.attrs.get("num_group", "1") != "1":
            continue
        weight = node.inputs[1].node.name
        if weight not in arrays or arrays[weight].shape[2:] == (1, 1):
            continue
        filters, channels = arrays[weight].shape[:2]
        data, *parameters = (mx.sym.var(str(number)) for number in range(len(node.inputs)))
        missing = -filters % _FILTER_BLOCK
        if channels == _COLOURS and weight not in trained:
            # The kernel reads channels in pairs. Its weight gradient gains nothing from that.
            parameters[0] = _with_zeros(parameters[0], axis=1, count=1)
            data = _with_zeros(data, axis=1, count=1)
            changes[node.name] = mx.sym.Convolution(data, *parameters, name=node.name, **node.attrs)
        elif 0 < missing <= filters and channels % _FILTER_BLOCK == 0:
            parameters = [_with_zeros(one, axis=0, count=missing) for one in parameters]
            attrs = node.attrs | {"num_filter": str(filters + missing)}
            wider = mx.sym.Convolution(data, *parameters, name=node.name, **attrs)
            changes[node.name] = wider.slice_axis(axis=1, begin=0, end=filters)
    graph.replace(changes)


def _with_zeros(x: Symbol, axis: int, count: int) -> Symbol:
    zeros = mx.sym.BlockGrad(x).slice_axis(axis=axis, begin=0, end=count).zeros_like()
    return mx.sym.concat(x, zeros, dim=axis)
