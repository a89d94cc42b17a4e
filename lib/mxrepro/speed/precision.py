"""Running a graph's convolutions in 16 bits: bfloat16 on a CPU, or float16 on a GPU.

Convolutions and dense layers are lowered, with the layers between them that both oneDNN and cuDNN
have in that type. Every other operator, and every output of the graph, still gets float32.
"""

from collections.abc import Collection

import mxnet as mx

from mxrepro.speed.graph import Edge, Graph, Node

_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected")
_TYPE_CODES = {"float16": "2", "bfloat16": "12"}  # MXNet's numbers for the types.
LOSS_SCALE = "loss_scale"
# R-FCN's score maps are wider. Pooling averages their rounding errors away.
_MAX_OUTPUT_WIDTH = 384


def lower_precision(
    graph: Graph, low_type: str, weights: Collection[str], exact: Collection[Node] = ()
) -> set[str]:
    """Change `graph`, and return the variables that it now needs in `low_type`.

    Those are the `weights` that only those layers read. The other variables stay float32, and
    are cast in each pass. The `exact` layers stay float32 too.
    """
    readers = graph.readers()
    lowered: set[Node] = set()

    def only_multiplied(node: Node | None) -> bool:
        if node and (node.is_variable or node.op == "BlockGrad"):
            return all(map(only_multiplied, readers[node]))
        return node is not None and node.op in _PRODUCTS and node not in exact

    casts: dict[Edge, Edge] = {}

    def in_type(edge: Edge, dtype: str) -> Edge:
        if (edge.node in lowered) == (dtype == low_type):
            return edge
        if edge not in casts:
            name = f"{edge.node.name}_{edge.output}_{dtype}"
            casts[edge] = Edge(Node("amp_cast", name, {"dtype": dtype}, [edge]))
        return casts[edge]

    for node in graph.nodes():
        if node.is_variable:
            if node.name in weights and only_multiplied(node):
                node.attrs["__dtype__"] = _TYPE_CODES[low_type]
                lowered.add(node)
            continue
        inputs_are_low = [edge.node in lowered for edge in node.inputs]
        if node not in exact and _can_be_lowered(node, inputs_are_low):
            lowered.add(node)
        for position, edge in enumerate(node.inputs):
            # Batch norm keeps its scale, shift and statistics in float32.
            is_low = node in lowered and not (node.op == "BatchNorm" and position > 0)
            node.inputs[position] = in_type(edge, low_type if is_low else "float32")
    graph.outputs = [in_type(edge, "float32") for edge in graph.outputs]
    return {node.name for node in lowered if node.is_variable}


def scale_loss_gradients(graph: Graph) -> None:
    """Multiply the gradient of each loss by a new (1,) input, `LOSS_SCALE`. No output changes.

    A loss operator's own `grad_scale` is fixed when the graph is bound.
    """
    changes = {}
    for node in graph.nodes():
        if node.op not in ("SoftmaxOutput", "MakeLoss"):
            continue
        data, *labels = (mx.sym.var(str(number)) for number in range(len(node.inputs)))
        constant = mx.sym.BlockGrad(data)
        data = constant + mx.sym.broadcast_mul(data - constant, mx.sym.var(LOSS_SCALE))
        changes[node.name] = getattr(mx.sym, node.op)(data, *labels, name=node.name, **node.attrs)
    graph.replace(changes)


def small_output_layers(graph: Graph) -> set[Node]:
    """Return the narrow 1×1 and dense layers whose results leave 16 bits at once.

    They give scores and box deltas. In 16 bits many of those scores would tie.
    """
    readers = graph.readers()
    layers = set()
    for node in graph.nodes():
        is_pointwise = node.op == "FullyConnected" or node.attrs.get("kernel") == "(1, 1)"
        if node.op not in _PRODUCTS or not is_pointwise:
            continue
        width = int(node.attrs.get("num_filter") or node.attrs["num_hidden"])
        stays_low = any(one and _can_be_lowered(one, [True]) for one in readers[node])
        if width <= _MAX_OUTPUT_WIDTH and not stays_low:
            layers.add(node)
    return layers


def _can_be_lowered(node: Node, inputs_are_low: list[bool]) -> bool:
    if node.op in _PRODUCTS:
        return True
    if node.op in ("Activation", "LeakyReLU"):
        return inputs_are_low[0] and node.attrs.get("act_type", "leaky") in ("relu", "leaky")
    if node.op in ("BatchNorm", "Pooling", "BlockGrad"):
        return inputs_are_low[0]
    if node.op == "elemwise_add":
        return all(inputs_are_low)
    return node.op == "Concat" and node.attrs.get("dim", "1") == "1" and any(inputs_are_low)
