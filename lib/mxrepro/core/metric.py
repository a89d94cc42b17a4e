"""R-FCN's six training metrics, and FPN's two further ones. They need only MXNet and NumPy.

`update(labels, preds)` takes the lists that `get_rpn_names` and `get_rcnn_names` describe.
Each value is `sum_metric / num_inst`, over the anchors or RoIs whose label is not -1.
"""

from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

NDArrays = Sequence[mx.nd.NDArray]


def get_rpn_names() -> tuple[list[str], list[str]]:
    """Return the names of `preds` and of `labels`, in order, for the RPN's metrics."""
    return ["rpn_cls_prob", "rpn_bbox_loss"], ["rpn_label", "rpn_bbox_target", "rpn_bbox_weight"]


def get_rcnn_names(cfg: Any) -> tuple[list[str], list[str]]:
    """Return the names of `preds` and of `labels`, in order, for the head's metrics."""
    preds = ["rcnn_cls_prob", "rcnn_bbox_loss"]
    if cfg.TRAIN.END2END or cfg.TRAIN.ENABLE_OHEM:
        preds.append("rcnn_label")
    if cfg.TRAIN.END2END:
        rpn_preds, rpn_labels = get_rpn_names()
        return rpn_preds + preds, rpn_labels
    return preds, ["rcnn_label", "rcnn_bbox_target", "rcnn_bbox_weight"]


class _StageMetric(mx.metric.EvalMetric):
    """A mean over the labelled anchors (`stage` rpn) or RoIs (`stage` rcnn)."""

    def __init__(self, name: str, stage: str, names: tuple[list[str], list[str]]) -> None:
        super().__init__(name, has_global_stats=True)
        self.stage = stage
        self.pred, self.label = names

    def update(self, labels: NDArrays, preds: NDArrays) -> None:
        arrays = dict(zip(self.label, labels or (), strict=False))
        arrays.update(zip(self.pred, preds, strict=False))
        truth = arrays[f"{self.stage}_label"].asnumpy().astype(int).ravel()
        total = float(self._total(arrays, truth))
        count = self._count(truth)
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _count(self, truth: np.ndarray) -> int:
        return int((truth != -1).sum())

    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        raise NotImplementedError

    def _labelled(
        self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, C) probabilities and (N,) classes of what has a label."""
        prob = arrays[f"{self.stage}_cls_prob"].asnumpy()
        if self.stage == "rpn":
            prob = np.moveaxis(prob, 1, -1)
        return prob.reshape(-1, prob.shape[-1])[truth != -1], truth[truth != -1]


class _Accuracy(_StageMetric):
    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        prob, classes = self._labelled(arrays, truth)
        return (prob.argmax(axis=1) == classes).sum()


class _LogLoss(_StageMetric):
    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        prob, classes = self._labelled(arrays, truth)
        return -np.log(prob[np.arange(len(classes)), classes] + 1e-14).sum()


class _L1Loss(_StageMetric):
    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        return arrays[f"{self.stage}_bbox_loss"].asnumpy().sum()


class RPNAccMetric(_Accuracy):
    """The share of labelled anchors whose likelier class is right."""

    def __init__(self) -> None:
        super().__init__("RPNAcc", "rpn", get_rpn_names())


class RPNLogLossMetric(_LogLoss):
    """The cross-entropy of a labelled anchor."""

    def __init__(self) -> None:
        super().__init__("RPNLogLoss", "rpn", get_rpn_names())


class RPNL1LossMetric(_L1Loss):
    """The box loss for each labelled anchor, negatives included."""

    def __init__(self) -> None:
        super().__init__("RPNL1Loss", "rpn", get_rpn_names())


class RCNNAccMetric(_Accuracy):
    """The share of labelled RoIs whose likeliest class is right."""

    def __init__(self, cfg: Any) -> None:
        super().__init__("RCNNAcc", "rcnn", get_rcnn_names(cfg))


class RCNNLogLossMetric(_LogLoss):
    """The cross-entropy of a labelled RoI."""

    def __init__(self, cfg: Any) -> None:
        super().__init__("RCNNLogLoss", "rcnn", get_rcnn_names(cfg))


class RCNNL1LossMetric(_L1Loss):
    """The box loss for each labelled RoI, background included."""

    def __init__(self, cfg: Any) -> None:
        super().__init__("RCNNL1Loss", "rcnn", get_rcnn_names(cfg))


class RPNFGFraction(_StageMetric):
    """The share of labelled RoIs that are foreground."""

    def __init__(self, cfg: Any) -> None:
        super().__init__("Proposal FG Fraction", "rcnn", get_rcnn_names(cfg))

    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        return (truth > 0).sum()


class RCNNFGAccuracy(_Accuracy):
    """The share of foreground RoIs whose likeliest class is right."""

    def __init__(self, cfg: Any) -> None:
        super().__init__("R-CNN FG Accuracy", "rcnn", get_rcnn_names(cfg))

    def _count(self, truth: np.ndarray) -> int:
        return int((truth > 0).sum())

    def _total(self, arrays: dict[str, mx.nd.NDArray], truth: np.ndarray) -> float:
        return super()._total(arrays, np.where(truth > 0, truth, -1))
