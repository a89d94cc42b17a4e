"""The `BoxAnnotatorOHEM` operator: online hard example mining."""

import mxnet as mx
import numpy as np

from mxrepro.operator_py.base import NumpyOperator, Shape


@mx.operator.register("BoxAnnotatorOHEM")
class BoxAnnotatorOHEM(NumpyOperator):
    """Keeps the `roi_per_img` RoIs of highest loss; the rest get label -1 and no box weight."""

    inputs = ("cls_score", "bbox_pred", "labels", "bbox_targets", "bbox_weights")
    outputs = ("labels_ohem", "bbox_weights_ohem")

    def configure(self, roi_per_img: int) -> None:
        self.count = roi_per_img

    def shapes(self, *inputs: Shape) -> list[Shape]:
        return [inputs[2], inputs[4]]

    def forward(
        self,
        scores: np.ndarray,
        deltas: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
    ) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # The trainer reports a loss that is not finite.
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            right = odds[np.arange(len(labels)), labels.astype(int)] / odds.sum(axis=1)
            error = np.abs(deltas - targets)
            box_loss = weights * np.where(error < 1, error**2 / 2, error - 0.5)
            loss = box_loss.sum(axis=1) - np.log(right + 1e-14)
        easy = np.argsort(np.where(labels < 0, np.inf, -loss), kind="stable")[self.count :]
        labels = labels.copy()
        weights = weights.copy()
        labels[easy] = -1
        weights[easy] = 0
        return [labels, weights]
