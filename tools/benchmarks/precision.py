"""bfloat16 beside float32 and PyTorch, on real images of mixed sizes, with their loading."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rfcn import RECIPE
from benchmarks.timing import RATE, Figures, Options, make_model, race
from mxrepro.api import Predictor
from mxrepro.config import load_config
from mxrepro.core.loader import TrainLoader
from mxrepro.dataset import open_training_sets
from mxrepro.models import model_class
from mxrepro.utils.checkpoint_file import Checkpoint
from mxrepro.utils.processor import has_native_bfloat16

GLUON_RECIPES = {
    "yolov3-quick": "yolov3/resnet18_voc07_quick",
    "yolov3-full": "yolov3/darknet53_voc_416",
    "pixellink-quick": "pixellink/resnet18_ic15_quick",
    "pixellink-full": "pixellink/vgg16_4s_ic15",
    "saliency-quick": "saliency/vgg16_ecssd_quick",
    "saliency-full": "saliency/vgg16_duts",
}
# One micro-batch stands for an update. At full size it is cut to what fits a few gigabytes.
_FULL_SIZE = {"yolov3": ["TRAIN.SIZES=416", "TRAIN.BATCH_IMAGES=4"]}
_FULL_SIZE |= {"pixellink": ["TRAIN.BATCH_IMAGES=2"], "saliency": ["TRAIN.BATCH_IMAGES=2"]}


def data_settings(recipe: str, data: Path) -> list[str]:
    """Return the settings that point a recipe to the small real sets in the folder `data`."""
    if recipe.startswith("pixellink"):
        return [f"dataset.dataset_path={data}/icdar2015"]
    if recipe.startswith("saliency"):
        sets = ["dataset.image_set=train", "dataset.test_image_set=test", "dataset.edge_set=train"]
        return [f"dataset.dataset_path={data}/ECSSD", f"dataset.edge_path={data}/BSDS500", *sets]
    sets = ["dataset.image_set=2007_subtrain", "dataset.test_image_set=2007_subval"]
    return [f"dataset.dataset_path={data}/VOCdevkit", *sets]


class Training:
    """A recipe's updates from `epoch` on, one at each call. `shapes` lists their inputs'."""

    def __init__(self, recipe: str, settings: list[str], epoch: int = 0) -> None:
        import mxnet as mx

        cfg = load_config(recipe, ["network.pretrained=random", "gpus=", *settings])
        sets = open_training_sets(cfg)
        model, weights = model_class(cfg.symbol).start(cfg, sets)
        self._learner = model.learner([mx.cpu()], Checkpoint(Path("random"), weights, None), {})
        self._batches = TrainLoader(model, model.train_entries(sets)).epoch(epoch)
        self.shapes: list[tuple[int, ...]] = []

    def __call__(self) -> None:
        shards = next(self._batches)
        self.shapes.append(shards[0]["data"].shape)
        self._learner.step(shards, RATE)


@contextmanager
def _pytorch(options: Options, job: str, shapes: list[Any]) -> Iterator[Callable[[], None]]:
    """Give a function that makes PyTorch do `job` on an input of the last of `shapes`."""
    precision = "bfloat16" if has_native_bfloat16() else "float32"
    command = [str(options.peer), "-I", str(Path(__file__).with_name("torch_peer.py")), precision]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as peer:

        def run() -> None:
            assert peer.stdin and peer.stdout
            print(job, *shapes[-1][2:], file=peer.stdin, flush=True)
            if not peer.stdout.readline():
                raise SystemExit(f"{options.peer}: needs torch and torchvision")

        yield run


def _race_rfcn(options: Options, job: str, shapes: list[Any], **ours: Any) -> Figures:
    if not options.peer:
        return race(2 * options.rounds, **ours)
    with _pytorch(options, job, shapes) as pytorch:
        return race(2 * options.rounds, **ours, PyTorch=pytorch)


def bench_rfcn_train(options: Options) -> Figures:
    """One update of R-FCN on ResNet-101 at 600×1000, from the files on."""
    settings = [*data_settings(RECIPE, options.data), *options.overrides]
    ours = Training(RECIPE, [*settings, "precision=bfloat16"])
    float32 = Training(RECIPE, [*settings, "precision=float32"])
    return _race_rfcn(options, "train", ours.shapes, ours=ours, float32=float32)


def bench_rfcn_test(options: Options) -> Figures:
    """The same network, from a JPEG file to detections. The files come in their list's order."""
    settings = [*data_settings(RECIPE, options.data), *options.overrides]
    shapes: list[Any] = []

    def predicting(precision: str) -> Callable[[], None]:
        model, weights = make_model(RECIPE, [*settings, f"precision={precision}"])
        predictor = Predictor(model.cfg, weights)
        (images,) = open_training_sets(model.cfg)
        files = [images.source(index) for index in range(2 * options.rounds + 2)]
        inputs = (model.test_inputs(model.read(file))["data"].shape for file in files)
        turns = cycle(list(zip(files, inputs, strict=True)))

        def predict() -> None:
            file, shape = next(turns)
            shapes.append(shape)
            predictor.predict(file)

        return predict

    ours = predicting("bfloat16")
    return _race_rfcn(options, "test", shapes, ours=ours, float32=predicting("float32"))


def bench_gluon_train(name: str, options: Options) -> Figures:
    """One update of a Gluon recipe. MLMSNet's is one update of each of its three stages."""
    recipe = GLUON_RECIPES[name]
    model, _, size = name.partition("-")
    settings = [*data_settings(recipe, options.data), "TRAIN.BATCH_PARTS=1"]
    settings += ["TRAIN.epoch_updates=1000", *(_FULL_SIZE[model] if size == "full" else [])]
    settings += options.overrides
    epochs = [0]
    if model == "saliency":
        epochs += np.cumsum(load_config(recipe).TRAIN.STAGE_EPOCHS[:2]).tolist()

    def training(precision: str) -> Callable[[], object]:
        stages = [Training(recipe, [*settings, f"precision={precision}"], e) for e in epochs]

        def update() -> None:
            for stage in stages:
                stage()

        return update

    return race(options.rounds, ours=training("bfloat16"), float32=training("float32"))
