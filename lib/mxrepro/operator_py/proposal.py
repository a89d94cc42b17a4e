"""The `proposal` operator: from the RPN's maps to its best boxes."""

from collections.abc import Sequence

import mxnet as mx
import numpy as np

from mxrepro.bbox.bbox_transform import bbox_pred, clip_boxes
from mxrepro.errors import NotFiniteError, OperatorError
from mxrepro.nms.nms import suppress_sorted
from mxrepro.operator_py.base import NumpyOperator, Shape
from mxrepro.rpn.generate_anchor import anchor_grid, generate_anchors


@mx.operator.register("proposal")
class Proposal(NumpyOperator):
    """Maps scores (1, 2A, H, W), deltas (1, 4A, H, W) and `im_info` to (R, 5) RoIs."""

    inputs = ("cls_prob", "bbox_pred", "im_info")

    def configure(
        self,
        feat_stride: int = 16,
        scales: Sequence[float] = (8, 16, 32),
        ratios: Sequence[float] = (0.5, 1, 2),
        output_score: bool = False,
        rpn_pre_nms_top_n: int = 6000,
        rpn_post_nms_top_n: int = 300,
        threshold: float = 0.3,
        rpn_min_size: int = 16,
    ) -> None:
        self.outputs = ("output", "score") if output_score else ("output",)
        self.stride = feat_stride
        self.anchors = generate_anchors(feat_stride, ratios, scales)
        self.before_nms = rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None
        self.count = rpn_post_nms_top_n
        self.threshold = threshold
        self.min_size = rpn_min_size

    def shapes(self, scores: Shape, deltas: Shape, im_info: Shape) -> list[Shape]:
        count = len(self.anchors)
        if tuple(scores[:2]) != (1, 2 * count) or tuple(deltas) != (1, 4 * count, *scores[2:]):
            raise OperatorError(
                f"proposal: {count} anchors need maps of (1, {2 * count}, H, W) and "
                f"(1, {4 * count}, H, W), got {tuple(scores)} and {tuple(deltas)}"
            )
        return [(self.count, 5 if name == "output" else 1) for name in self.outputs]

    def forward(
        self, cls_prob: np.ndarray, deltas: np.ndarray, im_info: np.ndarray
    ) -> list[np.ndarray]:
        if not (np.isfinite(cls_prob).all() and np.isfinite(deltas).all()):
            raise NotFiniteError("the proposal network's output is NaN or infinite")
        # Parity (DCN operator_py/proposal.py): a partial last row or column is not used.
        height, width = (max(int(side / self.stride), 1) for side in im_info[0, :2])
        scores = cls_prob[0, len(self.anchors) :, :height, :width].transpose(1, 2, 0)
        anchors = anchor_grid(self.anchors, scores.shape[0], scores.shape[1], self.stride)
        deltas = deltas[0, :, :height, :width].transpose(1, 2, 0).reshape(-1, 4)
        boxes, scores = clip_boxes(bbox_pred(anchors, deltas), im_info[0]), scores.ravel()

        large = (boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * im_info[0, 2]).all(axis=1)
        # An image thinner than the minimum size still needs some proposals.
        order = np.flatnonzero(large) if large.any() else np.arange(len(boxes))
        order = order[np.argsort(-scores[order], kind="stable")[: self.before_nms]]
        kept = order[suppress_sorted(boxes[order], self.threshold, self.count)]
        kept = np.resize(kept, self.count)  # A short list repeats from its top.
        return [np.pad(boxes[kept], ((0, 0), (1, 0))), scores[kept, None]][: len(self.outputs)]
