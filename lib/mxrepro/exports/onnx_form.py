"""An export as one ONNX file: writing, quantising and running it."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import onnx
import onnxruntime

from mxrepro.core.pipeline import Runner
from mxrepro.exports import onnx_winograd
from mxrepro.exports.folder import FILES, Export
from mxrepro.exports.to_onnx import to_onnx
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.files import atomic_write
from mxrepro.utils.memory import Trimmer

if TYPE_CHECKING:
    from mxnet.symbol import Symbol

(_FILE,) = FILES["onnx"]
_QUANTISED = ("Conv", "Relu", "LeakyRelu", "Add", "MaxPool", "Concat", "Resize", "Clip")


def write(folder: Path, symbol: "Symbol", arrays: Arrays, inputs: Arrays, outputs: Arrays) -> None:
    """`inputs` and `outputs` are examples."""
    from mxrepro.speed.graph import Graph
    from mxrepro.speed.winograd import worth_rewriting

    model = to_onnx(symbol.tojson(), arrays, inputs, outputs)
    if any(node.op_type == "Conv" for node in model.graph.node):
        shapes = {name: value.shape for name, value in inputs.items()}
        large = worth_rewriting(Graph(symbol), arrays, shapes)
        onnx_winograd.mark(model, {node.name for node in large})
    with atomic_write(folder / _FILE) as file:
        file.write(model.SerializeToString())


def _inner_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the nodes that lead to a convolution. The last layers keep their precision."""
    needed: set[str] = set()
    names = []
    for node in reversed(graph.node):
        inner = not needed.isdisjoint(node.output)
        if inner or node.op_type == "Conv":
            needed.update(node.input)
        if inner and node.op_type in _QUANTISED:
            names.append(node.name)
    return names


def quantise(folder: Path, inputs: Iterator[Arrays]) -> None:
    """Rewrite the export in int8, with the ranges that its maps take on `inputs`."""
    from onnxruntime import quantization

    # It logs advice on steps that this graph has had, and would set up logging for everyone.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        quantization.quantize_static(
            folder / _FILE,
            folder / _FILE,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            nodes_to_quantize=_inner_nodes(onnx.load(folder / _FILE).graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # With all 8 bits of the weights, sums overflow silently on processors without VNNI.
            reduce_range=True,
            extra_options={"CalibMovingAverage": True},
        )
    finally:
        logging.root.removeHandler(silence)


class OnnxRunner(Runner):
    def __init__(self, export: Export) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = runtime.thread_count()
        options.enable_mem_pattern = False  # It would keep a plan for every size of input.
        options.log_severity_level = 3
        # Between passes, the cores are for reading and decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        content, self._names = onnx_winograd.rewritten(export.content(_FILE)), export.outputs
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        Trimmer().trim()  # Loading made several copies of the weights.

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        return lambda: dict(zip(self._names, self._session.run(self._names, inputs), strict=True))
