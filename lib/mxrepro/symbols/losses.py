"""The losses of a two-stage detector, and the targets of its head."""

from typing import NamedTuple

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.operator_py import (  # noqa: F401  Importing registers each operator.
    box_annotator_ohem,
    proposal_target,
)


def class_loss(scores: Symbol, labels: Symbol, name: str, multi_output: bool = False) -> Symbol:
    """Return probabilities, whose gradient is that of the mean cross-entropy of labels >= 0."""
    return mx.sym.SoftmaxOutput(
        scores,
        labels,
        name=name,
        multi_output=multi_output,
        normalization="valid",
        use_ignore=True,
        ignore_label=-1,
    )


def box_loss(errors: Symbol, weights: Symbol, name: str, sigma: float, count: int) -> Symbol:
    """Return the weighted smooth L1 loss of each delta. Its gradient is divided by `count`."""
    losses = weights * mx.sym.smooth_l1(errors, scalar=sigma)
    return mx.sym.MakeLoss(losses, name=name, grad_scale=1 / count)


def num_regressors(cfg: EasyDict) -> int:
    """Return K, the boxes predicted for each RoI. The first, the background's, is never used."""
    return 2 if cfg.CLASS_AGNOSTIC else cfg.dataset.NUM_CLASSES


def box_normalisation(cfg: EasyDict) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the means and standard deviations by which the head's box targets are normalised."""
    if cfg.TRAIN.BBOX_NORMALIZATION_PRECOMPUTED:
        return tuple(cfg.TRAIN.BBOX_MEANS), tuple(cfg.TRAIN.BBOX_STDS)
    return (0.0,) * 4, (1.0,) * 4


class SampledRoIs(NamedTuple):
    """`rois` is (R, 5) and `labels` (R,). The box `targets` and their `weights` are (R, 4K)."""

    rois: Symbol
    labels: Symbol
    targets: Symbol
    weights: Symbol


def sample_rois(cfg: EasyDict, proposals: Symbol) -> SampledRoIs:
    """Choose the RoIs that the head trains on, among the proposals and the input `gt_boxes`."""
    train = cfg.TRAIN
    means, stds = box_normalisation(cfg)
    outputs = mx.sym.Custom(
        rois=proposals,
        gt_boxes=mx.sym.var("gt_boxes").reshape((-1, 5)),
        name="proposal_target",
        op_type="proposal_target",
        num_classes=num_regressors(cfg),
        batch_rois=train.BATCH_ROIS,
        fg_fraction=train.FG_FRACTION,
        fg_thresh=train.FG_THRESH,
        bg_thresh=(train.BG_THRESH_LO, train.BG_THRESH_HI),
        means=means,
        stds=stds,
        weights=tuple(train.BBOX_WEIGHTS),
    )
    return SampledRoIs(*outputs)


def head_losses(cfg: EasyDict, scores: Symbol, deltas: Symbol, sample: SampledRoIs) -> list[Symbol]:
    """Return the probabilities (1, R, C), the box losses (1, R, 4K) and the labels (1, R)."""
    train = cfg.TRAIN
    labels = sample.labels
    weights = sample.weights
    count = train.BATCH_ROIS if train.BATCH_ROIS > 0 else train.RPN_POST_NMS_TOP_N
    if train.ENABLE_OHEM:
        count = train.BATCH_ROIS_OHEM
        inputs = mx.sym.BlockGrad(scores), mx.sym.BlockGrad(deltas), labels, sample.targets, weights
        labels, weights = mx.sym.Custom(
            *inputs, name="ohem", op_type="BoxAnnotatorOHEM", roi_per_img=count
        )
    prob = class_loss(scores, labels, "cls_prob")
    boxes = box_loss(deltas - sample.targets, weights, "bbox_loss", sigma=1, count=count)
    return [
        prob.expand_dims(0, name="cls_prob_reshape"),
        boxes.expand_dims(0, name="bbox_loss_reshape"),
        mx.sym.BlockGrad(labels.expand_dims(0), name="blockgrad0"),
    ]
