"""All five models from a file to a prediction, as one Markdown table."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from easydict import EasyDict
from PIL import Image

from benchmarks import pixellink, pointgnn, rfcn, saliency, yolov3
from benchmarks.timing import Options, make_model, make_sample
from mxrepro.api.exporting import export
from mxrepro.api.predicting import open_model
from mxrepro.checkpoint.file import Checkpoint, Record, StoredModel, write_checkpoint

RECORDED_RFCN = 1.72  # The best of Deformable-ConvNets on mxnet-mkl 1.6.0.
_ALONE = """
import re, statistics, sys, timeit, mxrepro
model, files = mxrepro.load(sys.argv[1]), sys.argv[2:]
times = [timeit.timeit(lambda: model.predict(file), number=1) for file in files[:1] + files]
peak = re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]
print(statistics.median(times[1:]), int(peak) * 1024 / 1e9)
"""


def _alone(model: Path, files: list[Path]) -> list[float]:
    """Return the median seconds and the peak gigabytes of a process that does nothing else."""
    command = [sys.executable, "-c", _ALONE, str(model), *map(str, files)]
    return [*map(float, subprocess.check_output(command, text=True).split())]


def _footprints(cfg: EasyDict, weights: StoredModel, files: list[Path]) -> tuple[float, ...]:
    """Return the checkpoint's peak, and its ONNX export's time and peak."""
    assert isinstance(weights, Checkpoint)
    with tempfile.TemporaryDirectory() as folder:
        record = Record(cfg.dataset.classes, json.loads(json.dumps(cfg)), 0, 0, 0)
        checkpoint = Path(folder, "weights.params")
        write_checkpoint(checkpoint, weights.arrays, record)
        exported = Path(folder, "onnx")
        export(cfg, weights, "onnx", exported)
        return _alone(checkpoint, files[:3])[1], *_alone(exported, files)


def table(options: Options) -> Iterator[str]:
    def row(title: str, seconds: float, speed_up: float, peer: str, *others: float) -> str:
        peak, onnx_seconds, onnx_peak = others
        ours = f"{seconds:.2f} s, {peak:.1f} GB | {onnx_seconds:.2f} s, {onnx_peak:.1f} GB"
        return f"| {title} | {ours} | {speed_up:.2f}× | {peer} |"

    def on_images(recipe: str, height: int, width: int) -> tuple[float, ...]:
        model, weights = make_model(recipe, [])
        with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
            Image.fromarray(make_sample(height, width).image).save(file.name)
            return _footprints(model.cfg, weights, [Path(file.name)] * options.rounds)

    yield "| Model | On MXNet | As ONNX | Speed-up on MXNet | Baseline |"
    yield "|---|---|---|---|---|"
    own = rfcn.bench_test(options)
    yield row(
        "R-FCN, ResNet-101, 600×1000",
        own["ours, s"],
        own["speed-up"] * RECORDED_RFCN / rfcn.RECORDED_REFERENCE_JOB,
        "Deformable-ConvNets' fastest CPU build: **recorded** and scaled",
        *on_images(rfcn.RECIPE, 300, 500),
    )
    bare = "Only the forward pass in Gluon, statically hybridized"
    for title, module, size, peer in (
        (
            "YOLOv3, Darknet-53, 416",
            yolov3,
            (375, 500),
            "The faster of OpenCV and GluonCV",
        ),
        ("PixelLink, VGG-16 at 4s", pixellink, (720, 1280), bare),
        ("MLMSNet, VGG-16, 256", saliency, (300, 400), bare),
    ):
        own = module.bench_test(options)
        yield row(title, own["ours, s"], own["speed-up"], peer, *on_images(module.RECIPE, *size))
    own = pointgnn.bench_frames(options)
    yield row(
        "Point-GNN T1, KITTI frames",
        own["T1, s"],
        own["T1 speed-up"],
        "The authors' program: **recorded** and scaled",
        *_footprints(*open_model(options.data / pointgnn.WEIGHTS), pointgnn.scans(options)),
    )
