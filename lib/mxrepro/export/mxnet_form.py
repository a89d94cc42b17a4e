"""An export as MXNet's symbol and parameter files: writing and running them."""

from pathlib import Path

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.export.folder import FILES, Export
from mxrepro.operator_py import leading_nms, psroi_pooling  # noqa: F401  It registers them.
from mxrepro.speed.graph import Graph
from mxrepro.structures import Arrays, Shapes
from mxrepro.utils.files import write_text
from mxrepro.utils.params_file import read_params, write_params

_GRAPH, _WEIGHTS = FILES["mxnet"]


def write(folder: Path, symbol: Symbol, arrays: Arrays, *examples: Arrays) -> None:
    """Weights that the graph does not read are left out."""
    names = {"arg": symbol.list_arguments(), "aux": symbol.list_auxiliary_states()}
    keyed = {f"{kind}:{n}": arrays[n] for kind, own in names.items() for n in own if n in arrays}
    write_text(folder / _GRAPH, symbol.tojson())
    write_params(folder / _WEIGHTS, keyed)


def _with_our_operators(symbol: Symbol) -> Symbol:
    """Replace two of MXNet's operators with ours, which give the same sooner on a CPU."""
    graph = Graph(symbol)
    changes = {}
    for node in graph.nodes():
        inputs = [mx.sym.var(str(number)) for number in range(len(node.inputs))]
        if node.op == "_contrib_PSROIPooling":
            changes[node.name] = mx.sym.Custom(*inputs, op_type="psroi_pooling", **node.attrs)[0]
        elif node.op == "_contrib_box_nms":
            limits = {key: node.attrs[key] for key in ("overlap_thresh", "valid_thresh", "topk")}
            rows = node.attrs["__rows_read__"]
            changes[node.name] = mx.sym.Custom(*inputs, op_type="leading_nms", rows=rows, **limits)
    graph.replace(changes)
    return graph.symbol()


def open_runner(
    export: Export, device: mx.Context, typical: Shapes, precision: str
) -> SymbolRunner:
    symbol = mx.sym.load_json(export.content(_GRAPH).decode())
    arrays = read_params(export.path / _WEIGHTS, export.content(_WEIGHTS))
    if device.device_type == "cpu":
        symbol = _with_our_operators(symbol)
    return SymbolRunner(symbol, arrays, device, export.outputs, typical, precision)
