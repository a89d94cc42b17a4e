"""The two-stage detectors as the engine sees them: R-FCN, Faster R-CNN and FPN."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import (
    Checkpoint,
    fit_arrays,
    with_test_arrays,
    without_test_arrays,
)
from mxrepro.config.schema import standard_classes
from mxrepro.core import metric
from mxrepro.core.model import Entry, Graph, Model, Step
from mxrepro.core.optimizers import unfrozen
from mxrepro.core.pipeline import Runner
from mxrepro.core.rare_classes import with_repeats
from mxrepro.core.symbol_backend import SymbolLearner, SymbolRunner
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.synthetic.shapes import write_demo_shapes
from mxrepro.errors import ConfigError, DataError
from mxrepro.exports.plain_proposal import with_plain_proposals
from mxrepro.models.rfcn.convert import first_weights
from mxrepro.models.rfcn.inputs import anchor_targets, sparse_shard, training_inputs
from mxrepro.models.rfcn.pipeline import OFFSETS, OUTPUTS, RFCNPipeline
from mxrepro.registry import network_class
from mxrepro.structures import Arrays, Sample
from mxrepro.symbols.losses import box_normalisation
from mxrepro.symbols.two_stage import TwoStageDetector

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
        self.builder: TwoStageDetector = network_class(cfg.symbol)()
        strides = list(self.builder.rpn_strides)
        if np.ravel(cfg.network.RPN_FEAT_STRIDE).tolist() != strides:
            raise ConfigError(
                f"{cfg.name}: network.RPN_FEAT_STRIDE is {cfg.network.RPN_FEAT_STRIDE}; "
                f"{cfg.symbol} needs {strides}"
            )
        if self.has_pyramid and (cfg.network.IMAGE_STRIDE or 1) % 32:
            raise ConfigError(
                f"{cfg.name}: network.IMAGE_STRIDE is {cfg.network.IMAGE_STRIDE}; {cfg.symbol} "
                "needs a multiple of 32"
            )
        if cfg.TEST.maps and not self.builder.deformable:
            raise ConfigError(f"{cfg.name}: {cfg.symbol} has no sampling points; leave out --maps")

    @property
    def update_shape(self) -> tuple[int, int]:
        """Images go one at a time, so that none is padded to another's size."""
        return len(self.cfg.gpus.split(",")) * self.cfg.TRAIN.BATCH_IMAGES, 1

    @classmethod
    def start(cls, cfg: EasyDict, train: Sequence[IMDB] = ()) -> tuple[Model, Arrays]:
        cfg = deepcopy(cfg)
        weights, cfg.network.TRUNK = first_weights(cfg, cls(cfg).builder)
        return cls(cfg), weights

    @classmethod
    def demo_data(cls, out_dir: Path) -> dict[str, Any]:
        return write_demo_shapes(out_dir)

    def train_entries(self, imdbs: Sequence[IMDB]) -> list[Entry]:
        train = self.cfg.TRAIN
        mirrorings = (False, True) if train.FLIP else (False,)
        entries = []
        for imdb in imdbs:
            logger.info("num_images %d", len(imdb))
            groups = {}
            for index in self._trainable_images(imdb):
                width, height = imdb.size(index)
                groups[index] = int(train.ASPECT_GROUPING and width > height)
            for mirrored in mirrorings:
                entries += [Entry(imdb, index, mirrored, group) for index, group in groups.items()]
        if all(entry.imdb.truth(entry.sample).difficult.all() for entry in entries):
            raise DataError(f"{self.cfg.dataset.image_set}: has no object to train on; label some")
        total = len(mirrorings) * sum(map(len, imdbs))
        count = len(entries)
        logger.info("filtered %d roidb entries: %d -> %d", total - count, total, count)
        return with_repeats(entries, train.REPEAT_THRESH)

    def _trainable_images(self, imdb: IMDB) -> list[int]:
        keep_empty = self.cfg.TRAIN.KEEP_EMPTY
        if keep_empty == "auto":
            keep_empty = self.classes[1:] != standard_classes()["PascalVOC"]
        kept = []
        dropped = []
        for index in range(len(imdb)):
            difficult = imdb.truth(index).difficult
            # An image with only difficult objects is no example of background.
            if not difficult.all() or (keep_empty and not len(difficult)):
                kept.append(index)
            else:
                dropped.append(imdb.ids[index])
        if dropped:
            or_none = "" if keep_empty else " or none (see TRAIN.KEEP_EMPTY)"
            names = ", ".join(dropped if len(dropped) <= 10 else [*dropped[:10], "..."])
            logger.info("left out for having only difficult objects%s: %s", or_none, names)
        return kept

    def train_inputs(
        self, entries: Sequence[Entry], step: Step, rng: np.random.RandomState
    ) -> Arrays:
        (entry,) = entries
        return self.shard(entry.imdb[entry.sample], entry.mirrored, rng)

    def shard(self, sample: Sample, mirrored: bool, rng: np.random.RandomState) -> Arrays:
        inputs = training_inputs(sample, self.cfg, rng, mirrored)
        return self.sparse_shard(inputs, self.anchor_targets(inputs, rng))

    def _map_shapes(self, inputs: Arrays) -> list[list[int]]:
        resnet = self.builder.resnet(self.cfg)
        sides = inputs["data"].shape[2:]
        strides = self.builder.rpn_strides
        return [[resnet.map_side(side, stride) for side in sides] for stride in strides]

    def anchor_targets(self, inputs: Arrays, rng: np.random.RandomState) -> Arrays:
        return anchor_targets(inputs, self.cfg, self._map_shapes(inputs), rng)

    def sparse_shard(self, inputs: Arrays, targets: Arrays) -> Arrays:
        return sparse_shard(inputs, targets, self._map_shapes(inputs), self.cfg)

    def _fitted(self, arrays: Arrays, source: object) -> Arrays:
        return fit_arrays(arrays, self.builder.parameter_shapes(self.cfg), source)

    def learner(
        self, devices: Sequence[mx.Context], weights: Checkpoint, state: Arrays
    ) -> SymbolLearner:
        cfg = self.cfg
        arrays = self._fitted(without_test_arrays(weights.arrays), weights.path)
        metrics = [
            metric.RPNAccMetric(),
            metric.RPNLogLossMetric(),
            metric.RPNL1LossMetric(),
            *([metric.RPNFGFraction(cfg), metric.RCNNFGAccuracy(cfg)] if self.has_pyramid else []),
            metric.RCNNAccMetric(cfg),
            metric.RCNNLogLossMetric(cfg),
            metric.RCNNL1LossMetric(cfg),
        ]
        return SymbolLearner(
            cfg,
            self.builder.get_symbol(cfg, is_train=True, sparse_rpn=True),
            arrays,
            state,
            devices,
            trained=unfrozen(cfg, [key[4:] for key in arrays if key.startswith("arg:")]),
            metrics=metrics,
            labels=["label"],
            average=self.has_pyramid,  # Parity (DCN fpn/train_end2end.py): the others sum.
        )

    def _graph(self, symbol: mx.sym.Symbol, weights: Checkpoint) -> Graph:
        layers = symbol.get_internals()
        outputs = dict(zip(OUTPUTS, symbol, strict=True))
        if self.cfg.TEST.maps:
            stage5 = [name for name in layers.list_outputs() if name.startswith("res5")]
            offsets = [name for name in stage5 if name.endswith(f"{OFFSETS}_output")]
            outputs |= {name.removesuffix("_output"): layers[name] for name in offsets}
        inner = {}
        if "rfcn_cls_output" in layers.list_outputs():
            inner["class_maps"] = layers["rfcn_cls_output"]
        multiple = self.cfg.network.IMAGE_STRIDE or 1
        sides = [side + -side % multiple for side in self.test_scales[0]]
        return Graph(
            outputs,
            self._fitted(with_test_arrays(weights.arrays), weights.path),
            typical={"data": (1, 3, *sides), "im_info": (1, 3)},
            inner=inner,
        )

    def graph(self, weights: Checkpoint) -> Graph:
        symbol = self.builder.get_symbol(self.cfg, is_train=False)
        symbol = with_plain_proposals(symbol, self.cfg, self.builder.rpn_strides)
        return self._graph(symbol, weights)

    def runner(self, device: mx.Context, weights: Checkpoint, inner: bool = False) -> Runner:
        graph = self._graph(self.builder.get_symbol(self.cfg, is_train=False), weights)
        return self.sample_runner(SymbolRunner.of(graph, device, inner, self.cfg.precision))

    def checkpoint_arrays(self, weights: Arrays) -> Arrays:
        """Add the `_test` arrays, which give box deltas with the normalisation undone."""
        head = self.builder.head
        weight = weights[f"arg:{head.box_layer}_weight"]
        bias = weights[f"arg:{head.box_layer}_bias"]
        coordinates = np.arange(len(bias)) // head.outputs_each % 4
        means, stds = np.array(box_normalisation(self.cfg), np.float32)[:, coordinates]
        return weights | {
            f"arg:{head.box_layer}_weight_test": (weight.T * stds).T,
            f"arg:{head.box_layer}_bias_test": bias * stds + means,
        }
