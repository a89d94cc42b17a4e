"""PixelLink as the engine sees it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.first_weights import below, keep_what_fits, pretrained, random_arrays
from mxrepro.core.gluon_backend import GluonLearner, GluonModel, Losses, Phase
from mxrepro.core.gluon_blocks import Part, image_graph, shapes_of
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.synthetic.rendered_words import write_words
from mxrepro.models.pixellink.convert import adopt_authors
from mxrepro.models.pixellink.inputs import SCALINGS, augmented
from mxrepro.models.pixellink.loss import pixel_link_losses
from mxrepro.models.pixellink.network import PixelLinkNetwork, margins
from mxrepro.models.pixellink.pipeline import PixelLinkPipeline
from mxrepro.models.pixellink.suggest import learnt_settings
from mxrepro.models.pixellink.targets import map_targets
from mxrepro.structures import Arrays
from mxrepro.utils.image import to_tensor


class PixelLink(PixelLinkPipeline, GluonModel):
    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        model = cls(cfg)
        source = pretrained(cfg)
        source = source and (adopt_authors(source) or source)
        network = PixelLinkNetwork(cfg)
        pixels = "original"
        arrays = random_arrays(shapes_of(network), cfg.seed, xavier=True)
        if source and source.record:
            arrays = keep_what_fits(arrays, source)
            pixels = source.record.settings["network"]["PIXELS"]
        elif source:
            arrays |= below("backbone", network.backbone.imagenet_arrays(source))
            pixels = "imagenet"
        if cfg.network.PIXELS == "auto":
            model.cfg.network.PIXELS = pixels
        for key, value in learnt_settings(train).items():
            if cfg.TEST[key] == "auto":
                model.cfg.TEST[key] = value
        return model, arrays

    @classmethod
    def adopt(cls, weights: Checkpoint, given: Mapping[str, Any]) -> Checkpoint | None:
        return adopt_authors(weights)

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        write_words(out_dir / "words", {"train": 300, "test": 60})
        return {"dataset.dataset_path": str(out_dir / "words")}

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        train = self.cfg.TRAIN
        each = []
        side = -(-train.SIZE // self.cfg.network.STRIDE)
        for entry in entries:
            image, words = augmented(entry.imdb[entry.sample], train, rng)
            data = to_tensor(image, SCALINGS[self.cfg.network.PIXELS])
            each.append({"data": data, **map_targets(words, side, side, train.BALANCE)})
        return {name: np.stack([one[name] for one in each]) for name in each[0]}

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> GluonLearner:
        network = PixelLinkNetwork(self.cfg)
        train = self.cfg.TRAIN
        whole = Part(network, lambda data: [margins(network(data))])

        def loss(shard: Arrays, device: mx.Context) -> Losses:
            return pixel_link_losses(whole(shard["data"], device)[0], shard, train)

        def rate(name: str) -> float:
            return train.TRUNK_LR_MULT if name.startswith("backbone") else 1

        phase = Phase(loss, rate, [whole])
        return GluonLearner(self.cfg, network, [phase], devices, weights, state)

    def graph(self, weights: Checkpoint) -> Graph:
        network = PixelLinkNetwork(self.cfg)
        return image_graph(
            network,
            lambda data: {"scores": margins(network(data)).sigmoid()},
            self.cfg.TEST.SIZE,
            weights,
        )
