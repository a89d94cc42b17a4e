"""Every command from start to exit, as users call it, with R-FCN's quick recipe."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.precision import data_settings
from benchmarks.timing import Figures, Options

RECIPE = "rfcn/resnet18_voc07_quick"


def bench_commands(options: Options) -> Figures:
    """Return the seconds of each. A short command's is its best of three, after a warm start."""
    data = options.data.resolve()
    devkit = data / "VOCdevkit"
    images = sorted(devkit.glob("VOC2007/JPEGImages/*.jpg"))
    settings = [*data_settings(RECIPE, data), "name=run", "output_path=.", *options.overrides]
    recipe = ["--cfg", RECIPE, *(f"--set={setting}" for setting in settings)]
    short_run = ["--set=TRAIN.epoch_updates=10", "--set=TRAIN.end_epoch=1", "--restart"]
    icdar = ["--truth", "icdar2015/gt.zip", "--results", "icdar2015/pixellink_submission.zip"]
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "icdar2015").symlink_to(data / "icdar2015")

        def timed(title: str, *arguments: object, repeats: int = 1) -> None:
            seconds = []
            for _ in range(repeats):
                shutil.rmtree(Path(folder, "out"), ignore_errors=True)
                started = time.perf_counter()
                command = [sys.executable, "-m", "mxrepro", *map(str, arguments)]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                seconds.append(time.perf_counter() - started)
            figures[title] = min(seconds)

        timed("--help", "--help", repeats=3)
        timed("check, the install", "check", repeats=3)
        timed("check, 940 images", "check", *recipe)
        timed("init, 250 masks", "init", data / "ECSSD", "--out", "out/my.yaml")
        timed("init, 200 texts", "init", data / "icdar2015", "--out", "out/my.yaml")
        timed("train, 10 updates on 700 images", "train", *recipe, *short_run)
        predict = ["predict", "--model", "run", "--out", "out"]
        timed("predict, 1 image", *predict, images[0], repeats=3)
        timed("predict, 100 images", *predict, *images[:100])
        timed("test, 240 images", "test", *recipe)
        timed("report", "report", "run")
        timed("export", "export", "--model", "run", "--format", "onnx", "--out", "onnx")
        timed("predict, 1 image, ONNX", *predict, "--model", "onnx", images[0], repeats=3)
        timed("score icdar2015, 500 images", "score", "icdar2015", *icdar)
        voc = ["--truth", devkit, "--results", data / "voc_results"]
        timed("score voc, 4,952 images", "score", "voc", *voc)
    return figures
