"""Replacing some of MXNet's operators with ours, which give the same results sooner on a CPU."""

import ast

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.operator_py import (  # noqa: F401  Importing registers each operator.
    deformable_columns,
    deformable_psroi_pooling,
    deformable_roi_pooling,
    leading_nms,
    psroi_pooling,
    roi_pooling,
)
from mxrepro.speed.graph import Graph, Node
from mxrepro.structures import Arrays

_POOLING = "spatial_scale", "output_dim", "pooled_size"


def use_cpu_operators(graph: Graph, arrays: Arrays) -> None:
    """Change `graph`, whose weights are `arrays`. It is then for a Symbol executor only."""
    for node in graph.nodes():
        if node.op == "add_n" and all(edge.node.op == "ROIPooling" for edge in node.inputs):
            _pool_all_levels_at_once(node)
    changes = {}
    for node in graph.nodes():
        inputs = [mx.sym.var(str(number)) for number in range(len(node.inputs))]
        if node.op == "_contrib_PSROIPooling":
            changes[node.name] = _ours("psroi_pooling", node, inputs, *_POOLING, "group_size")[0]
        elif node.op == "_contrib_DeformablePSROIPooling":
            has_one_group = node.attrs["group_size"] == "1"
            ours = "deformable_roi_pooling" if has_one_group else "deformable_psroi_pooling"
            changes[node.name] = _ours(ours, node, inputs, *_POOLING, "no_trans")
        elif node.op == "_contrib_box_nms":
            node.attrs["rows"] = node.attrs["__rows_read__"]
            limits = "overlap_thresh", "valid_thresh", "topk", "rows"
            changes[node.name] = _ours("leading_nms", node, inputs, *limits)
        elif node.op == "_contrib_DeformableConvolution" and _has_stride_1(node):
            weight = node.inputs[2].node
            weight.attrs["__shape__"] = str(arrays[weight.name].shape)
            changes[node.name] = _deformable_convolution(node, *inputs)
    graph.replace(changes)


def _has_stride_1(node: Node) -> bool:
    return node.attrs.get("stride", "(1, 1)") == "(1, 1)"


def _pool_all_levels_at_once(total: Node) -> None:
    """Turn a sum of `ROIPooling` nodes into one `roi_pooling` node."""
    poolings = [edge.node for edge in total.inputs]
    total.op = "Custom"
    total.inputs = [edge for pooling in poolings for edge in pooling.inputs]
    total.attrs = {
        "op_type": "roi_pooling",
        "spatial_scales": str([float(pooling.attrs["spatial_scale"]) for pooling in poolings]),
        "pooled_size": str(ast.literal_eval(poolings[0].attrs["pooled_size"])[0]),
    }


def _ours(op_type: str, node: Node, inputs: list[Symbol], *keys: str) -> Symbol:
    attrs = {key: node.attrs[key] for key in keys}
    return mx.sym.Custom(*inputs, op_type=op_type, name=node.name, **attrs)


def _deformable_convolution(node: Node, data: Symbol, offset: Symbol, weight: Symbol) -> Symbol:
    """We gather the 3×3 samples of each cell, and oneDNN weighs them as a 1×1 convolution."""
    columns = mx.sym.Custom(
        data,
        offset,
        op_type="deformable_columns",
        name=f"{node.name}_columns",
        groups=node.attrs["num_deformable_group"],
        dilate=ast.literal_eval(node.attrs["dilate"])[0],
    )
    flat_weight = weight.reshape((0, -1, 1, 1), name=f"{node.name}_flat_weight")
    filters = node.attrs["num_filter"]
    return mx.sym.Convolution(
        columns, flat_weight, name=node.name, num_filter=filters, kernel=(1, 1), no_bias=True
    )
