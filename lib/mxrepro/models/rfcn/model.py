"""R-FCN as the engine sees it."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.config.schema import standard_classes
from mxrepro.core import metric
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.core.optimizers import unfrozen
from mxrepro.core.symbol_backend import SymbolLearner, SymbolRunner
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.shapes import write_demo_shapes
from mxrepro.errors import ConfigError, DataError
from mxrepro.models.rfcn.inputs import anchor_targets, picture_inputs, sparse_shard
from mxrepro.models.rfcn.pipeline import OUTPUTS, RFCNPipeline
from mxrepro.models.rfcn.start import first_weights
from mxrepro.models.rfcn.suggest import suggest_settings
from mxrepro.structures import Arrays, Sample
from mxrepro.symbols.layout import BINS
from mxrepro.symbols.resnet_v1_101_rfcn import BUILDERS
from mxrepro.symbols.rfcn_parts import box_normalisation
from mxrepro.utils.checkpoint_file import (
    Checkpoint,
    fit_arrays,
    with_test_arrays,
    without_test_arrays,
)

logger = logging.getLogger(__name__)

MAX_ANCHORS = 256


class RFCN(RFCNPipeline, Model):
    def __init__(self, cfg: EasyDict, train: Sequence[IMDB] = ()) -> None:
        super().__init__(cfg)
        if cfg.TRAIN.BATCH_ROIS == 0:
            raise ConfigError(f"{cfg.name}: TRAIN.BATCH_ROIS is 0; give a count, or -1 for all")
        if cfg.network.NUM_ANCHORS > MAX_ANCHORS:
            raise ConfigError(
                f"{cfg.name}: ANCHOR_SCALES and ANCHOR_RATIOS make {cfg.network.NUM_ANCHORS} "
                f"anchors; the limit is {MAX_ANCHORS}"
            )
        self.builder = BUILDERS[cfg.symbol]()

    @property
    def update_shape(self) -> tuple[int, int]:
        """Pictures go one at a time, so that none is padded to another's size."""
        return len(self.cfg.gpus.split(",")) * self.cfg.TRAIN.BATCH_IMAGES, 1

    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        cfg = deepcopy(cfg)
        weights, cfg.network.TRUNK = first_weights(cfg)
        return cls(cfg), weights

    @classmethod
    def suggest(cls, train: Sequence[IMDB], chosen: Mapping[str, Any]) -> dict[str, Any]:
        return suggest_settings(train, chosen)

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        return write_demo_shapes(out_dir)

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        train = self.cfg.TRAIN
        keep_empty = train.KEEP_EMPTY
        if keep_empty == "auto":
            keep_empty = self.classes[1:] != standard_classes()["PascalVOC"]
        sides = (False, True) if train.FLIP else (False,)
        entries, with_objects = [], 0
        for imdb in imdbs:
            logger.info("num_images %d", len(imdb))
            kept, dropped = [], []
            for index in range(len(imdb)):
                difficult, (width, height) = imdb.truth(index).difficult, imdb.size(index)
                with_objects += not difficult.all()
                # A picture with only difficult objects is no example of background.
                if not difficult.all() or (keep_empty and not len(difficult)):
                    kept.append((index, int(train.ASPECT_GROUPING and width > height)))
                else:
                    dropped.append(imdb.ids[index])
            entries += [Entry(imdb, index, side, group) for side in sides for index, group in kept]
            if dropped:
                logger.info(
                    "left out for having %s: %s",
                    "only difficult objects" + " or none (see TRAIN.KEEP_EMPTY)" * (not keep_empty),
                    ", ".join(dropped[:10]) + ", ..." * (len(dropped) > 10),
                )
        if not with_objects:
            raise DataError(f"{self.cfg.dataset.image_set}: has no object to train on; label some")
        total = len(sides) * sum(map(len, imdbs))
        logger.info(
            "filtered %d roidb entries: %d -> %d", total - len(entries), total, len(entries)
        )
        return entries

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        (entry,) = entries
        return self.shard(entry.imdb[entry.sample], entry.mirrored, rng)

    def shard(self, sample: Sample, mirrored: bool, rng: np.random.RandomState) -> Arrays:
        inputs = picture_inputs(sample, self.cfg, rng, mirrored)
        targets = anchor_targets(inputs, self.cfg, self.builder.trunk(self.cfg), rng)
        return sparse_shard(inputs, targets, self.cfg)

    def _fitted(self, arrays: Arrays, source: object) -> Arrays:
        return fit_arrays(arrays, self.builder.parameter_shapes(self.cfg), source)

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> SymbolLearner:
        cfg, on_gpu = self.cfg, devices[0].device_type == "gpu"
        arrays = self._fitted(without_test_arrays(weights.arrays), weights.path)
        metrics = [metric.RPNAccMetric(), metric.RPNLogLossMetric(), metric.RPNL1LossMetric()]
        heads = metric.RCNNAccMetric, metric.RCNNLogLossMetric, metric.RCNNL1LossMetric
        return SymbolLearner(
            cfg,
            self.builder.get_symbol(cfg, is_train=True, builtin_pooling=on_gpu, lean=True),
            arrays,
            state,
            devices,
            trained=unfrozen(cfg, [key[4:] for key in arrays if key.startswith("arg:")]),
            metric=mx.metric.CompositeEvalMetric([*metrics, *(head(cfg) for head in heads)]),
            labels=["label"],
        )

    def _graph(self, weights: Checkpoint, **options: bool) -> Graph:
        symbol = self.builder.get_symbol(self.cfg, is_train=False, lean=True, **options)
        layers = symbol.get_internals()
        outputs = dict(zip(OUTPUTS, symbol, strict=True))
        return Graph(
            outputs | {name: layers[f"{name}_output"] for name in self.offset_layers},
            self._fitted(with_test_arrays(weights.arrays), weights.path),
            {"data": (1, 3, *self.cfg.SCALES[0]), "im_info": (1, 3)},
            {"class_maps": layers["rfcn_cls_output"]},
        )

    def graph(self, weights: Checkpoint) -> Graph:
        return self._graph(weights, builtin_pooling=True, plain_proposals=True)

    def runner(self, device: mx.Context, weights: Checkpoint, inner: bool = False) -> SymbolRunner:
        graph = self._graph(weights, builtin_pooling=device.device_type == "gpu")
        return SymbolRunner.of(graph, device, inner, self.cfg.precision)

    def checkpoint_arrays(self, weights: Arrays) -> Arrays:
        """Add the `_test` arrays, which give box deltas with the normalisation undone."""
        weight, bias = weights["arg:rfcn_bbox_weight"], weights["arg:rfcn_bbox_bias"]
        coordinate = np.arange(len(bias)) // BINS**2 % 4
        means, stds = (
            np.array(part, np.float32)[coordinate] for part in box_normalisation(self.cfg)
        )
        return weights | {
            "arg:rfcn_bbox_weight_test": weight * stds[:, None, None, None],
            "arg:rfcn_bbox_bias_test": bias * stds + means,
        }
