"""YOLOv3 as the engine sees it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.backbones.zoo import Backbone
from mxrepro.checkpoint.file import Checkpoint
from mxrepro.core.first_weights import pretrained
from mxrepro.core.gluon_backend import GluonLearner, GluonModel, Losses, Phase
from mxrepro.core.gluon_blocks import Part, image_graph, tested_weights
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.core.rare_classes import with_repeats
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.synthetic.shapes import write_demo_shapes
from mxrepro.errors import ConfigError
from mxrepro.models.yolov3 import layers as darknet
from mxrepro.models.yolov3 import start
from mxrepro.models.yolov3.convert import adopt_detector, write_darknet
from mxrepro.models.yolov3.grid import Grid
from mxrepro.models.yolov3.inputs import SCALINGS, training_inputs
from mxrepro.models.yolov3.loss import yolo_losses
from mxrepro.models.yolov3.network import YoloNetwork
from mxrepro.models.yolov3.pipeline import YOLOv3Pipeline
from mxrepro.structures import Arrays


class YOLOv3(YOLOv3Pipeline, GluonModel):
    def _backbone(self) -> Backbone | None:
        if not self.has_zoo_backbone:
            return None
        return Backbone(self.cfg.network.BACKBONE.lower(), darknet.TAP_STRIDES, self.cfg.name)

    def tap_channels(self) -> Sequence[int]:
        backbone = self._backbone()
        assert backbone
        return backbone.channels

    def network(self) -> YoloNetwork:
        return YoloNetwork(self.layers, len(self.classes) - 1, self._backbone())

    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        source = pretrained(cfg)
        cfg = deepcopy(cfg)
        if cfg.network.STYLE == "auto":
            cfg.network.STYLE = start.style_of(source)
        if source and source.record and cfg.network.ANCHORS == "auto":  # Its heads expect them.
            trained = source.record.settings["network"]["ANCHORS"]
            if len(trained) == len(cls(cfg).cfg.network.ANCHORS):
                cfg.network.ANCHORS = trained
        model = cls(cfg, train)
        return model, start.first_weights(cfg, model.network(), source)

    @classmethod
    def adopt(cls, weights: Checkpoint, given: Mapping[str, Any]) -> Checkpoint | None:
        return adopt_detector(weights, given)

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        return write_demo_shapes(out_dir)

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        return with_repeats(super().train_entries(imdbs), self.cfg.TRAIN.REPEAT_THRESH)

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        return training_inputs([entry.imdb[entry.sample] for entry in entries], step, self.cfg, rng)

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> GluonLearner:
        network = self.network()
        train = self.cfg.TRAIN
        own = range(0 if network.backbone else darknet.backbone_length(self.layers))
        backbone_layers = ("backbone.", *(f"{kind}{n}." for n in own for kind in ("conv", "bn")))
        whole = Part(network, lambda data: [network(data)])
        grid_of = cache(partial(Grid, self.heads))

        def loss(shard: Arrays, device: mx.Context) -> Losses:
            (output,) = whole(shard["data"], device)
            grid = grid_of(*shard["data"].shape[2:])
            return yolo_losses(output, grid, shard["objects"], train)

        def rate(name: str) -> float:
            return train.TRUNK_LR_MULT if name.startswith(backbone_layers) else 1

        phase = Phase(loss, rate, [whole])
        return GluonLearner(self.cfg, network, [phase], devices, weights, state)

    def graph(self, weights: Checkpoint) -> Graph:
        network = self.network()
        return image_graph(network, lambda data: {"slots": network(data)}, self.size, weights)

    def export(self, kind: str, weights: Checkpoint, stem: Path) -> None:
        network = self.network()
        if network.backbone:
            raise ConfigError(
                f"{weights.path}: a Darknet cfg cannot describe {self.cfg.network.BACKBONE}; "
                "train with network.BACKBONE darknet53, or with a network.CFG"
            )
        arrays = tested_weights(network, weights)
        names = self.classes[1:]
        scaling = SCALINGS[self.cfg.network.STYLE]
        write_darknet(stem, self.as_darknet(), arrays, names, scaling)
