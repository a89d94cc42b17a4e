"""What R-FCN puts on a trunk: the RPN, the head, and their losses."""

from functools import partial

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.operator_py import (  # noqa: F401  Importing registers each operator.
    box_annotator_ohem,
    proposal,
    proposal_target,
    psroi_pooling,
)
from mxrepro.symbols.deformable import deformable_pooling
from mxrepro.symbols.layout import BINS, STRIDE
from mxrepro.symbols.plain_proposal import plain_proposals
from mxrepro.symbols.resnet import relu

_LAYERS = (
    "rpn_conv_3x3",
    "rpn_cls_score",
    "rpn_bbox_pred",
    "conv_new_1",
    "rfcn_cls",
    "rfcn_bbox",
    "rfcn_cls_offset_t",
    "rfcn_bbox_offset_t",
)


def num_regressors(cfg: EasyDict) -> int:
    """Return the boxes predicted for each RoI. The first, the background's, is never used."""
    return 2 if cfg.CLASS_AGNOSTIC else cfg.dataset.NUM_CLASSES


def box_normalisation(cfg: EasyDict) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the means and stds by which the head's box targets are normalised."""
    if cfg.TRAIN.BBOX_NORMALIZATION_PRECOMPUTED:
        return tuple(cfg.TRAIN.BBOX_MEANS), tuple(cfg.TRAIN.BBOX_STDS)
    return (0.0,) * 4, (1.0,) * 4


