"""An export as MXNet's symbol and parameter files: writing and running them."""

from pathlib import Path

import mxnet as mx
from mxnet.symbol import Symbol

from mxrepro.core.symbol_backend import SymbolRunner
from mxrepro.exports.folder import FILES, Export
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


def open_runner(
    export: Export, device: mx.Context, typical: Shapes, precision: str
) -> SymbolRunner:
    symbol = mx.sym.load_json(export.content(_GRAPH).decode())
    arrays = read_params(export.path / _WEIGHTS, export.content(_WEIGHTS))
    return SymbolRunner(symbol, arrays, device, export.outputs, typical, precision)
