"""YOLOv3 with Darknet-53 at 416, for COCO's 80 classes, beside GluonCV and OpenCV.

All sides have the same random weights, and read the same generated JPEG file.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.timing import RATE, Figures, Options, make_model, make_sample, race
from mxrepro.api import Predictor
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.structures import Sample
from mxrepro.utils import runtime
from mxrepro.utils.image_file import read_image

RECIPE = "yolov3/darknet53_coco_416"
THRESHOLD = 0.01


def _rivals(overrides: list[str]) -> tuple[Any, Checkpoint, Any]:
    """Return our model, its weights, and GluonCV's network with the same."""
    import mxnet as mx

    from mxrepro.models.yolov3.convert import gluoncv_names

    settings = ["network.STYLE=gluoncv", "TRAIN.SIZES=416", f"TEST.score_thresh={THRESHOLD}"]
    model, weights = make_model(RECIPE, [*settings, "TRAIN.AUGMENT=gluoncv", *overrides])
    for key, value in weights.arrays.items():
        value *= 0.6 if key.endswith("gamma") else 1  # Or the residual sums would overflow.
    network = runtime.gluoncv().model_zoo.yolo3_darknet53_coco(pretrained_base=False)
    theirs = network._collect_params_with_prefix()
    for key, name in gluoncv_names(whole=True).items():
        theirs.pop(name)._load_init(mx.nd.array(weights.arrays[key]), mx.cpu())
    for constant in theirs.values():
        constant.initialize()
    return model, weights, network


def bench_test(options: Options) -> Figures:
    """From a file to detections."""
    import cv2
    import mxnet as mx

    model, weights, network = _rivals(options.overrides)
    network.hybridize(static_alloc=True, static_shape=True)
    predictor = Predictor(model.cfg, weights)
    side = model.size[0]
    transform = runtime.gluoncv().data.transforms.presets.yolo.YOLO3DefaultValTransform(side, side)
    cv2.setNumThreads(runtime.thread_count())
    with tempfile.TemporaryDirectory() as folder:
        photo = f"{folder}/photo.jpg"
        Image.fromarray(make_sample(375, 500).image).save(photo)
        model.export("darknet", weights, Path(folder, "net"))
        reader = cv2.dnn.DetectionModel(f"{folder}/net.weights", f"{folder}/net.cfg")
        reader.setInputParams(1 / 255, (side, side), swapRB=True)

        def gluoncv() -> None:
            data, _ = transform(mx.image.imread(photo), np.zeros((1, 5)))
            for output in network(data[None]):
                output.asnumpy()

        return race(
            3 * options.rounds,
            ours=lambda: predictor.predict(photo),
            GluonCV=gluoncv,
            OpenCV=lambda: reader.detect(cv2.imread(photo), THRESHOLD, 0.45),
        )


def bench_train(options: Options) -> Figures:
    """One update on four images, with their reading, augmentation and targets, in turn."""
    import mxnet as mx

    from mxrepro.core.model import Step
    from mxrepro.models.yolov3.inputs import training_inputs

    model, weights, network = _rivals(["TRAIN.LOSS=gluoncv", *options.overrides])
    train = model.cfg.TRAIN
    gluoncv = runtime.gluoncv()
    learner = model.learner([mx.cpu()], weights, {})
    rng = np.random.RandomState(0)
    sample = make_sample(375, 500)
    (side,) = train.SIZES
    label = np.column_stack([sample.truth.xyxy, sample.truth.labels - 1]).astype(np.float32)
    transform = gluoncv.data.transforms.presets.yolo.YOLO3DefaultTrainTransform(side, side, network)
    stack = gluoncv.data.batchify.Stack()
    pad = gluoncv.data.batchify.Pad(pad_val=-1)
    batchify = gluoncv.data.batchify.Tuple(*[stack] * 6, pad)
    sgd = {"learning_rate": RATE, "momentum": train.momentum, "wd": train.wd}
    trainer = mx.gluon.Trainer(network.collect_params(), "sgd", sgd)
    network.hybridize(static_alloc=True)  # Its own script leaves this out, which is slower.
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.fromarray(sample.image).save(file.name)
        files = [file.name] * train.BATCH_IMAGES

        def ours() -> None:
            samples = [Sample(name, read_image(name), sample.truth) for name in files]
            learner.step([training_inputs(samples, Step(), model.cfg, rng)], RATE)

        def theirs() -> None:
            batch = batchify([transform(mx.image.imread(name), label) for name in files])
            data, *targets, boxes = (array.as_in_context(mx.cpu()) for array in batch)
            with mx.autograd.record():
                loss = mx.nd.add_n(*network(data, boxes, *targets))
            loss.backward()
            trainer.step(len(files))

        return race(options.rounds, ours=ours, GluonCV=theirs)
