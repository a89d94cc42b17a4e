"""Rewriting a float32 test graph's large 3×3 convolutions to need a quarter of the products.

`operator_py/winograd.py` has the operator. bfloat16 has too few digits for the method.
"""

from collections.abc import Iterator

import mxnet as mx

from mxrepro.operator_py.winograd import transformed_kernels
from mxrepro.speed.graph import Graph, Node
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.processor import has_avx512

_DEFAULTS = {"stride": "(1, 1)", "dilate": "(1, 1)", "num_group": "1"}
_PLAIN = _DEFAULTS | {"kernel": "(3, 3)", "pad": "(1, 1)"}
_DILATED = _PLAIN | {"dilate": "(2, 2)", "pad": "(2, 2)"}


def worth_rewriting(graph: Graph, arrays: Arrays, shapes: Shapes) -> Iterator[Node]:
    """Yield the convolutions that gain, for inputs near `shapes`."""
    layers = graph.symbol().get_internals()
    output_shapes = dict(zip(layers.list_outputs(), layers.infer_shape(**shapes)[1], strict=True))
    for node in graph.nodes():
        attrs = (_DEFAULTS | node.attrs).items()
        is_3x3 = attrs >= _PLAIN.items() or attrs >= _DILATED.items()
        if node.op != "Convolution" or not is_3x3 or len(node.inputs) < 3:
            continue
        _, filters, height, width = output_shapes[f"{node.name}_output"]
        channels = arrays[node.inputs[1].node.name].shape[1]
        cells = height * width
        # Below these, moving the data or the four times larger kernels costs more than is saved.
        # With AVX-512 products are cheaper, and a narrow map that overflows the cache loses too.
        least_width = 256 if has_avx512() and cells > 15_000 else 64
        is_large = cells >= 256 and channels * filters * cells >= 5e7
        if is_large and min(channels, filters) >= least_width:
            yield node


def rewrite(graph: Graph, arrays: Arrays, shapes: Shapes) -> None:
    """Change `graph` and its `arrays` to suit inputs near `shapes`. It still takes any others."""
    readers = graph.readers()
    changes = {}
    for node in worth_rewriting(graph, arrays, shapes):
        after, *others = readers[node]
        slope = 1.0
        if after and not others and after.attrs.get("act_type") in ("relu", "leaky"):
            slope = float(after.attrs["slope"]) if after.attrs["act_type"] == "leaky" else 0.0
            changes[after.name] = mx.sym.var("0")
        name = f"{node.name}_kernels"
        arrays[name] = transformed_kernels(arrays[node.inputs[1].node.name])
        changes[node.name] = mx.sym.Custom(
            mx.sym.var("0"),
            mx.sym.var(name, shape=arrays[name].shape),
            mx.sym.var("2"),
            op_type="winograd",
            slope=slope,
            dilated=node.attrs.get("dilate") == _DILATED["dilate"],
        )
    graph.replace(changes)
