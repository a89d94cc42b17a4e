"""Running a graph's convolutions in bfloat16.

Convolutions and dense layers are lowered, with the layers between them that oneDNN has in
bfloat16. Every other operator, and every output of the graph, still gets float32.
"""

from collections.abc import Collection

from mxrepro.speed.graph import Edge, Graph, Node

_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected")
_BFLOAT16_CODE = "12"  # MXNet's number for the type.
# R-FCN's score maps are wider. Pooling averages their rounding errors away.
_MAX_OUTPUT_WIDTH = 384


def lower_to_bfloat16(
    graph: Graph, weights: Collection[str], exact: Collection[Node] = ()
) -> set[str]:
    """Change `graph`, and return the variables that it now needs in bfloat16.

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
        if (edge.node in lowered) == (dtype == "bfloat16"):
            return edge
        if edge not in casts:
            name = f"{edge.node.name}_{edge.output}_{dtype}"
            casts[edge] = Edge(Node("amp_cast", name, {"dtype": dtype}, [edge]))
        return casts[edge]

    for node in graph.nodes():
        if node.is_variable:
            if node.name in weights and only_multiplied(node):
                node.attrs["__dtype__"] = _BFLOAT16_CODE
                lowered.add(node)
            continue
        inputs_are_low = [edge.node in lowered for edge in node.inputs]
        if node not in exact and _runs_in_bfloat16(node, inputs_are_low):
            lowered.add(node)
        for position, edge in enumerate(node.inputs):
            # Batch norm keeps its scale, shift and statistics in float32.
            is_low = node in lowered and not (node.op == "BatchNorm" and position > 0)
            node.inputs[position] = in_type(edge, "bfloat16" if is_low else "float32")
    graph.outputs = [in_type(edge, "float32") for edge in graph.outputs]
    return {node.name for node in lowered if node.is_variable}


def small_output_layers(graph: Graph) -> set[Node]:
    """Return the narrow 1×1 and dense layers whose results leave bfloat16 at once.

    They give scores and box deltas. In bfloat16 many of those scores would tie.
    """
    readers = graph.readers()
    layers = set()
    for node in graph.nodes():
        is_pointwise = node.op == "FullyConnected" or node.attrs.get("kernel") == "(1, 1)"
        if node.op not in _PRODUCTS or not is_pointwise:
            continue
        width = int(node.attrs.get("num_filter") or node.attrs["num_hidden"])
        stays_low = any(one and _runs_in_bfloat16(one, [True]) for one in readers[node])
        if width <= _MAX_OUTPUT_WIDTH and not stays_low:
            layers.add(node)
    return layers


def _runs_in_bfloat16(node: Node, inputs_are_low: list[bool]) -> bool:
    if node.op in _PRODUCTS:
        return True
    if node.op in ("Activation", "LeakyReLU"):
        return inputs_are_low[0] and node.attrs.get("act_type", "leaky") in ("relu", "leaky")
    if node.op in ("BatchNorm", "Pooling", "BlockGrad"):
        return inputs_are_low[0]
    if node.op == "elemwise_add":
        return all(inputs_are_low)
    return node.op == "Concat" and node.attrs.get("dim", "1") == "1" and any(inputs_are_low)
