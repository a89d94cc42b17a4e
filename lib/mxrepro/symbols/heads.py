"""The second stage of a detector: from features and RoIs to class scores and box deltas."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.operator_py.deformable_psroi_pooling import SAMPLES, TRANS_STD
from mxrepro.symbols.fpn import rois_by_level
from mxrepro.symbols.losses import num_regressors
from mxrepro.symbols.resnet import FeatureMap, relu

BINS = 7


class Head(ABC):
    """`class_layer` and `box_layer` have `outputs_each` rows of weights for each score or delta.

    `per_class_layers` have rows for each class, and `per_box_layers` for each of the K boxes.
    """

    class_layer: str
    box_layer: str
    outputs_each: int
    hidden_layers: tuple[str, ...]
    per_class_layers: tuple[str, ...]
    per_box_layers: tuple[str, ...]

    def __init__(self, cfg: EasyDict, deformable: bool) -> None:
        self.cfg = cfg
        self.deformable = deformable

    @abstractmethod
    def __call__(self, levels: Sequence[FeatureMap], rois: Symbol) -> tuple[Symbol, Symbol]:
        """Return the class scores (R, C) and the box deltas (R, 4K) of (R, 5) RoIs."""


def deformable_pooling(
    features: FeatureMap,
    rois: Symbol,
    offsets: Symbol | None,
    name: str,
    outputs: int,
    groups: int = BINS,
) -> Symbol:
    """Pool each RoI to (outputs, 7, 7) by bilinear samples, in bins that `offsets` move.

    With 7 `groups` each bin has its own channels, and with 1 all bins read the same.
    """
    return mx.sym.contrib.DeformablePSROIPooling(
        data=features.data,
        rois=rois,
        trans=offsets,
        no_trans=offsets is None,
        name=name,
        spatial_scale=1 / features.stride,
        output_dim=outputs,
        pooled_size=BINS,
        group_size=groups,
        part_size=BINS,
        sample_per_part=SAMPLES,
        trans_std=TRANS_STD,
    )


def _conv_1x1(data: Symbol, name: str, width: int, lr_mult: float = 1) -> Symbol:
    weight = mx.sym.var(f"{name}_weight", lr_mult=lr_mult)
    bias = mx.sym.var(f"{name}_bias", lr_mult=lr_mult)
    return mx.sym.Convolution(data, weight, bias, name=name, num_filter=width, kernel=(1, 1))


class PositionSensitiveHead(Head):
    """R-FCN's head. Each of a RoI's 7×7 bins is pooled from its own score map, and they vote."""

    class_layer = "rfcn_cls"
    box_layer = "rfcn_bbox"
    outputs_each = BINS * BINS
    hidden_layers = ("conv_new_1",)
    per_class_layers = ("rfcn_cls", "rfcn_cls_offset_t")
    per_box_layers = ("rfcn_bbox", "rfcn_bbox_offset_t")

    def __call__(self, levels: Sequence[FeatureMap], rois: Symbol) -> tuple[Symbol, Symbol]:
        (features,) = levels
        classes = self.cfg.dataset.NUM_CLASSES
        conv = _conv_1x1(features.data, "conv_new_1", self.cfg.network.HEAD_CHANNELS, lr_mult=3)
        hidden = features._replace(data=relu(conv, "conv_new_1"))
        class_bins = self._pool(hidden, rois, self.class_layer, classes, offset_sets=classes)
        # A box's four deltas share their offsets, as all boxes do if they are class-agnostic.
        box_sets = 1 if self.cfg.CLASS_AGNOSTIC else classes
        box_bins = self._pool(hidden, rois, self.box_layer, 4 * num_regressors(self.cfg), box_sets)
        scores = mx.sym.mean(class_bins, axis=(2, 3), name="cls_score")
        deltas = mx.sym.mean(box_bins, axis=(2, 3), name="bbox_pred")
        return scores, deltas

    def _pool(
        self, hidden: FeatureMap, rois: Symbol, layer: str, outputs: int, offset_sets: int
    ) -> Symbol:
        """Make the score maps of `layer`, and pool each RoI from them to (outputs, 7, 7)."""
        maps = _conv_1x1(hidden.data, layer, BINS * BINS * outputs, self.cfg.TRAIN.HEAD_LR_MULT)
        if not self.deformable:
            return mx.sym.contrib.PSROIPooling(
                maps,
                rois,
                name=f"{layer}_pooled",
                spatial_scale=1 / hidden.stride,
                output_dim=outputs,
                pooled_size=BINS,
                group_size=BINS,
            )
        offset_maps = _conv_1x1(hidden.data, f"{layer}_offset_t", BINS * BINS * 2 * offset_sets)
        offsets = deformable_pooling(
            hidden._replace(data=offset_maps), rois, None, f"{layer}_offset", 2 * offset_sets
        )
        return deformable_pooling(
            hidden._replace(data=maps), rois, offsets, f"{layer}_pooled", outputs
        )


def _dense(data: Symbol, name: str, width: int, lr_mult: float = 1) -> Symbol:
    weight = mx.sym.var(f"{name}_weight", lr_mult=lr_mult)
    bias = mx.sym.var(f"{name}_bias", lr_mult=lr_mult)
    return mx.sym.FullyConnected(data, weight, bias, name=name, num_hidden=width)


class PyramidHead(Head):
    """Pools each RoI from its level to 7×7, and classifies it with two dense layers."""

    class_layer = "cls_score"
    box_layer = "bbox_pred"
    outputs_each = 1
    hidden_layers: tuple[str, ...] = ("fc_new_1", "fc_new_2")
    per_class_layers = ("cls_score",)
    per_box_layers = ("bbox_pred",)
    offset_layers: tuple[str, ...] = ("offset_p2", "offset_p3", "offset_p4", "offset_p5")

    def __call__(self, levels: Sequence[FeatureMap], rois: Symbol) -> tuple[Symbol, Symbol]:
        cfg = self.cfg
        parts = map(self._pool, levels, rois_by_level(rois, levels), self.offset_layers)
        hidden = mx.sym.add_n(*parts, name="pooled").flatten()
        for layer in ("fc_new_1", "fc_new_2"):
            hidden = relu(_dense(hidden, layer, cfg.network.HEAD_CHANNELS), layer)
        scores = _dense(hidden, "cls_score", cfg.dataset.NUM_CLASSES, cfg.TRAIN.HEAD_LR_MULT)
        deltas = _dense(hidden, "bbox_pred", 4 * num_regressors(cfg), cfg.TRAIN.HEAD_LR_MULT)
        return scores, deltas

    def _pool(self, features: FeatureMap, rois: Symbol, offset_layer: str) -> Symbol:
        name = f"pooled_stride{features.stride}"
        if not self.deformable:
            scale = 1 / features.stride
            return mx.sym.ROIPooling(
                features.data, rois, name=name, pooled_size=(BINS, BINS), spatial_scale=scale
            )
        channels = self.cfg.network.ROI_CHANNELS
        fixed = deformable_pooling(features, rois, None, f"{name}_fixed", channels, groups=1)
        offsets = _dense(fixed.flatten(), offset_layer, 2 * BINS * BINS, lr_mult=0.01)
        offsets = offsets.reshape((-1, 2, BINS, BINS))
        return deformable_pooling(features, rois, offsets, name, channels, groups=1)


class FasterRCNNHead(PyramidHead):
    """The same head on one level: stage 5, narrowed by `conv_new_1`."""

    hidden_layers = ("conv_new_1", "fc_new_1", "fc_new_2")
    offset_layers = ("offset",)

    def __call__(self, levels: Sequence[FeatureMap], rois: Symbol) -> tuple[Symbol, Symbol]:
        (features,) = levels
        conv = _conv_1x1(features.data, "conv_new_1", self.cfg.network.ROI_CHANNELS)
        return super().__call__([features._replace(data=relu(conv, "conv_new_1"))], rois)
