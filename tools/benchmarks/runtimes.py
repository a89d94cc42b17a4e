"""One ONNX file in onnxruntime, OpenCV and OpenVINO, in turns, with the same threads.

The networks have their real sizes and random weights. Only the forward pass is timed.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import pixellink, saliency, yolov3
from benchmarks.timing import Figures, Options, make_model, make_sample, race
from mxrepro.api.exporting import export
from mxrepro.exports.variant import Variant
from mxrepro.utils import runtime
from mxrepro.utils.image import IMAGENET, to_tensor

# From a file's one input to its outputs.
Network = Callable[[np.ndarray], list[np.ndarray]]

# Each model's recipe, and its input's width and height. PixelLink's is a quarter of its recipe's.
MODELS = {
    "YOLOv3": (yolov3.RECIPE, (416, 416)),
    "PixelLink": (pixellink.RECIPE, (640, 384)),
    "MLMSNet": (saliency.RECIPE, (256, 256)),
}


def in_onnxruntime(file: Path) -> Network:
    from mxrepro.exports.onnx_form import open_session

    session = open_session(file.read_bytes())
    (port,) = session.get_inputs()
    return lambda data: session.run(None, {port.name: data})


def in_opencv(file: Path) -> Network:
    import cv2

    cv2.setNumThreads(runtime.thread_count())
    network = cv2.dnn.readNet(str(file))
    names = [port.name for port in onnx.load(file).graph.output]

    def run(data: np.ndarray) -> list[np.ndarray]:
        network.setInput(data)
        return list(network.forward(names))

    return run


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends telemetry."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def in_openvino(file: Path) -> Network:
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": runtime.thread_count()}
    model = import_openvino().compile_model(file, "CPU", options)
    return lambda data: list(model(data).to_tuple())


def _times(name: str, file: Path, data: np.ndarray, rounds: int) -> Figures:
    networks = {"onnxruntime": in_onnxruntime(file), "OpenCV": in_opencv(file)}
    if find_spec("openvino"):
        networks["OpenVINO"] = in_openvino(file)
    else:
        print(f"{name} is not run in OpenVINO, which is not installed", file=sys.stderr)
    times = race(rounds, **{key: partial(network, data) for key, network in networks.items()})
    return {f"{name} in {key}, s": times[f"{key}, s"] for key in networks}


def bench_runtimes(options: Options) -> Figures:
    """The three one-stage models at a fixed size. `--set` reaches all three."""
    figures: Figures = {}
    for name, (recipe, size) in MODELS.items():
        model, weights = make_model(recipe, options.overrides)
        for key, value in weights.arrays.items():
            value *= 0.6 if key.endswith("gamma") else 1  # Or the residual sums would overflow.
        data = to_tensor(make_sample(size[1], size[0]).image, IMAGENET)[None]
        with tempfile.TemporaryDirectory() as folder:
            export(model.cfg, weights, "onnx", Path(folder), variant=Variant(size))
            figures |= _times(name, Path(folder, "model.onnx"), data, (options.rounds + 1) // 2)
    return figures
