"""R-FCN's six training metrics, and FPN's two further ones. They need only MXNet and NumPy.

`update(labels, preds)` takes the lists that `get_rpn_names` and `get_rcnn_names` describe, as in
Deformable-ConvNets. It also takes one label and one prediction for each device, as MXNet's do.
Each value is `sum_metric / num_inst`, over the anchors or RoIs whose label is not -1.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import mxnet as mx
import numpy as np

Array: TypeAlias = mx.nd.NDArray | np.ndarray
OneOrMany: TypeAlias = Array | Sequence[Array | None] | None

_END_TO_END = SimpleNamespace(TRAIN=SimpleNamespace(END2END=True, ENABLE_OHEM=False))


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


def as_list(arrays: OneOrMany) -> list[Any]:
    """Return a list of arrays as it is, and a bare array in a list."""
    if arrays is None:
        return []
    return [arrays] if isinstance(arrays, mx.nd.NDArray | np.ndarray) else list(arrays)


def to_numpy(array: Array) -> np.ndarray:
    return array.asnumpy() if isinstance(array, mx.nd.NDArray) else np.asarray(array)


class StageMetric(mx.metric.EvalMetric):
    """A mean over the labelled anchors (`stage` rpn) or RoIs (`stage` rcnn)."""

    default_name: str
    stage: str
    reads = "cls_prob"

    def __init__(self, cfg: Any = None, name: str | None = None, **names: Any) -> None:
        """`names` are the `output_names` and `label_names` of any EvalMetric."""
        if isinstance(cfg, str):
            cfg, name = None, cfg
        super().__init__(name or self.default_name, has_global_stats=True, **names)
        if self.stage == "rpn":
            self.pred, self.label = get_rpn_names()
        else:
            self.pred, self.label = get_rcnn_names(_END_TO_END if cfg is None else cfg)

    def update(self, labels: OneOrMany, preds: OneOrMany) -> None:
        for label, pred in self._pairs(as_list(labels), as_list(preds)):
            truth = to_numpy(label).astype(int).ravel()
            self.add(float(self._total(truth, to_numpy(pred))), self._count(truth))

    def add(self, total: float, count: int) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _pairs(self, labels: list[Any], preds: list[Any]) -> list[tuple[Array, Array]]:
        """Return the label and the prediction of each device.

        The original's lists cannot pass for pairs: their second items have one size.
        """
        if labels and len(labels) == len(preds) and all(map(self._fits, labels, preds)):
            return list(zip(labels, preds, strict=True))
        named = dict(zip(self.label, labels, strict=False))
        named.update(zip(self.pred, preds, strict=False))
        label = named.get(f"{self.stage}_label")
        pred = named.get(f"{self.stage}_{self.reads}")
        if not (self._fits(label, pred) and self._is_one_device(labels, named)):
            raise ValueError(
                f"{self.name}: cannot read labels of shapes {_shapes(labels)} with preds of shapes "
                f"{_shapes(preds)}; give one {self.stage}_label and one {self.stage}_{self.reads} "
                f"for each device, or else the labels {self.label} and the preds {self.pred}"
            )
        return [(label, pred)]

    def _fits(self, label: Array | None, pred: Array | None) -> bool:
        """Tell whether `pred` has a probability of each class for each label."""
        if label is None or pred is None or pred.ndim < 2:
            return False
        num_classes = pred.shape[1 if self.stage == "rpn" else -1]
        return num_classes >= 2 and pred.size == label.size * num_classes

    def _is_one_device(self, labels: list[Any], named: dict[str, Any]) -> bool:
        """Tell whether the lists can be the original's, so that no device would be left out."""
        if len(labels) > len(self.label):
            return False
        for stage in ("rpn", "rcnn"):
            label = named.get(f"{stage}_label")
            for kind in ("bbox_target", "bbox_loss"):
                boxes = named.get(f"{stage}_{kind}")
                if label is not None and boxes is not None and not _has_boxes(label, boxes):
                    return False
        return True

    def _count(self, truth: np.ndarray) -> int:
        return int((truth != -1).sum())

    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        raise NotImplementedError

    def _labelled(self, truth: np.ndarray, prob: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) classes and (N, C) probabilities of what has a label."""
        if self.stage == "rpn":
            prob = np.moveaxis(prob, 1, -1)
        prob = prob.reshape(-1, prob.shape[-1])
        wrong = truth[(truth < -1) | (truth >= prob.shape[1])]
        if len(wrong):
            raise ValueError(
                f"{self.name}: a label is {wrong[0]}, with {prob.shape[1]} classes; "
                "count the classes from 0, and give -1 for what is to be left out"
            )
        return truth[truth != -1], prob[truth != -1]


def _has_boxes(label: Array, boxes: Array) -> bool:
    """Tell whether `boxes` has four values for each label, or for each label and class."""
    return label.size > 0 and boxes.size > 0 and boxes.size % (4 * label.size) == 0


def _shapes(arrays: list[Any]) -> list[Any]:
    return [getattr(array, "shape", None) for array in arrays]


class _Accuracy(StageMetric):
    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        classes, prob = self._labelled(truth, pred)
        return (prob.argmax(axis=1) == classes).sum()


class _LogLoss(StageMetric):
    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        classes, prob = self._labelled(truth, pred)
        return -np.log(prob[np.arange(len(classes)), classes] + 1e-14).sum()


class _L1Loss(StageMetric):
    reads = "bbox_loss"

    def _fits(self, label: Array | None, pred: Array | None) -> bool:
        return label is not None and pred is not None and _has_boxes(label, pred)

    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        return pred.sum()


@mx.metric.register
@mx.metric.alias("RPNAcc")
class RPNAccMetric(_Accuracy):
    """The share of labelled anchors whose likelier class is right."""

    default_name = "RPNAcc"
    stage = "rpn"


@mx.metric.register
@mx.metric.alias("RPNLogLoss")
class RPNLogLossMetric(_LogLoss):
    """The cross-entropy of a labelled anchor."""

    default_name = "RPNLogLoss"
    stage = "rpn"


@mx.metric.register
@mx.metric.alias("RPNL1Loss")
class RPNL1LossMetric(_L1Loss):
    """The box loss for each labelled anchor, negatives included."""

    default_name = "RPNL1Loss"
    stage = "rpn"


@mx.metric.register
@mx.metric.alias("RCNNAcc")
class RCNNAccMetric(_Accuracy):
    """The share of labelled RoIs whose likeliest class is right."""

    default_name = "RCNNAcc"
    stage = "rcnn"


@mx.metric.register
@mx.metric.alias("RCNNLogLoss")
class RCNNLogLossMetric(_LogLoss):
    """The cross-entropy of a labelled RoI."""

    default_name = "RCNNLogLoss"
    stage = "rcnn"


@mx.metric.register
@mx.metric.alias("RCNNL1Loss")
class RCNNL1LossMetric(_L1Loss):
    """The box loss for each labelled RoI, background included."""

    default_name = "RCNNL1Loss"
    stage = "rcnn"


@mx.metric.register
class RPNFGFraction(StageMetric):
    """The share of labelled RoIs that are foreground."""

    default_name = "Proposal FG Fraction"
    stage = "rcnn"

    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        return (truth > 0).sum()


@mx.metric.register
class RCNNFGAccuracy(_Accuracy):
    """The share of foreground RoIs whose likeliest class is right."""

    default_name = "R-CNN FG Accuracy"
    stage = "rcnn"

    def _count(self, truth: np.ndarray) -> int:
        return int((truth > 0).sum())

    def _total(self, truth: np.ndarray, pred: np.ndarray) -> float:
        return super()._total(np.where(truth > 0, truth, -1), pred)
