"""The region proposal network (RPN): its layers, its proposals and its two losses."""

from collections.abc import Sequence
from typing import NamedTuple

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.operator_py import proposal  # noqa: F401  Importing registers the operators.
from mxrepro.symbols.losses import box_loss, class_loss
from mxrepro.symbols.resnet import FeatureMap, relu


class _Maps(NamedTuple):
    """`scores` is (1, 2, A·H, W), background first, and `deltas` (1, 4A, H, W)."""

    scores: Symbol
    deltas: Symbol


class RPN:
    """Scores and refines A anchors at each cell of `levels`, with one set of weights for all.

    `hidden_layer` is the name of its 3×3 convolution. The `sparse` variant has the same losses and
    gradients. It computes them only at the cells that hold a labelled anchor, and so takes the
    inputs that `rpn.rpn.labelled_cells` makes.
    """

    def __init__(
        self, cfg: EasyDict, levels: Sequence[FeatureMap], hidden_layer: str, sparse: bool = False
    ) -> None:
        self.cfg = cfg
        self.levels = levels
        self.sparse = sparse
        self._layers = (hidden_layer, "rpn_cls_score", "rpn_bbox_pred")
        self._parameters = {
            layer: [mx.sym.var(f"{layer}_weight"), mx.sym.var(f"{layer}_bias")]
            for layer in self._layers
        }
        self._suffixes = [f"_stride{level.stride}" if len(levels) > 1 else "" for level in levels]
        self._maps = [
            self._predict(level.data, suffix, detached=sparse, pad=(1, 1))
            for level, suffix in zip(levels, self._suffixes, strict=True)
        ]

    def _predict(self, data: Symbol, suffix: str, detached: bool, **window: object) -> _Maps:
        """`detached` layers pass no gradient to their input or their parameters."""
        if detached:
            data = mx.sym.BlockGrad(data)
            suffix += "_detached"

        def conv(data: Symbol, layer: str, **options: object) -> Symbol:
            parameters = self._parameters[layer]
            if detached:
                parameters = [mx.sym.BlockGrad(parameter) for parameter in parameters]
            return mx.sym.Convolution(data, *parameters, name=layer + suffix, **options)

        network = self.cfg.network
        hidden_layer, score_layer, box_layer = self._layers
        hidden = conv(data, hidden_layer, num_filter=network.RPN_CHANNELS, kernel=(3, 3), **window)
        hidden = relu(hidden, f"rpn{suffix}")
        scores = conv(hidden, score_layer, num_filter=2 * network.NUM_ANCHORS, kernel=(1, 1))
        deltas = conv(hidden, box_layer, num_filter=4 * network.NUM_ANCHORS, kernel=(1, 1))
        return _Maps(scores.reshape((0, 2, -1, 0)), deltas)

    def proposals(self, section: EasyDict) -> Symbol:
        """Return (R, 5) RoIs: 0, then x1, y1, x2, y2. `section` is `cfg.TRAIN` or `cfg.TEST`."""
        network = self.cfg.network
        inputs = []
        for maps, suffix in zip(self._maps, self._suffixes, strict=True):
            scores, deltas = map(mx.sym.BlockGrad, maps) if section is self.cfg.TRAIN else maps
            shape = (0, 2 * network.NUM_ANCHORS, -1, 0)
            prob = mx.sym.softmax(scores, axis=1).reshape(
                shape, name=f"rpn_cls_prob_reshape{suffix}"
            )
            inputs += [prob, deltas]
        inputs.append(mx.sym.var("im_info"))
        options = {
            "name": "rois",
            "scales": tuple(network.ANCHOR_SCALES),
            "ratios": tuple(network.ANCHOR_RATIOS),
            "rpn_pre_nms_top_n": section.RPN_PRE_NMS_TOP_N,
            "rpn_post_nms_top_n": section.RPN_POST_NMS_TOP_N,
            "threshold": section.RPN_NMS_THRESH,
            "rpn_min_size": section.RPN_MIN_SIZE,
        }
        strides = tuple(level.stride for level in self.levels)
        if len(strides) > 1:
            return mx.sym.Custom(
                *inputs, op_type="pyramid_proposal", feat_stride=strides, **options
            )
        if section.CXX_PROPOSAL:
            return mx.sym.contrib.Proposal(*inputs, feature_stride=strides[0], **options)
        return mx.sym.Custom(*inputs, op_type="proposal", feat_stride=strides[0], **options)

    def losses(self) -> list[Symbol]:
        """Return `rpn_cls_prob` and `rpn_bbox_loss`, for the targets of `assign_anchor`."""
        if self.sparse:
            scores, deltas = self._predict(self._patches(), "", detached=False, stride=(1, 3))
        elif len(self.levels) == 1:
            scores, deltas = self._maps[0]
        else:
            scores = mx.sym.concat(*(one.scores.reshape((0, 0, -1)) for one in self._maps), dim=2)
            deltas = mx.sym.concat(*(one.deltas.reshape((0, 0, -1)) for one in self._maps), dim=2)
        errors = deltas - mx.sym.var("bbox_target")
        count = self.cfg.TRAIN.RPN_BATCH_SIZE
        return [
            class_loss(scores, mx.sym.var("label"), "rpn_cls_prob", multi_output=True),
            box_loss(errors, mx.sym.var("bbox_weight"), "rpn_bbox_loss", sigma=3, count=count),
        ]

    def _patches(self) -> Symbol:
        """Return the 3×3 neighbourhoods of the N labelled cells side by side, as (1, C, 3, 3N)."""
        tables = []
        for level in self.levels:
            # This changes no value. It hands the gradient back in oneDNN's layout; a plain one
            # would be converted again in every unit of the backbone.
            data = mx.sym.Pooling(level.data, kernel=(1, 1), pool_type="avg")
            padded = mx.sym.pad(data, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
            tables.append(padded.reshape((-3, -3)).transpose())
        cells = mx.sym.concat(*tables, dim=0) if len(tables) > 1 else tables[0]
        # The transpose comes last, since a reshape fails on some gradients in oneDNN's layout.
        return mx.sym.take(cells, mx.sym.var("rpn_patches")).transpose((0, 3, 1, 2))
