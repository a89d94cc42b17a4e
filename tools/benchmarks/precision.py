"""bfloat16 beside float32 and PyTorch, on real images of mixed sizes, with their loading."""

import gc
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.rfcn import RECIPE
from benchmarks.timing import RATE, Figures, Options, make_model, race
from mxrepro.api import Predictor
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import load_config
from mxrepro.core.loader import TrainLoader
from mxrepro.dataset import open_training_sets
from mxrepro.models import model_class
from mxrepro.structures import Arrays
from mxrepro.utils.image import transform
from mxrepro.utils.processor import has_native_bfloat16

# FPN has torchvision's sizes, proposal counts and thresholds.
_AS_TORCHVISION = [
    "SCALES=[800, 1280]",
    "network.RPN_CHANNELS=256",
    "network.TRUNK=torchvision",
    "TRAIN={ENABLE_OHEM: false, BATCH_ROIS: 512, RPN_PRE_NMS_TOP_N: 10000}",
    "TEST={RPN_PRE_NMS_TOP_N: 5000, RPN_POST_NMS_TOP_N: 1000, USE_SOFTNMS: false}",
    "TEST={NMS: 0.5, score_thresh: 0.05}",
]
_TWO_STAGE = {
    "rfcn": (RECIPE, []),
    "fpn": ("fpn/resnet_v1_50_voc07_fpn_end2end_ohem", _AS_TORCHVISION),
}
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
def _pytorch(
    options: Options, network: str, job: str, shapes: list[Any]
) -> Iterator[Callable[[], None]]:
    """Give a function that makes PyTorch do `job` on an input of the last of `shapes`."""
    precision = "bfloat16" if has_native_bfloat16() else "float32"
    script = Path(__file__).with_name("torch_peer.py")
    command = [str(options.peer), "-I", str(script), network, precision]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as peer:

        def run() -> None:
            assert peer.stdin and peer.stdout
            print(job, *shapes[-1][2:], file=peer.stdin, flush=True)
            if not peer.stdout.readline():
                raise SystemExit(f"{options.peer}: needs torch and torchvision")

        yield run


def _race(options: Options, network: str, job: str, shapes: list[Any], **ours: Any) -> Figures:
    if not options.peer:
        return race(2 * options.rounds, **ours)
    with _pytorch(options, network, job, shapes) as pytorch:
        return race(2 * options.rounds, **ours, PyTorch=pytorch)


def bench_train(network: str, options: Options) -> Figures:
    """One update of a two-stage detector, from the files on."""
    recipe, changes = _TWO_STAGE[network]
    settings = [*changes, *data_settings(recipe, options.data), *options.overrides]
    ours = Training(recipe, [*settings, "precision=bfloat16"])
    float32 = Training(recipe, [*settings, "precision=float32"])
    return _race(options, network, "train", ours.shapes, ours=ours, float32=float32)


def bench_test(network: str, options: Options) -> Figures:
    """A two-stage detector, from a JPEG file to detections. The files are not sorted by size."""
    recipe, changes = _TWO_STAGE[network]
    settings = [*changes, *data_settings(recipe, options.data), *options.overrides]
    shapes: list[Any] = []

    def predicting(precision: str) -> Callable[[], None]:
        model, weights = make_model(recipe, [*settings, f"precision={precision}"])
        predictor = Predictor(model.cfg, weights)
        (images,) = open_training_sets(model.cfg)
        files = [images.source(index) for index in range(2 * options.rounds + 2)]
        inputs = (model.test_inputs(model.read(file))["data"].shape for file in files)
        turns = iter(list(zip(files, inputs, strict=True)))

        def predict() -> None:
            file, shape = next(turns)
            shapes.append(shape)
            predictor.predict(file)

        return predict

    ours = predicting("bfloat16")
    return _race(options, network, "test", shapes, ours=ours, float32=predicting("float32"))