class Parts:
    """Builds the parts of one graph, which share their parameters by name."""

    def __init__(self, cfg: EasyDict, builtin: bool, deformable: bool) -> None:
        self.cfg, self.builtin, self.deformable = cfg, builtin, deformable
        rates = {"conv_new_1": 3.0}
        rates |= dict.fromkeys(("rfcn_cls", "rfcn_bbox"), cfg.TRAIN.HEAD_LR_MULT)
        self.params = {
            layer: [
                mx.sym.var(f"{layer}_{kind}", lr_mult=rates.get(layer, 1.0))
                for kind in ("weight", "bias")
            ]
            for layer in _LAYERS
        }

    def conv(
        self, data: Symbol, layer: str, width: int, kernel: int = 1, copy: bool = False
    ) -> Symbol:
        """Apply a new layer. A `copy` passes no gradient to its parameters."""
        params = [mx.sym.BlockGrad(p) if copy else p for p in self.params[layer]]
        return mx.sym.Convolution(
            data,
            *params,
            name=layer + "_dense" * copy,
            num_filter=width,
            kernel=(kernel, kernel),
            pad=(kernel // 2,) * 2,
        )

    def rpn(self, conv4: Symbol, copy: bool = False) -> tuple[Symbol, Symbol]:
        """Return the scores (1, 2, A·H, W) and deltas (1, 4A, H, W) of every anchor."""
        hidden = self.conv(conv4, "rpn_conv_3x3", self.cfg.network.RPN_CHANNELS, 3, copy)
        return self._rpn_outputs(relu(hidden, "rpn" + "_dense" * copy), copy)

    def rpn_at_patches(self, conv4: Symbol) -> tuple[Symbol, Symbol]:
        """Return `rpn` for the N cells of the input `rpn_patches` alone, as a 1×N map."""
        width = self.cfg.network.RPN_CHANNELS
        # This changes no value. It hands the gradient back in oneDNN's layout; a plain one
        # would be converted again in every unit of the trunk.
        conv4 = mx.sym.Pooling(conv4, kernel=(1, 1), pool_type="avg")
        padded = mx.sym.pad(conv4, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
        cells = padded.reshape((-3, -3)).transpose()
        # The transpose comes last: a reshape fails on some gradients in oneDNN's layout.
        patches = mx.sym.take(cells, mx.sym.var("rpn_patches")).transpose((0, 3, 1, 2))
        hidden = mx.sym.Convolution(
            patches,
            *self.params["rpn_conv_3x3"],
            name="rpn_conv_3x3",
            num_filter=width,
            kernel=(3, 3),
            stride=(1, 3),
        )
        return self._rpn_outputs(relu(hidden, "rpn"))

    def _rpn_outputs(self, hidden: Symbol, copy: bool = False) -> tuple[Symbol, Symbol]:
        anchors = self.cfg.network.NUM_ANCHORS
        scores = self.conv(hidden, "rpn_cls_score", 2 * anchors, copy=copy)
        deltas = self.conv(hidden, "rpn_bbox_pred", 4 * anchors, copy=copy)
        return scores.reshape((0, 2, -1, 0)), deltas

    def proposals(
        self, scores: Symbol, deltas: Symbol, section: EasyDict, plain: bool = False
    ) -> Symbol:
        network = self.cfg.network
        prob = mx.sym.softmax(scores, axis=1)
        prob = prob.reshape((0, 2 * network.NUM_ANCHORS, -1, 0), name="rpn_cls_prob_reshape")
        if plain:
            return plain_proposals(prob, deltas, network, section)
        arguments = {
            "cls_prob": prob,
            "bbox_pred": deltas,
            "im_info": mx.sym.var("im_info"),
            "name": "rois",
            "scales": tuple(network.ANCHOR_SCALES),
            "ratios": tuple(network.ANCHOR_RATIOS),
            "rpn_pre_nms_top_n": section.RPN_PRE_NMS_TOP_N,
            "rpn_post_nms_top_n": section.RPN_POST_NMS_TOP_N,
            "threshold": section.RPN_NMS_THRESH,
            "rpn_min_size": section.RPN_MIN_SIZE,
        }
        if section.CXX_PROPOSAL:
            return mx.sym.contrib.Proposal(feature_stride=STRIDE, **arguments)
        return mx.sym.Custom(op_type="proposal", feat_stride=STRIDE, **arguments)

    def head(self, conv5: Symbol, rois: Symbol) -> tuple[Symbol, Symbol]:
        """Return each RoI's class scores (R, C) and box deltas (R, 4K)."""
        hidden = relu(self.conv(conv5, "conv_new_1", self.cfg.network.HEAD_CHANNELS), "conv_new_1")
        return (
            self._vote(hidden, rois, "rfcn_cls", self.cfg.dataset.NUM_CLASSES, "cls_score"),
            self._vote(hidden, rois, "rfcn_bbox", 4 * num_regressors(self.cfg), "bbox_pred"),
        )

    def _vote(self, hidden: Symbol, rois: Symbol, layer: str, outputs: int, name: str) -> Symbol:
        maps, pooled = self.conv(hidden, layer, BINS * BINS * outputs), f"{layer}_pooled"
        sizes = {
            "spatial_scale": 1 / STRIDE,
            "output_dim": outputs,
            "pooled_size": BINS,
            "group_size": BINS,
        }
        if self.deformable:
            # Each class has its own offsets. A box's coordinates share theirs, as all boxes do
            # if they are class-agnostic.
            shared = layer == "rfcn_bbox" and self.cfg.CLASS_AGNOSTIC
            sides = 2 if shared else 2 * self.cfg.dataset.NUM_CLASSES
            pool = partial(deformable_pooling, bins=BINS, scale=1 / STRIDE, builtin=self.builtin)
            moves = self.conv(hidden, f"{layer}_offset_t", BINS * BINS * sides)
            moves = pool(moves, rois, name=f"{layer}_offset", outputs=sides)
            bins = pool(maps, rois, moves, name=pooled, outputs=outputs)
        elif self.builtin:
            bins = mx.sym.contrib.PSROIPooling(maps, rois, name=pooled, **sizes)
        else:
            bins = mx.sym.Custom(maps, rois, name=pooled, op_type="psroi_pooling", **sizes)[0]
        return mx.sym.mean(bins, axis=(2, 3), name=name)

    def rpn_losses(self, scores: Symbol, deltas: Symbol) -> list[Symbol]:
        prob = _class_loss(scores, mx.sym.var("label"), "rpn_cls_prob", multi_output=True)
        error = mx.sym.smooth_l1(deltas - mx.sym.var("bbox_target"), scalar=3.0)
        box_loss = mx.sym.MakeLoss(
            mx.sym.var("bbox_weight") * error,
            name="rpn_bbox_loss",
            grad_scale=1 / self.cfg.TRAIN.RPN_BATCH_SIZE,
        )
        return [prob, box_loss]

    def head_losses(self, conv5: Symbol, proposals: Symbol) -> list[Symbol]:
        train = self.cfg.TRAIN
        means, stds = box_normalisation(self.cfg)
        rois, labels, targets, weights = mx.sym.Custom(
            rois=proposals,
            gt_boxes=mx.sym.var("gt_boxes").reshape((-1, 5)),
            name="proposal_target",
            op_type="proposal_target",
            num_classes=num_regressors(self.cfg),
            batch_rois=train.BATCH_ROIS,
            fg_fraction=train.FG_FRACTION,
            fg_thresh=train.FG_THRESH,
            bg_thresh=(train.BG_THRESH_LO, train.BG_THRESH_HI),
            means=means,
            stds=stds,
            weights=tuple(train.BBOX_WEIGHTS),
        )
        scores, deltas = self.head(conv5, rois)
        divisor = train.BATCH_ROIS if train.BATCH_ROIS > 0 else train.RPN_POST_NMS_TOP_N
        if train.ENABLE_OHEM:
            divisor = train.BATCH_ROIS_OHEM
            labels, weights = mx.sym.Custom(
                *map(mx.sym.BlockGrad, (scores, deltas)),
                labels,
                targets,
                weights,
                name="ohem",
                op_type="BoxAnnotatorOHEM",
                roi_per_img=train.BATCH_ROIS_OHEM,
            )
        box_loss = mx.sym.MakeLoss(
            weights * mx.sym.smooth_l1(deltas - targets, scalar=1.0),
            name="bbox_loss",
            grad_scale=1 / divisor,
        )
        return [
            _class_loss(scores, labels, "cls_prob").expand_dims(0, name="cls_prob_reshape"),
            box_loss.expand_dims(0, name="bbox_loss_reshape"),
            mx.sym.BlockGrad(labels.expand_dims(0), name="blockgrad0"),
        ]


def _class_loss(scores: Symbol, labels: Symbol, name: str, multi_output: bool = False) -> Symbol:
    """Return probabilities whose gradient is that of the mean cross-entropy of labels >= 0."""
    return mx.sym.SoftmaxOutput(
        scores,
        labels,
        name=name,
        multi_output=multi_output,
        normalization="valid",
        use_ignore=True,
        ignore_label=-1,
    )
