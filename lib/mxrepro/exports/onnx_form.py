"""An export as one ONNX file: writing, quantising and running it."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.exports import onnx_winograd
from mxrepro.exports.decoder import add_decoder, expose_settings
from mxrepro.exports.folder import FILES, Export
from mxrepro.exports.to_onnx import to_onnx
from mxrepro.exports.variant import FREE, PLAIN, Variant
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.files import atomic_write
from mxrepro.utils.memory import Trimmer

if TYPE_CHECKING:
    from mxnet.symbol import Symbol

(_FILE,) = FILES["onnx"]
_QUANTISED = ("Conv", "Relu", "LeakyRelu", "Add", "MaxPool", "Concat", "Resize", "Clip")
_PROVIDERS = ["CPUExecutionProvider"]


def _save(folder: Path, model: onnx.ModelProto) -> None:
    with atomic_write(folder / _FILE) as file:
        file.write(model.SerializeToString())


def write(folder: Path, symbol: "Symbol", arrays: Arrays, inputs: Arrays, outputs: Arrays) -> None:
    """`inputs` and `outputs` are examples."""
    from mxrepro.speed.graph import Graph
    from mxrepro.speed.winograd import worth_testing

    model = to_onnx(symbol.tojson(), arrays, inputs, outputs)
    if any(node.op_type == "Conv" for node in model.graph.node):
        shapes = {name: value.shape for name, value in inputs.items()}
        large = worth_testing(Graph(symbol), arrays, shapes)
        onnx_winograd.mark(model, {node.name for node in large})
    _save(folder, model)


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


def _ranges(file: Path, inputs: Iterator[Arrays]) -> Any:
    """Return each feature map's least and greatest value, as means over the `inputs`."""
    from onnxruntime.quantization import create_calibrator

    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        measuring = str(Path(scratch, "measuring.onnx"))
        kinds = [*_QUANTISED, "Softmax"]  # onnxruntime 1.20 needs a range for each softmax.
        calibrator = create_calibrator(
            file, kinds, measuring, extra_options={"moving_average": True}
        )
        # Its own session holds every map until the pass ends, and then doubles that with a plan
        # of the memory: 5 GB for a VGG-16 at 1280×768. This one frees each map once it is read.
        options = _session_options()
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        calibrator.infer_session = onnxruntime.InferenceSession(measuring, options, _PROVIDERS)
    calibrator.collect_data(SimpleNamespace(get_next=lambda: next(inputs, None)))
    return calibrator.compute_data()


def quantise(folder: Path, inputs: Iterator[Arrays]) -> None:
    """Rewrite the export in int8, with the ranges that its maps take on `inputs`."""
    from onnxruntime.quantization import QDQQuantizer, QuantType

    # It logs advice on steps that this graph has had, and would set up logging for everyone.
    silence = logging.NullHandler()
    logging.root.addHandler(silence)
    try:
        ranges = _ranges(folder / _FILE, inputs)
        model = onnx.shape_inference.infer_shapes(onnx.load(folder / _FILE))
        quantiser = QDQQuantizer(
            model,
            per_channel=True,
            # With all 8 bits of the weights, sums overflow silently on processors without VNNI.
            reduce_range=True,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QUInt8,
            tensors_range=ranges,
            nodes_to_quantize=_inner_nodes(model.graph),
            nodes_to_exclude=[],
            op_types_to_quantize=_QUANTISED,
            extra_options={},
        )
        quantiser.quantize_model()
        quantiser.model.save_model_to_file(folder / _FILE)
    finally:
        logging.root.removeHandler(silence)


def _set_shape(port: onnx.ValueInfoProto, sides: Sequence[int | str]) -> None:
    element_type = port.type.tensor_type.elem_type
    port.CopyFrom(helper.make_tensor_value_info(port.name, element_type, sides))


def _fix_shapes(graph: onnx.GraphProto, variant: Variant, examples: Arrays) -> None:
    """Declare the variant's batch and size. `examples` has an array of that size for each port."""
    batch = "batch" if variant.batch == FREE else variant.batch
    for port in (*graph.input, *graph.output):
        declared = [side.dim_param or side.dim_value for side in port.type.tensor_type.shape.dim]
        sides = examples[port.name].shape if variant.size else declared
        _set_shape(port, [batch, *sides[1:]])


def _free_shapes(graph: onnx.GraphProto) -> None:
    """Undo `_fix_shapes`. The nodes hold no size, so they then take whatever the model's do."""
    for port in (*graph.input, *graph.output):
        rank = len(port.type.tensor_type.shape.dim)
        _set_shape(port, [f"{port.name}_{axis}" for axis in range(rank)])


def finish(
    folder: Path,
    variant: Variant,
    pipeline: Pipeline,
    examples: Arrays,
    about: Mapping[str, object],
) -> None:
    """Give the plain file the form of its `variant`, and `about` as metadata in JSON."""
    model = onnx.load(folder / _FILE)
    model.graph.ClearField("value_info")  # The quantiser notes shapes that are for one image.
    if variant.decoded:
        add_decoder(model, pipeline.decoder())
    elif variant != PLAIN:
        _fix_shapes(model.graph, variant, examples)
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in about.items()}
    helper.set_model_props(model, texts)
    _save(folder, model)


def _session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runtime.thread_count()
    options.enable_mem_pattern = False  # It would keep a plan for every size of input.
    options.log_severity_level = 3
    # Between passes, the cores are for reading and decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(content, _session_options(), _PROVIDERS)


def run_batch(folder: Path, data: np.ndarray) -> list[np.ndarray]:
    """Return the outputs of the plain file for several images at once."""
    model = onnx.load(folder / _FILE)
    _free_shapes(model.graph)
    return open_session(model.SerializeToString()).run(None, {"data": data})


def _for_our_use(export: Export) -> bytes:
    model = onnx.load_from_string(export.content(_FILE))
    if export.variant.decoded:
        expose_settings(model)
    elif export.variant != PLAIN:
        # We run one image at a time, and a pipeline may run an image at several sizes.
        _free_shapes(model.graph)
    onnx_winograd.rewrite(model)
    return model.SerializeToString()


class OnnxRunner(Runner):
    def __init__(self, export: Export) -> None:
        self._names = export.outputs
        self._session = open_session(_for_our_use(export))
        Trimmer().trim()  # Loading made several copies of the weights.

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        return lambda: dict(zip(self._names, self._session.run(self._names, inputs), strict=True))
