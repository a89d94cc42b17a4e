"""The region proposal network (RPN): its layers, its proposals and its two losses."""

import mxnet as mx
from easydict import EasyDict
from mxnet.symbol import Symbol

from mxrepro.operator_py import proposal  # noqa: F401  Importing registers the operator.
from mxrepro.symbols.losses import box_loss, class_loss
from mxrepro.symbols.resnet import FeatureMap, relu


class RPN:
    """Scores and refines A anchors at each cell of `features`.

    The `sparse` variant has the same losses and gradients. It computes them only at the cells that
    hold a labelled anchor, and so takes the inputs that `rpn.rpn.labelled_cells` makes.
    """

    def __init__(self, cfg: EasyDict, features: FeatureMap, sparse: bool = False) -> None:
        self.cfg = cfg
        self.features = features
        self.sparse = sparse
        self._layers = ("rpn_conv_3x3", "rpn_cls_score", "rpn_bbox_pred")
        self._parameters = {
            layer: [mx.sym.var(f"{layer}_weight"), mx.sym.var(f"{layer}_bias")]
            for layer in self._layers
        }
        data = mx.sym.BlockGrad(features.data) if sparse else features.data
        self.scores, self.deltas = self._predict(data, detached=sparse, pad=(1, 1))

    def _predict(self, data: Symbol, detached: bool, **window: object) -> tuple[Symbol, Symbol]:
        """Return the scores (1, 2, A·H, W) and the deltas (1, 4A, H, W).

        `detached` layers pass no gradient to their parameters.
        """
        suffix = "_detached" if detached else ""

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
        return scores.reshape((0, 2, -1, 0)), deltas

    def proposals(self, section: EasyDict) -> Symbol:
        """Return (R, 5) RoIs: 0, then x1, y1, x2, y2. `section` is `cfg.TRAIN` or `cfg.TEST`."""
        network = self.cfg.network
        scores = self.scores
        deltas = self.deltas
        if section is self.cfg.TRAIN:
            scores = mx.sym.BlockGrad(scores)
            deltas = mx.sym.BlockGrad(deltas)
        prob = mx.sym.softmax(scores, axis=1)
        prob = prob.reshape((0, 2 * network.NUM_ANCHORS, -1, 0), name="rpn_cls_prob_reshape")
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
            return mx.sym.contrib.Proposal(feature_stride=self.features.stride, **arguments)
        return mx.sym.Custom(op_type="proposal", feat_stride=self.features.stride, **arguments)

    def losses(self) -> list[Symbol]:
        """Return `rpn_cls_prob` and `rpn_bbox_loss`, for the targets of `assign_anchor`."""
        scores = self.scores
        deltas = self.deltas
        if self.sparse:
            scores, deltas = self._predict(self._patches(), detached=False, stride=(1, 3))
        errors = deltas - mx.sym.var("bbox_target")
        count = self.cfg.TRAIN.RPN_BATCH_SIZE
        return [
            class_loss(scores, mx.sym.var("label"), "rpn_cls_prob", multi_output=True),
            box_loss(errors, mx.sym.var("bbox_weight"), "rpn_bbox_loss", sigma=3, count=count),
        ]

    def _patches(self) -> Symbol:
        """Return the 3×3 neighbourhoods of the N labelled cells side by side, as (1, C, 3, 3N)."""
        # This changes no value. It hands the gradient back in oneDNN's layout; a plain one
        # would be converted again in every unit of the backbone.
        data = mx.sym.Pooling(self.features.data, kernel=(1, 1), pool_type="avg")
        padded = mx.sym.pad(data, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
        cells = padded.reshape((-3, -3)).transpose()
        # The transpose comes last, since a reshape fails on some gradients in oneDNN's layout.
        return mx.sym.take(cells, mx.sym.var("rpn_patches")).transpose((0, 3, 1, 2))
