"""From a graph in MXNet's JSON to an ONNX model.

MXNet's own converter is retired with it, lacks R-FCN's operators, and holds ONNX at an old release.
"""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from mxrepro.errors import ConfigError
from mxrepro.exports import operators, region_operators
from mxrepro.exports.builder import Builder, Value
from mxrepro.structures import Arrays

OPSET = 18
IR_VERSION = 8
_CONVERTERS = operators.CONVERTERS | region_operators.CONVERTERS


def _attributes(node: dict[str, Any]) -> dict[str, Any]:
    """MXNet keeps each as text, which is a Python literal or else a word."""

    def parsed(text: str) -> Any:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    return {key: parsed(text) for key, text in node.get("attrs", {}).items() if text != "None"}


def _merge_groups(graph: dict[str, Any]) -> None:
    """Make one node of each group of nodes that spells out an operator which MXNet lacks.

    The group's last node has the attributes `__operator__`, which names a converter, and
    `__operands__`, which lists the names of the nodes that the group reads.
    """
    numbers: dict[str, int] = {}
    for number, node in enumerate(graph["nodes"]):
        if "__operator__" in node.get("attrs", {}):
            attributes = _attributes(node)
            node["op"] = attributes["__operator__"]
            node["inputs"] = [[numbers[name], 0, 0] for name in attributes["__operands__"]]
        numbers[node["name"]] = number


def _needed_nodes(graph: dict[str, Any]) -> set[int]:
    """Return the numbers of the nodes that lead to an output."""
    needed = {number for number, _, _ in graph["heads"]}
    for number in reversed(range(len(graph["nodes"]))):
        if number in needed:
            needed.update(source for source, _, _ in graph["nodes"][number]["inputs"])
    return needed


def _convert(g: Builder, graph: dict[str, Any], inputs: Mapping[str, Value]) -> list[Value]:
    _merge_groups(graph)
    values: dict[int, list[Value]] = {}
    for number in sorted(_needed_nodes(graph)):
        node = graph["nodes"][number]
        operands = [values[n][which] for n, which, _ in node["inputs"]]
        g.label = node["name"]
        if node["op"] == "null":
            result: Value | list[Value] = Value(g, inputs[node["name"]].name)
        elif node["op"] == "_foreach":
            result = _loop(g, _attributes(node), node["subgraphs"][0], operands)
        elif node["op"] in _CONVERTERS:
            result = _CONVERTERS[node["op"]](g, _attributes(node), *operands)
        else:
            raise ConfigError(f"{node['name']}: {node['op']} has no ONNX form; use --format mxnet")
        values[number] = result if isinstance(result, list) else [result]
    return [values[n][which] for n, which, _ in graph["heads"]]


def _loop(
    g: Builder, a: dict[str, Any], body: dict[str, Any], operands: list[Value]
) -> list[Value]:
    """MXNet lists what is sliced before the state, and ONNX after it."""
    inner = Builder(g)
    names = [body["nodes"][n]["name"] for n in body["arg_nodes"]]
    sliced, states, rest = (a[key] for key in ("in_data_locs", "in_state_locs", "remain_locs"))
    own = {names[n]: inner.fresh() for n in (*states, *sliced)}
    outer = dict(zip((names[n] for n in (*sliced, *states, *rest)), operands, strict=True))
    results = _convert(inner, body, outer | own)
    stacked = a["num_out_data"]
    taken = [helper.make_empty_tensor_value_info(value.name) for value in own.values()]
    results = g.node(
        "Scan",
        *(outer[name] for name in own),
        outputs=len(results),
        num_scan_inputs=len(sliced),
        body=inner.subgraph(results[stacked:] + results[:stacked], taken),
    )
    return results[len(states) :] + results[: len(states)]


def port(name: str, example: Any, fixed: Sequence[int] = ()) -> onnx.ValueInfoProto:
    """Describe an input or an output like the array `example`, with free sides but the `fixed`."""
    sides = [side if axis in fixed else f"{name}_{axis}" for axis, side in enumerate(example.shape)]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(example.dtype), sides
    )


def make_model(
    g: Builder, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    return helper.make_model(
        helper.make_graph(g.nodes, "network", inputs, outputs, g.initializers()),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mxrepro",
    )


def to_onnx(graph: str, weights: Arrays, inputs: Arrays, outputs: Arrays) -> onnx.ModelProto:
    """Examples of the `inputs` and `outputs` give their names, types and ranks.

    Every size is free, but for the count and the channels of `data`, which is one image.
    """
    g = Builder()
    tree = json.loads(graph)
    used = {node["name"] for node in tree["nodes"] if node["op"] == "null"}
    g.constants |= {name: array for name, array in weights.items() if name in used}
    results = _convert(g, tree, {name: Value(g, name) for name in used})
    for name, result in zip(outputs, results, strict=True):
        g.rename(result, name)
    taken = [port(name, x, (0, 1) if name == "data" else ()) for name, x in inputs.items()]
    return make_model(g, taken, [port(name, x) for name, x in outputs.items()])
