"""The `proposal` and `pyramid_proposal` operators: from the RPN's maps to its best boxes."""

from collections.abc import Sequence
from itertools import repeat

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

    inputs: tuple[str, ...] = ("cls_prob", "bbox_pred", "im_info")

    def configure(
        self,
        feat_stride: int | Sequence[int] = 16,
        scales: Sequence[float] = (8, 16, 32),
        ratios: Sequence[float] = (0.5, 1, 2),
        output_score: bool = False,
        rpn_pre_nms_top_n: int = 6000,
        rpn_post_nms_top_n: int = 300,
        threshold: float = 0.3,
        rpn_min_size: int = 16,
    ) -> None:
        self.outputs = ("output", "score") if output_score else ("output",)
        self.strides = [feat_stride] if isinstance(feat_stride, int) else feat_stride
        self.anchors = [generate_anchors(stride, ratios, scales) for stride in self.strides]
        self.before_nms = rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None
        self.count = rpn_post_nms_top_n
        self.threshold = threshold
        self.min_size = rpn_min_size

    def shapes(self, *inputs: Shape) -> list[Shape]:
        count = len(self.anchors[0])
        for scores, deltas in zip(inputs[:-1:2], inputs[1::2], strict=True):
            if tuple(scores[:2]) != (1, 2 * count) or tuple(deltas) != (1, 4 * count, *scores[2:]):
                raise OperatorError(
                    f"proposal: {count} anchors need maps of (1, {2 * count}, H, W) and "
                    f"(1, {4 * count}, H, W), got {tuple(scores)} and {tuple(deltas)}"
                )
        return [(self.count, 5 if name == "output" else 1) for name in self.outputs]

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        *maps, (im_info,) = inputs
        if not all(np.isfinite(one).all() for one in maps):
            raise NotFiniteError("the proposal network's output is NaN or infinite")
        levels = map(
            _anchor_rows, maps[::2], maps[1::2], self.anchors, self.strides, repeat(im_info)
        )
        anchors, scores, deltas = map(np.concatenate, zip(*levels, strict=True))
        if self.min_size == 0 and self.before_nms and self.before_nms < len(scores):
            # No box will be too small, so only the best need decoding.
            best = scores >= np.partition(scores, -self.before_nms)[-self.before_nms]
            anchors = anchors[best]
            scores = scores[best]
            deltas = deltas[best]
        boxes = clip_boxes(bbox_pred(anchors, deltas), im_info)

        large = (boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * im_info[2]).all(axis=1)
        # An image thinner than the minimum size still needs some proposals.
        order = np.flatnonzero(large) if large.any() else np.arange(len(boxes))
        order = order[np.argsort(-scores[order], kind="stable")[: self.before_nms]]
        kept = order[suppress_sorted(boxes[order], self.threshold, self.count)]
        kept = np.resize(kept, self.count)  # A short list repeats from its top.
        return [np.pad(boxes[kept], ((0, 0), (1, 0))), scores[kept, None]][: len(self.outputs)]


@mx.operator.register("pyramid_proposal")
class PyramidProposal(Proposal):
    """`proposal` with scores and deltas for each of `feat_stride`. All levels compete as one."""

    def list_arguments(self) -> list[str]:
        names = ("rpn_cls_prob", "rpn_bbox_pred")
        return [*(f"{name}_stride{stride}" for stride in self.strides for name in names), "im_info"]


def _anchor_rows(
    cls_prob: np.ndarray, deltas: np.ndarray, anchors: np.ndarray, stride: int, im_info: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one level's (N, 4) anchors, (N,) object scores and (N, 4) deltas."""
    # Parity (DCN operator_py/proposal.py): a partial last row or column is not used.
    height, width = (max(int(side / stride), 1) for side in im_info[:2])
    scores = cls_prob[0, len(anchors) :, :height, :width].transpose(1, 2, 0)
    deltas = deltas[0, :, :height, :width].transpose(1, 2, 0).reshape(-1, 4)
    return anchor_grid(anchors, scores.shape[0], scores.shape[1], stride), scores.ravel(), deltas
