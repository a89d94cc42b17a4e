"""YOLOv3, from an image to its boxes."""

from collections.abc import Sequence
from copy import copy, deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from easydict import EasyDict
from PIL.Image import Image
from scipy.special import expit, logit

from mxrepro.core.pipeline import Pipeline, require_finite
from mxrepro.core.review import Explanation, Review
from mxrepro.dataset.imdb import IMDB
from mxrepro.errors import ConfigError
from mxrepro.models.yolov3 import layers as darknet
from mxrepro.models.yolov3.anchors import cluster_anchors
from mxrepro.models.yolov3.cfg_file import Network, format_cfg, parse_cfg, read_cfg
from mxrepro.models.yolov3.grid import Grid, corners, inclusive_corners
from mxrepro.models.yolov3.inputs import SCALINGS, image_inputs
from mxrepro.models.yolov3.visualize import explain_objectness
from mxrepro.nms.nms import suppress_sorted
from mxrepro.report.box_review import BoxReview
from mxrepro.report.overlay import draw_boxes
from mxrepro.structures import Arrays, Boxes, Sample


class YOLOv3Pipeline(Pipeline):
    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        cfg = self.cfg
        self.size = [cfg.TEST.SIZE[0], cfg.TEST.SIZE[-1]]  # The input's width and height.
        if cfg.network.STYLE == "auto":
            cfg.network.STYLE = "darknet"
        if cfg.TRAIN.AUGMENT == "auto":
            cfg.TRAIN.AUGMENT = cfg.network.STYLE
        if cfg.TEST.RESIZE == "auto":
            cfg.TEST.RESIZE = "letterbox" if cfg.TRAIN.AUGMENT == "darknet" else "stretch"
        if cfg.network.LAYERS == "auto" and cfg.network.CFG:
            cfg.network.LAYERS = format_cfg(read_cfg(Path(cfg.network.CFG).expanduser())).strip()

        network = self._described_network()
        if cfg.TEST.DIOU_BETA == "auto":
            cfg.TEST.DIOU_BETA = network.diou_beta
        cfg.network.ANCHORS = self._chosen_anchors(darknet.anchors_of(network.layers), train)
        classes = len(cfg.dataset.classes)
        self.layers = darknet.with_heads_for(network.layers, classes, cfg.network.ANCHORS)
        self.heads = darknet.heads_of(self.layers)
        self._require_valid_sizes()

    @property
    def has_zoo_backbone(self) -> bool:
        network = self.cfg.network
        return network.LAYERS == "auto" and network.BACKBONE.lower() != "darknet53"

    def tap_channels(self) -> Sequence[int]:
        """Return the channels of that backbone's feature maps, which only the network needs."""
        return 1, 1, 1

    def _described_network(self) -> Network:
        """Return the network of the cfg file or of the settings, before its heads are fitted."""
        network = self.cfg.network
        if network.LAYERS != "auto":
            return parse_cfg(enumerate(network.LAYERS.splitlines(), 1), "network.LAYERS")
        if self.has_zoo_backbone:
            backbone, features = darknet.external_backbone(self.tap_channels())
        else:
            backbone, features = darknet.darknet53(network.WIDTH)
        layers = darknet.with_pyramid(backbone, features, network.PYRAMID, network.PYRAMID_DEPTH)
        return Network(layers, 80, self.size)

    def _chosen_anchors(self, default: list[float], train: Sequence[IMDB]) -> list[float]:
        anchors = self.cfg.network.ANCHORS
        if anchors == "auto":
            return default
        if anchors == "kmeans":
            return cluster_anchors(self.cfg, train, self.size, len(default) // 2)
        if len(anchors) != len(default):
            raise ConfigError(
                f"{self.cfg.name}: network.ANCHORS has {len(anchors)} numbers; give "
                f"{len(default) // 2} widths and heights, or kmeans"
            )
        return anchors

    def _require_valid_sizes(self) -> None:
        cfg = self.cfg
        if len(cfg.TEST.SIZE) > 2:
            raise ConfigError(
                f"{cfg.name}: TEST.SIZE is {cfg.TEST.SIZE}; give one side, or a width and a height"
            )
        stride = np.lcm.reduce([int(stride) for _, stride in darknet.feature_maps(self.layers)])
        for key, sides in {"TEST.SIZE": cfg.TEST.SIZE, "TRAIN.SIZES": cfg.TRAIN.SIZES}.items():
            if any(side % stride for side in sides):
                raise ConfigError(f"{cfg.name}: {key} is {sides}; give multiples of {stride}")

    def as_darknet(self) -> Network:
        """Return what a cfg file must say for Darknet to run this model as we do."""
        test = self.cfg.TEST
        return Network(self.layers, len(self.classes) - 1, self.size, test.RESIZE, test.DIOU_BETA)

    def test_inputs(self, sample: Sample) -> Arrays:
        return image_inputs(sample.image, self.size, self.cfg.TEST.RESIZE, self.cfg.network.STYLE)

    def for_scoring(self) -> Pipeline:
        model = copy(self)
        model.cfg = deepcopy(self.cfg)
        model.cfg.TEST.OBJECTNESS = 0
        return model

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.heads, self.size[1], self.size[0])

    def _candidates(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return boxes, 0-based classes and scores, best first, of (slots, 5 + classes) values."""
        test = self.cfg.TEST
        slots = np.flatnonzero(values[:, 4] > logit(max(test.OBJECTNESS, test.score_thresh)))
        class_scores = expit(values[slots, 4:5]) * expit(values[slots, 5:])
        rows, labels = np.nonzero(class_scores > test.score_thresh)
        scores = class_scores[rows, labels]
        order = np.argsort(-scores, kind="stable")[: test.PRE_NMS_TOP_N]
        slots = slots[rows[order]]
        return self._grid.decode(slots, values[slots, :4]), labels[order], scores[order]

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Boxes:
        require_finite(outputs, sample)
        test = self.cfg.TEST
        boxes, labels, scores = self._candidates(outputs["slots"][0])

        survives = np.zeros(len(boxes), bool)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            own_boxes = inclusive_corners(boxes[rows])
            survives[rows[suppress_sorted(own_boxes, test.NMS, len(rows), test.DIOU_BETA)]] = True
        kept = np.flatnonzero(survives)[: test.max_per_image or None]

        # From input pixels to the image's own.
        image_size = np.tile(sample.image.shape[1::-1], 2)
        offset = np.tile(inputs["place"][:2], 2)
        resized_size = np.tile(inputs["place"][2:], 2)
        xyxy = (corners(boxes[kept]) - offset) * image_size / resized_size
        xyxy = xyxy.clip(0, image_size - 1)
        return Boxes(xyxy, labels[kept] + 1, scores[kept].astype(float), self.classes)

    def draw(self, sample: Sample, prediction: Boxes) -> Image:
        return draw_boxes(sample.image, prediction)

    def review(self) -> Review:
        return BoxReview(self.classes, self.default_threshold)

    def explain(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Explanation:
        found = self.decode(outputs, inputs, sample).above(self.default_threshold)
        objectness = expit(outputs["slots"][0, :, 4])
        return explain_objectness(objectness, self.heads, inputs, sample.image, found)

    def decoder(self) -> Any:
        from mxrepro.models.yolov3.decoder import YOLOv3Decoder  # It imports ONNX.

        return YOLOv3Decoder(self.cfg, self._grid)

    def preprocessing(self) -> dict[str, Any]:
        heads = [
            {"stride": head.stride, "anchors": head.anchors.tolist(), "scale_xy": head.scale_xy}
            for head in self.heads
        ]
        scaling = SCALINGS[self.cfg.network.STYLE].to_dict()
        return {"resize": self.cfg.TEST.RESIZE, "size": self.size, **scaling, "heads": heads}
