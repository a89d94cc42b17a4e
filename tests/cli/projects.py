"""A user's folder with data and a recipe, for any of the five models."""

import html
import json
import re

from mxrepro.config import load_config
from mxrepro.dataset import open_set
from mxrepro.dataset.synthetic.blobs import write_blobs
from mxrepro.dataset.synthetic.rendered_words import write_words
from mxrepro.dataset.synthetic.shapes import write_shapes
from mxrepro.dataset.synthetic.streets import write_streets
from tests.helpers import sets, tiny_recipe
from tests.tiny import gluon_recipe

WRITERS = {
    "rfcn": write_shapes,
    "yolov3": write_shapes,
    "pixellink": write_words,
    "pointgnn": write_streets,
    "saliency": write_blobs,
}
MODELS = list(WRITERS)


def page_text(path):
    text = re.sub(r"<[^>]*>", "", path.read_text())
    return " ".join(html.unescape(text).split())


class Project:
    """Four training and three test images, and epochs of one update. All paths are absolute."""

    def __init__(self, folder, model, run):
        self.folder = folder
        self.run = run
        self.data = folder / "data" / model
        WRITERS[model](self.data, {"train": 4, "val": 2, "test": 3})
        if model == "rfcn":
            self.recipe = tiny_recipe(folder, self.data)
        else:
            self.recipe = gluon_recipe(folder, folder / "data", model)
        self.cfg = load_config(self.recipe)
        self.train_set = self.cfg.dataset.image_set
        self.val_set = self.train_set.replace("train", "val")
        self.root = folder / "out/tiny"
        self.checkpoints = self.root / self.train_set
        self.results = self.root / self.cfg.dataset.test_image_set

    def train(self, *flags, **settings):
        short = {"TRAIN__end_epoch": 1, "TRAIN__epoch_updates": 1, "TRAIN__warmup_step": 0}
        return self.run("train", "--cfg", self.recipe, *flags, *sets(**short | settings))

    def test(self, *flags, **settings):
        return self.run("test", "--model", self.root, *flags, *sets(**settings))

    def open(self, image_set=None):
        return open_set(self.cfg, image_set or self.cfg.dataset.test_image_set)

    def validation_rows(self):
        lines = (self.checkpoints / "metrics.jsonl").read_text().splitlines()
        return [row for row in map(json.loads, lines) if row["phase"] == "val"]
