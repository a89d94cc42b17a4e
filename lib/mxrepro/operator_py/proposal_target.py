"""The `proposal_target` operator: labels and box targets for the head's RoIs."""

import zlib
from collections.abc import Sequence

import mxnet as mx
import numpy as np

from mxrepro.bbox.bbox_transform import bbox_overlaps, bbox_transform
from mxrepro.operator_py.base import NumpyOperator, Shape


@mx.operator.register("proposal_target")
class ProposalTarget(NumpyOperator):
    """Maps (R, 5) RoIs and (G, 5) ground truth, class last, to RoIs with their targets.

    The ground truth joins the RoIs. Foreground comes first, then background, then filler rows
    labelled -1, which no loss reads. Truth rows of class -1 are padding.
    `num_classes` counts box regressors: 2 means one for all object classes.
    """

    inputs = ("rois", "gt_boxes")
    outputs = ("rois_output", "label", "bbox_target", "bbox_weight")

    def configure(
        self,
        num_classes: int,
        batch_rois: int = -1,
        fg_fraction: float = 0.25,
        fg_thresh: float = 0.5,
        bg_thresh: Sequence[float] = (0.0, 0.5),
        means: Sequence[float] = (0, 0, 0, 0),
        stds: Sequence[float] = (1, 1, 1, 1),
        weights: Sequence[float] = (1, 1, 1, 1),
    ) -> None:
        self.regressors = num_classes
        self.batch_rois = batch_rois
        self.fg_fraction = fg_fraction
        self.fg_thresh = fg_thresh
        self.bg_thresh = bg_thresh
        self.means = means
        self.stds = stds
        self.weights = weights

    def shapes(self, rois: Shape, gt_boxes: Shape) -> list[Shape]:
        rows = rois[0] + gt_boxes[0] if self.batch_rois < 0 else self.batch_rois
        return [(rows, 5), (rows,), (rows, 4 * self.regressors), (rows, 4 * self.regressors)]

    def forward(self, rois: np.ndarray, gt_boxes: np.ndarray) -> list[np.ndarray]:
        out_rois, labels, targets, weights = (
            np.zeros(shape, np.float32) for shape in self.shapes(rois.shape, gt_boxes.shape)
        )
        truth = gt_boxes[gt_boxes[:, 4] >= 0]
        boxes = np.vstack([rois[:, 1:], truth[:, :4]])
        overlaps = bbox_overlaps(boxes, truth)
        fg, bg = self._sample(overlaps.max(axis=1, initial=0), boxes)
        chosen = np.concatenate([fg, bg])
        out_rois[: len(chosen), 1:] = boxes[chosen]
        labels[len(chosen) :] = -1
        if len(fg):
            matched = truth[overlaps[fg].argmax(axis=1)]
            labels[: len(fg)] = matched[:, 4]
            regressor = np.minimum(matched[:, 4].astype(int), self.regressors - 1)
            cells = np.arange(len(fg))[:, None], 4 * regressor[:, None] + np.arange(4)
            targets[cells] = (bbox_transform(boxes[fg], matched) - self.means) / self.stds
            weights[cells] = self.weights
        return [out_rois, labels, targets, weights]

    def _sample(self, best: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the foreground and background rows, given each box's best IoU."""
        is_fg = (best >= self.fg_thresh) & (best > 0)
        fg = np.flatnonzero(is_fg)
        bg = np.flatnonzero((best >= self.bg_thresh[0]) & (best < self.bg_thresh[1]) & ~is_fg)
        if self.batch_rois < 0:
            return fg, bg
        # Seeded by the input, so that a resumed run and any device layout draw the same.
        rng = np.random.RandomState(zlib.crc32(boxes.tobytes()))
        fg = rng.permutation(fg)[: round(self.fg_fraction * self.batch_rois)]
        return fg, rng.permutation(bg)[: self.batch_rois - len(fg)]
