"""From a graph in MXNet's JSON to an ONNX model.

MXNet's own converter is retired with it, lacks R-FCN's operators, and holds ONNX at an old release.
"""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from mxrepro.errors import ConfigError
from mxrepro.exports import operators, region_operators
from mxrepro.exports.builder import Builder, Value
from mxrepro.structures import Arrays

OPSET, IR_VERSION = 18, 8
_CONVERTERS = operators.CONVERTERS | region_operators.CONVERTERS


def _attributes(node: dict[str, Any]) -> dict[str, Any]:
    """MXNet keeps each as text, which is a Python literal or else a word."""

    def parsed(text: str) -> Any:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    return {key: parsed(text) for key, text in node.get("attrs", {}).items() if text != "None"}


def _convert(g: Builder, graph: dict[str, Any], inputs: Mapping[str, Value]) -> list[Value]:
    values: list[list[Value]] = []
    for node in graph["nodes"]:
        operands, g.label = [values[n][which] for n, which, _ in node["inputs"]], node["name"]
        if node["op"] == "null":
            result: Value | list[Value] = Value(g, inputs[node["name"]].name)
        elif node["op"] == "_foreach":
            result = _loop(g, _attributes(node), node["subgraphs"][0], operands)
        elif node["op"] in _CONVERTERS:
            result = _CONVERTERS[node["op"]](g, _attributes(node), *operands)
        else:
            raise ConfigError(f"{node['name']}: {node['op']} has no ONNX form; use --format mxnet")
        values.append(result if isinstance(result, list) else [result])
    return [values[n][which] for n, which, _ in graph["heads"]]


def _loop(
    g: Builder, a: dict[str, Any], body: dict[str, Any], operands: list[Value]
) -> list[Value]:
    """MXNet lists what is sliced before the state, and ONNX after it."""
    inner, names = Builder(g), [body["nodes"][n]["name"] for n in body["arg_nodes"]]
    sliced, states, rest = (a[key] for key in ("in_data_locs", "in_state_locs", "remain_locs"))
    own = {names[n]: inner.fresh() for n in (*states, *sliced)}
    outer = dict(zip((names[n] for n in (*sliced, *states, *rest)), operands, strict=True))
    results, stacked = _convert(inner, body, outer | own), a["num_out_data"]
    taken, given = (
        [helper.make_empty_tensor_value_info(value.name) for value in values]
        for values in (own.values(), results[stacked:] + results[:stacked])
    )
    results = g.node(
        "Scan",
        *(outer[name] for name in own),
        outputs=len(results),
        num_scan_inputs=len(sliced),
        body=helper.make_graph(inner.nodes, g.label, taken, given),
    )
    return results[len(states) :] + results[: len(states)]


def _port(name: str, example: Any, fixed: Sequence[int] = ()) -> onnx.ValueInfoProto:
    sides = [side if axis in fixed else f"{name}_{axis}" for axis, side in enumerate(example.shape)]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(example.dtype), sides
    )


def to_onnx(graph: str, weights: Arrays, inputs: Arrays, outputs: Arrays) -> onnx.ModelProto:
    """Examples of the `inputs` and `outputs` give their names, types and ranks.

    Every size is free, but for the count and the channels of `data`, which is one image.
    """
    g, tree = Builder(), json.loads(graph)
    used = {node["name"] for node in tree["nodes"] if node["op"] == "null"}
    g.constants |= {name: array for name, array in weights.items() if name in used}
    results = _convert(g, tree, {name: Value(g, name) for name in used})
    for name, result in zip(outputs, results, strict=True):
        g.nodes.append(helper.make_node("Identity", [result.name], [name], name))
    whole = helper.make_graph(
        g.nodes,
        "network",
        [_port(name, x, (0, 1) if name == "data" else ()) for name, x in inputs.items()],
        [_port(name, x) for name, x in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in g.constants.items()],
    )
    return helper.make_model(
        whole,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mxrepro",
    )
