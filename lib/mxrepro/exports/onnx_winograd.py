"""Winograd's method for an ONNX model, as it is loaded for the CPU.

The file keeps its plain convolutions, which suit every other runtime and int8.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import helper

from mxrepro.exports.builder import Builder, Value
from mxrepro.utils.winograd_matrices import A, B, G

_MARK = "Large enough for Winograd's method"
# With fewer channels, moving the patches takes as long as the products that are saved.
_LEAST_CHANNELS = 256


def mark(model: onnx.ModelProto, layers: Collection[str]) -> None:
    for node in model.graph.node:
        if node.op_type == "Conv" and node.name.rpartition(":")[0] in layers:
            node.doc_string = _MARK


def _axis(g: Builder, length: Value, dilate: int) -> tuple[Value, Value, Value]:
    """Return the (6, tiles) cells of the patches, and each cell's place in its tile, and its tile.

    Dilated tiles interleave. A cell beyond either end is `length`, where zeros lie.
    """
    length = g.Squeeze(length)
    span = 4 * dilate
    starts = (g.Range(0, length, span).reshape(-1, 1) + np.arange(dilate)).reshape(-1)
    patches = g.Min(g.Mod(starts + dilate * np.arange(-1, 5)[:, None], 1 << 30), length)
    cells = g.Range(0, length, 1)
    return patches, g.Mod(cells, span) / dilate, cells / span * dilate + g.Mod(cells, dilate)


def _convolve(
    g: Builder, x: Value, kernel: Value, bias: Value, shape: Sequence[int], dilate: int
) -> Value:
    """Channels go last, so that cutting and joining the tiles moves whole rows."""
    filters, channels = shape[:2]
    width = x.side(3)
    (ys, y_place, y_tile), (xs, x_place, x_tile) = (_axis(g, x.side(n), dilate) for n in (2, 3))
    cells = g.Pad(x.transpose(0, 2, 3, 1), [0, 0, 0, 0, 0, 1, 1, 0]).reshape(-1, channels)
    patches = g.Gather(cells, ys.reshape(6, 1, -1, 1) * (width + 1) + xs.reshape(1, 6, 1, -1))
    patches = g.MatMul(np.kron(B, B), patches.reshape(36, -1)).reshape(36, -1, channels)
    kernels = g.MatMul(np.kron(G, G), kernel.transpose(2, 3, 1, 0).reshape(9, -1))  # Done once.
    products = g.MatMul(patches, kernels.reshape(36, channels, filters)).reshape(36, -1)
    tiles = g.MatMul(np.kron(A, A), products).reshape(-1, filters)
    down = ys.side(1)
    across = xs.side(1)
    rows = ((y_place * 4 * down + y_tile) * across).reshape(1, -1, 1)
    return (g.Gather(tiles, rows + x_place * down * across + x_tile) + bias).transpose(0, 3, 1, 2)


def rewrite(model: onnx.ModelProto) -> None:
    """Replace the marked convolutions, unless they are quantised. A batch is then one image."""
    g = Builder()
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for node in model.graph.node:
        shape = shapes.get(node.input[1]) if node.doc_string == _MARK else None
        if not shape or min(shape[:2]) < _LEAST_CHANNELS:
            g.nodes.append(node)
            continue
        x, kernel, bias = (Value(g, name) for name in node.input)
        g.label = node.name
        dilate = next(a.ints[0] for a in node.attribute if a.name == "dilations")
        result = _convolve(g, x, kernel, bias, shape, dilate)
        g.nodes.append(helper.make_node("Identity", [result.name], node.output))
    if not g.constants:
        return
    model.graph.ClearField("node")
    model.graph.node.extend(g.nodes)
    model.graph.initializer.extend(g.initializers())
