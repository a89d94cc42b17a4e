"""Rewriting a float32 graph's large 3×3 convolutions to need a quarter of the multiplications.

`operator_py/winograd.py` has the operator. bfloat16 has too few digits for the method.
"""

from collections.abc import Iterable, Iterator

from mxrepro.operator_py import winograd  # noqa: F401  Importing registers the operator.
from mxrepro.speed.graph import Edge, Graph, Node
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.processor import has_avx512

_DEFAULTS = {"stride": "(1, 1)", "dilate": "(1, 1)", "num_group": "1"}
_PLAIN = _DEFAULTS | {"kernel": "(3, 3)", "pad": "(1, 1)"}
_DILATED = _PLAIN | {"dilate": "(2, 2)", "pad": "(2, 2)"}
# With fewer channels, moving the data costs more than is saved.
_MIN_CHANNELS = 64
# With AVX-512, multiplications are cheaper, so a narrow map that overflows the cache loses too.
_MIN_CHANNELS_AVX512 = 256
_CHANNELS_LAST = "(0, 2, 3, 1)"
_CHANNELS_FIRST = "(0, 3, 1, 2)"


def _convolutions(graph: Graph, arrays: Arrays) -> Iterator[tuple[Node, int, int]]:
    """Yield each convolution that the operator can compute, with its filters and its channels."""
    for node in graph.nodes():
        attrs = (_DEFAULTS | node.attrs).items()
        if node.op != "Convolution" or not (attrs >= _PLAIN.items() or attrs >= _DILATED.items()):
            continue
        weight = node.inputs[1].node
        if weight.op == "BlockGrad":
            weight = weight.inputs[0].node
        if weight.name in arrays:
            filters, channels = arrays[weight.name].shape[:2]
            yield node, filters, channels


def worth_training(graph: Graph, arrays: Arrays) -> Iterator[Node]:
    """Yield the convolutions that gain in training, where the inputs have any size."""
    least = _MIN_CHANNELS_AVX512 if has_avx512() else _MIN_CHANNELS
    for node, filters, channels in _convolutions(graph, arrays):
        if min(filters, channels) >= least:
            yield node


def worth_testing(graph: Graph, arrays: Arrays, shapes: Shapes) -> Iterator[Node]:
    """Yield the convolutions that gain in testing, for inputs near `shapes`."""
    layers = graph.symbol().get_internals()
    output_shapes = dict(zip(layers.list_outputs(), layers.infer_shape(**shapes)[1], strict=True))
    for node, filters, channels in _convolutions(graph, arrays):
        height, width = output_shapes[f"{node.name}_output"][2:]
        cells = height * width
        least = _MIN_CHANNELS_AVX512 if has_avx512() and cells > 15_000 else _MIN_CHANNELS
        is_large = cells >= 256 and channels * filters * cells >= 5e7
        if is_large and min(filters, channels) >= least:
            yield node


def rewrite(graph: Graph, convolutions: Iterable[Node]) -> None:
    """Replace the `convolutions`, in an order in which each comes after its inputs.

    The operator takes the channels last. An activation after it keeps that order, so that two
    convolutions in a row need no transposition between them.
    """
    readers = graph.readers()
    for node in list(convolutions):
        data, *parameters = node.inputs
        attrs = {
            "op_type": "winograd",
            "dilation": "2" if node.attrs.get("dilate") == _DILATED["dilate"] else "1",
            "has_bias": str(len(parameters) == 2),
        }
        result = Node("Custom", f"{node.name}_winograd", attrs, [_channels_last(data), *parameters])
        last = node
        after, *others = readers[node]
        if after and not others and after.attrs.get("act_type") in ("relu", "leaky"):
            result = Node(after.op, f"{after.name}_winograd", after.attrs, [Edge(result)])
            last = after
        last.op = "transpose"
        last.attrs = {"axes": _CHANNELS_FIRST}
        last.inputs = [Edge(result)]


def _channels_last(data: Edge) -> Edge:
    source = data.node
    if source.op == "transpose" and source.inputs[0].node.name.endswith("_winograd"):
        return source.inputs[0]
    return Edge(Node("transpose", f"{source.name}_channels_last", {"axes": _CHANNELS_LAST}, [data]))
