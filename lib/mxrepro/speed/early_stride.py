"""Not computing the cells that a strided 1×1 convolution skips.

In a Caffe ResNet, stages 3 and 4 read only one cell in four of the stage before. Moving that
stride into the last unit of the earlier stage gives the same results and gradients.
"""

from mxrepro.speed.graph import Edge, Graph, Node

_CELL_BY_CELL = ("Activation", "BatchNorm", "elemwise_add")


def _is_1x1(node: Node | None, stride: str) -> bool:
    if node is None or node.op != "Convolution" or node.attrs["kernel"] != "(1, 1)":
        return False
    return node.attrs.get("stride") == stride and node.attrs.get("pad", "(0, 0)") == "(0, 0)"


def move_strides_earlier(graph: Graph) -> None:
    readers = graph.readers()

    def subsampled(edge: Edge) -> Edge:
        """Return `edge` at every second row and column, for its reader."""
        if len(readers[edge.node]) == 1 and subsample_in_place(edge.node):
            return edge
        attrs = {"kernel": "(1, 1)", "stride": "(2, 2)", "pool_type": "avg"}
        return Edge(Node("Pooling", f"{edge.node.name}_subsampled", attrs, [edge]))

    def subsample_in_place(node: Node) -> bool:
        if node.op in _CELL_BY_CELL or _is_1x1(node, "(1, 1)"):
            maps = 2 if node.op == "elemwise_add" else 1
            node.inputs[:maps] = [subsampled(edge) for edge in node.inputs[:maps]]
            return True
        if node.op == "Convolution" and node.attrs.get("stride") == "(1, 1)":
            node.attrs = node.attrs | {"stride": "(2, 2)"}
            return True
        return False

    nodes = graph.nodes()
    # A batch norm that learns its statistics must see every cell.
    norms = [node for node in nodes if node.op == "BatchNorm"]
    if any(norm.attrs.get("use_global_stats") != "True" for norm in norms):
        return
    for node in nodes:
        if node.op == "Activation" and all(_is_1x1(reader, "(2, 2)") for reader in readers[node]):
            subsample_in_place(node)
            for reader in filter(None, readers[node]):
                reader.attrs = reader.attrs | {"stride": "(1, 1)"}
