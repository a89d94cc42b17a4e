"""Recipes of the Gluon models that train in a second or two."""

from itertools import cycle, islice
from pathlib import Path

import mxnet as mx
import numpy as np

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.config import dump_config, load_config
from mxrepro.config.loading import nest
from mxrepro.core.model import Step
from mxrepro.dataset import open_training_sets
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.dataset.synthetic.rendered_words import write_words
from mxrepro.dataset.synthetic.shapes import write_shapes
from mxrepro.dataset.synthetic.streets import write_streets
from mxrepro.models import model_class

TINY = {
    "yolov3": {
        "network.ANCHORS": "kmeans",
        "network.WIDTH": 1,
        "network.PYRAMID": [4, 4, 4],
        "TRAIN.SIZES": [64],
        "TEST.SIZE": 64,
    },
    "pixellink": {"network.WIDTH": 1, "network.FUSION_CHANNELS": 4, "TRAIN.SIZE": 48},
    "pointgnn": {
        "network.POINT_MLP": [4, 6, 8],
        "network.STATE": 8,
        "dataset.test_image_set": "test",
        "TRAIN.VOXEL": 1,
        "TRAIN.NEIGHBOURS": 12,
        "TRAIN.ROTATION": 20,
        "TRAIN.SHIFT": 1,
        "TEST.VOXEL": 1,
    },
    "saliency": {
        "network.WIDTH": 2,
        "network.CHANNELS": [9] * 6,
        "network.KERNELS": [1] * 6,
        "TRAIN.STAGE_EPOCHS": [1, 1, 1],
    },
}
DARKNET_CFG = """[net]
width=64
height=32
[convolutional]
filters=4
size=3
pad=1
batch_normalize=1
activation=leaky
[maxpool]
size=2
stride=2
[convolutional]
filters=7
activation=linear
[yolo]
mask=1
anchors=1,2, 30,20
classes=2
"""


def write_tiny_sets(folder):
    writers = write_shapes, write_words, write_streets, write_blobs
    for model, write in zip(TINY, writers, strict=True):
        write(folder / model, {"train": 6, "test": 3})


def gluon_recipe(folder, generated, model, **changes):
    """Write a recipe of four epochs of two updates. `TRAIN__lr=1` stands for TRAIN.lr."""
    settings = {
        "base": f"{model}/demo",
        "name": "tiny",
        "output_path": str(folder / "out"),
        "dataset.dataset_path": str(generated / model),
        "TRAIN.model_prefix": "m",
        "TRAIN.BATCH_IMAGES": 2,
        "TRAIN.epoch_updates": 2,
        "TRAIN.end_epoch": 4,
        "TRAIN.warmup_step": 2,
        **({"dataset.edge_path": str(generated / "saliency/edges")} if model == "saliency" else {}),
        **TINY[model],
        **{key.replace("__", "."): value for key, value in changes.items()},
    }
    folder.mkdir(exist_ok=True)
    (folder / "tiny.yaml").write_text(dump_config(nest(settings)))
    return folder / "tiny.yaml"


class Started:
    """A new run's model, with its first weights and its entries."""

    def __init__(self, recipe):
        cfg = load_config(recipe)
        sets = open_training_sets(cfg)
        self.model, arrays = model_class(cfg.symbol).start(cfg, sets)
        self.weights, self.entries = (
            Checkpoint(Path("new"), arrays, None),
            self.model.train_entries(sets),
        )

    def shard(self, seed=0, epoch=0, draw=0):
        entries = self.entries[2 * seed : 2 * seed + 2]
        rng = np.random.RandomState(seed + 100 * draw)
        return self.model.train_inputs(entries, Step(0, epoch, 100), rng)

    def learner(self, devices=1):
        return self.model.learner([mx.cpu(n) for n in range(devices)], self.weights, {})


def updates_of(started, count, parts):
    """Return the micro-batches of `count` updates, one from each epoch and so from each stage."""
    samples = started.model.update_shape[1]
    entries = cycle(started.entries)
    rng = np.random.RandomState(0)

    def shard(epoch):
        return started.model.train_inputs([*islice(entries, samples)], Step(0, epoch, 100), rng)

    return [[shard(epoch) for _ in range(parts)] for epoch in range(count)]


def moves_and_metrics(started, updates, devices):
    """Return how far `updates` of SGD move the weights, as one vector, and the metrics."""
    started.model.cfg.TRAIN.optimizer = "sgd"
    learner = started.model.learner(devices, started.weights, {})
    for shards in updates:
        learner.step(shards, 1e-4)
    before = started.weights.arrays
    after = learner.weights()
    moves = [(after[key] - before[key]).ravel() for key in before if key.startswith("arg:")]
    return np.concatenate(moves), learner.metrics()