def bench_gluon_train(name: str, options: Options) -> Figures:
    """One update of a Gluon recipe. MLMSNet's three stages are timed one by one."""
    recipe = GLUON_RECIPES[name]
    model, _, size = name.partition("-")
    settings = [*data_settings(recipe, options.data), "TRAIN.BATCH_PARTS=1"]
    settings += ["TRAIN.epoch_updates=1000", *(_FULL_SIZE[model] if size == "full" else [])]
    settings += options.overrides
    epochs = [0]
    if model == "saliency":
        epochs += np.cumsum(load_config(recipe).TRAIN.STAGE_EPOCHS[:2]).tolist()
    figures: Figures = {}
    for stage, epoch in enumerate(epochs, 1):
        ours = Training(recipe, [*settings, "precision=bfloat16"], epoch)
        float32 = Training(recipe, [*settings, "precision=float32"], epoch)
        timed = race(options.rounds, ours=ours, float32=float32)
        prefix = f"stage {stage}, " if len(epochs) > 1 else ""
        figures |= {prefix + key: value for key, value in timed.items()}
        # The next stage needs their memory.
        del ours, float32
        gc.collect()
    return figures


def bench_gradients(options: Options) -> Figures:
    """How far bfloat16 moves ResNet-50's gradients, beside float32 on an image rounded likewise."""
    import mxnet as mx

    from mxrepro.speed.graph import Graph
    from mxrepro.speed.tuning import tune

    def gradients(symbol: Any, arrays: Arrays, precision: str) -> list[np.ndarray]:
        names = [name for name in arrays if name.startswith(("res4", "res5"))]
        tuned = tune(symbol, arrays, precision, names, unfolded=arrays)
        symbol = tuned.graph.symbol()
        inputs = {name: tuned.array_on(mx.cpu(), name) for name in symbol.list_inputs()}
        found = {name: inputs[name].copy() for name in names}
        executor = symbol.bind(mx.cpu(), inputs, found, dict.fromkeys(names, "write"), inputs)
        shape = executor.forward(is_train=True)[0].shape
        by_channel = np.random.RandomState(0).randn(*shape[:2], 1, 1)
        executor.backward(mx.nd.array(by_channel * np.ones(shape)))
        return [mx.nd.amp_cast(gradient, "float32").asnumpy() for gradient in found.values()]

    def difference(found: list[np.ndarray], exact: list[np.ndarray]) -> float:
        pairs = zip(found, exact, strict=True)
        return float(np.median([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))

    files = sorted(options.data.glob("VOCdevkit/VOC2007/JPEGImages/*.jpg"))[:4]
    images = [np.asarray(Image.open(file).resize((160, 160)))[..., ::-1] for file in files]
    figures = {}
    for start in ("random", "timm/resnet50.tv_in1k"):
        settings = ["symbol=resnet_v1_50_rfcn", f"network.pretrained={start}"]
        model, weights = make_model(RECIPE, settings)
        data = np.vstack([transform(image, model.cfg.network.PIXEL_MEANS) for image in images])
        rounded = mx.nd.amp_cast(mx.nd.amp_cast(mx.nd.array(data), "bfloat16"), "float32")
        arrays = {key[4:]: value for key, value in weights.arrays.items()} | {"data": data}
        for statistics in ("stored", "batch"):
            graph = Graph(model.builder.backbone(model.cfg, mx.sym.var("data"))[-1].data)
            for norm in (node for node in graph.nodes() if node.op == "BatchNorm"):
                norm.attrs["use_global_stats"] = str(statistics == "stored")
            exact = gradients(graph.symbol(), arrays, "float32")
            lowered = gradients(graph.symbol(), arrays, "bfloat16")
            nudged = gradients(graph.symbol(), arrays | {"data": rounded.asnumpy()}, "float32")
            figures[f"{start}, {statistics}, bfloat16"] = difference(lowered, exact)
            figures[f"{start}, {statistics}, rounded image"] = difference(nudged, exact)
    return figures
